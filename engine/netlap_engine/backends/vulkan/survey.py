"""Lists and probes GPUs from child processes, so that a driver's crash or hang is only a finding."""

import json
import os
import re
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from typing import Any

from netlap_engine.backends.vulkan.gpu import Gpu, GpuSurvey, Limits
from netlap_engine.errors import UsageError

ANSWER_MARK = "netlap-answer:"  # drivers and layers print to the same stream
_LOADER_COMPLAINT = re.compile(r"^(?:\[Vulkan Loader\] )?(?:ERROR|WARNING)[A-Z |]*:\s*(.+)", re.MULTILINE)
_ONLY_OBEYING = re.compile(r"env var|environment variable|forced (dis|en)abled|duplicate of", re.IGNORECASE)
_WITHOUT_LAYERS = {"VK_LOADER_LAYERS_DISABLE": "~all~"}
_LAYER_ADVICE = "Remove the program that installed the layer, or set VK_LOADER_LAYERS_DISABLE='~all~'"
_DRIVER_ADVICE = "Update or reinstall the GPU's driver, or select one driver's manifest with VK_DRIVER_FILES"


def find_gpus(*, probe: bool = False, timeout: float = 30.0) -> GpuSurvey:
    """Every Vulkan device, and what is wrong with the installation. No driver is loaded into this process.

    With `probe`, each GPU also runs a small network, which is checked against the reference.
    `timeout`, in seconds, is for the listing, and again for each probe.
    """
    if not 0 < timeout < 1e6:
        raise UsageError(f"the timeout must be a positive number of seconds, not {timeout}")
    Limits().overridden()  # a mistake in the overrides is the caller's, not a device's
    listing = _ask("list", timeout)
    problems = _explain(listing.complaints, timeout)
    if listing.failure:
        return GpuSurvey((), (listing.failure, *problems))
    gpus = [_gpu(fields) for fields in listing.answer]
    if probe:
        gpus = [replace(gpu, problem=_ask(gpu.device, timeout).failure) for gpu in gpus]
    return GpuSurvey(tuple(gpus), tuple(problems))


@dataclass(frozen=True)
class _Reply:
    answer: Any = None
    failure: str | None = None
    died: bool = False  # crashed or hung, as opposed to giving a reason
    complaints: tuple[str, ...] = ()


def _ask(question: str, timeout_s: float) -> _Reply:
    """After a crash or hang, a second try without layers tells whether one of them is to blame."""
    reply = _run_child(question, timeout_s, {})
    if not reply.died:
        return reply
    task = "listing the Vulkan devices" if question == "list" else "a small computation"
    if _run_child(question, timeout_s, _WITHOUT_LAYERS).died:
        return replace(reply, failure=f"{task} {reply.failure}. {_DRIVER_ADVICE}")
    return replace(reply, failure=f"{task} {reply.failure}, but not with layers disabled. {_LAYER_ADVICE}")


def _run_child(question: str, timeout_s: float, variables: dict[str, str]) -> _Reply:
    command = [sys.executable, "-m", "netlap_engine.backends.vulkan.probe", question]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
        "VK_LOADER_DEBUG": "error,warn",
        **variables,
    }
    child = subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    )
    try:
        output, errors = child.communicate(timeout=timeout_s)
    except subprocess.TimeoutExpired:
        return _Reply(failure=f"hung for {timeout_s:g} s", died=True)
    finally:
        _end(child)
    remarks = (line.strip() for line in _LOADER_COMPLAINT.findall(errors))
    complaints = tuple(dict.fromkeys(line for line in remarks if not _ONLY_OBEYING.search(line)))
    _, mark, answer = output.rpartition(ANSWER_MARK)
    if child.returncode or not mark:
        return _Reply(failure=_describe_crash(child.returncode, errors), died=True, complaints=complaints)
    return _Reply(**json.loads(answer.splitlines()[0]), complaints=complaints)


def _end(child: "subprocess.Popen[str]") -> None:
    """A process stuck inside the kernel's driver outlives even a kill, so this wait too is limited."""
    if child.returncode is None:
        child.kill()
        try:
            child.communicate(timeout=2)
        except subprocess.TimeoutExpired:
            return


def _describe_crash(status: int, errors: str) -> str:
    cause = (signal.strsignal(-status) or f"signal {-status}") if status < 0 else f"exit status {status}"
    last_words = errors.strip().splitlines()[-1:]
    return f"crashed the process ({'; '.join([cause, *last_words])})"


def _explain(complaints: tuple[str, ...], timeout_s: float) -> list[str]:
    """A complaint is about a layer if it says so, or if it goes away without layers."""
    unclear = {complaint for complaint in complaints if "layer" not in complaint.lower()}
    of_drivers = unclear and unclear & set(_run_child("list", timeout_s, _WITHOUT_LAYERS).complaints)
    return [
        f"the Vulkan loader complains of a driver: {text.rstrip('.')}. This matters only if it is your GPU's"
        if text in of_drivers
        else f"the Vulkan loader complains of a layer: {text.rstrip('.')}. {_LAYER_ADVICE}"
        for text in complaints
    ]


def _gpu(fields: dict[str, Any]) -> Gpu:
    limits = fields["limits"]
    limits["matrix"] = limits["matrix"] and tuple(limits["matrix"])
    return Gpu(**{**fields, "queues": tuple(fields["queues"]), "limits": Limits(**limits)})
