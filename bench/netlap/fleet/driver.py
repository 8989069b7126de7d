"""Running Ansible, and turning its events into a few of netlap's own."""

import base64
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from netlap.fleet import launcher
from netlap_engine import UsageError
from netlap_engine.internal import how_to_install

PLAYBOOK = Path(__file__).parent / "playbook" / "sweep.yml"
WORK = "NETLAP_FLEET_WORK"  # the environment variable that names a run's scratch folder

_MAX_RESULT = 1 << 30  # characters. ansible-runner empties a longer one, and a dry run's holds every cell
_EXTRA = ("ansible", "ansible_runner", "packaging", "pip")
_COLOURS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_OR_NAME_ONE = "or give its path as ansible_python_interpreter in an inventory"
_ADVICE = {  # for what ssh and Ansible say at length, or obscurely
    "IDENTIFICATION HAS CHANGED": "its host key has changed; connect with ssh to see what to do",
    "Host key verification failed": "Host key verification failed; connect once with ssh, and check its key",
    "^Data could not be sent to remote host .* ssh:$": "ssh ended without a message",
    "closed by UNKNOWN port 65535": "its jump host or proxy failed; connect with ssh to see why",
    "SyntaxError|Ansible requires Python|requires a minimum of Python": (
        f"its Python is too old; install 3.10 or later on its PATH, {_OR_NAME_ONE}"
    ),
}


@dataclass(frozen=True)
class Event:
    host: str  # as Ansible knows it
    kind: Literal["phase", "measured", "collected", "unreachable", "failed"]
    text: str = ""


def require_ansible() -> None:
    if sys.platform == "win32":
        raise UsageError("--on and --inventory need Ansible, which does not run on Windows; use WSL")
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise UsageError(f"--on and --inventory need {how_to_install('fleet')}")


def lacks_python(problem: str) -> bool:
    """Whether a host failed for want of a Python that netlap can use."""
    return bool(re.search("finds no Python|Python is too old|has no venv module|needs Python 3", problem))


def pack(value: object) -> str:
    """In base64, data holds nothing that a template or a shell would act on."""
    return base64.b64encode(json.dumps(value).encode()).decode()


def unpack(text: str) -> Any:
    return json.loads(base64.b64decode(text))


def list_inventory(path: Path) -> str:
    """What `ansible-inventory --list` prints."""
    with tempfile.TemporaryDirectory(prefix="netlap-") as work:
        arguments = ["ansible.cli.inventory", "--list", _inventory_option(path, Path(work))]
        done = subprocess.run(
            [sys.executable, launcher.__file__, *arguments],
            env=_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
        )
    if done.returncode != 0:
        raise UsageError(
            f"{path}: Ansible cannot read this inventory: {_inventory_problem(path, done.stderr)}"
        )
    return done.stdout


def run_playbook(
    inventory: Path | Mapping[str, Any],
    jobs: Mapping[str, object],
    work: Path,
    tell: Callable[[Event], None],
) -> str:
    """Run it on the hosts that have a job, all at once. Returns the last of what Ansible said by itself."""
    import ansible_runner

    if not isinstance(inventory, Path):
        (work / "hosts.json").write_text(json.dumps(inventory))
        inventory = work / "hosts.json"
    (work / "jobs.json").write_text(json.dumps({"netlap_jobs": jobs}))
    (work / "limit").write_text("\n".join(jobs), encoding="utf-8")
    config = ansible_runner.RunnerConfig(
        private_data_dir=str(work / "runner"),
        playbook=str(PLAYBOOK),
        envvars={**_environment(), WORK: str(work), "MAX_EVENT_RES": str(_MAX_RESULT)},
        fact_cache_type="memory",
        quiet=True,
    )
    config.prepare()
    config.cwd = str(Path.cwd())  # for the user's ansible.cfg, and the relative paths in an inventory
    config.command = [
        *(sys.executable, launcher.__file__, "ansible.cli.playbook", _inventory_option(inventory, work)),
        *(f"--limit=@{work / 'limit'}", f"--extra-vars=@{work / 'jobs.json'}", f"--forks={len(jobs)}"),
        str(PLAYBOOK),
    ]
    if "ANSIBLE_HOST_KEY_CHECKING" not in os.environ:
        config.env.pop("ANSIBLE_HOST_KEY_CHECKING", None)  # ansible-runner turns the checking off

    remarks: deque[str] = deque(maxlen=5)

    def handle(raw: dict[str, Any]) -> bool:
        if raw.get("event") in ("verbose", "error"):
            remarks.append(raw.get("stdout", ""))
        elif event := _translate(raw.get("event", ""), raw.get("event_data", {})):
            tell(event)
        return False  # nothing is to be kept on disk

    before = set(psutil.Process().children())
    try:
        ansible_runner.Runner(config, event_handler=handle).run()
    finally:
        for child in set(psutil.Process().children()) - before:
            launcher.end_family(child.pid)
    return _one_line(" ".join(remarks))


def _inventory_option(path: Path, work: Path) -> str:
    """Ansible takes a comma in the path for a list of hosts, and expands `$NAME`; such a file gets a link."""
    if re.search("[,$]", str(path)):
        (folder := work / "inventory").mkdir()
        for neighbour in ("group_vars", "host_vars"):
            (folder / neighbour).symlink_to(path.parent / neighbour)
        (link := folder / re.sub("[,$]", "_", path.name)).symlink_to(path)
        path = link
    return f"--inventory={path}"


def _environment() -> dict[str, str]:
    # Nobody can answer ssh's questions, such as whether to trust a new host key: this declines them, for
    # jump hosts too.
    unattended = {"SSH_ASKPASS": shutil.which("false") or "false", "SSH_ASKPASS_REQUIRE": "force"}
    return {
        **unattended,
        **os.environ,
        "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
        "NETLAP_FLEET_PYTHON": sys.executable,
        "NETLAP_FLEET_LAUNCHER": launcher.__file__,
        launcher.SEARCH_PATH: json.dumps([str(Path(each).absolute()) for each in sys.path if each]),
    }


def _translate(name: str, data: Mapping[str, Any]) -> Event | None:
    host, task, result = data.get("host", ""), data.get("task"), data.get("res") or {}
    if name == "runner_on_unreachable":
        return Event(host, "unreachable", _cause(result))
    if name == "runner_on_failed":
        return Event(host, "failed", _cause(result))
    if name == "runner_on_ok" and task == "phase":
        return Event(host, "phase", result["msg"])
    if name == "runner_on_ok" and task == "measure":
        return Event(host, "measured", result["outcome"])
    if name == "runner_on_ok" and task == "collect":
        return Event(host, "collected")
    return None


def _cause(result: Mapping[str, Any]) -> str:
    for item in result.get("results", ()):  # of a loop
        if item.get("failed") or item.get("unreachable"):
            return _cause(item)
    if result.get("rc") == 127 and "module_stderr" in result:
        return f"Ansible finds no Python there; run there: sudo apt install python3, {_OR_NAME_ONE}"
    text = _one_line(result.get("stderr") or result.get("module_stderr") or result.get("msg") or "")
    text = re.sub(r"^(Task failed: |Module failed: |Failed to connect to the host via ssh: ?)+", "", text)
    return next((advice for sign, advice in _ADVICE.items() if re.search(sign, text)), text[-600:])


def _inventory_problem(path: Path, errors: str) -> str:
    """Each of Ansible's readers has tried the file, and the one for its suffix knows best."""
    reader = "yaml" if path.suffix in (".yml", ".yaml", ".json") else "ini"
    problem = re.search(
        rf"with '?{reader}'? plugin: (.*?)(\[WARNING\]|\[ERROR\]|ERROR!|$)", _one_line(errors)
    )
    return (problem[1] if problem else _one_line(errors)).strip()[:400]


def _one_line(text: str) -> str:
    return " ".join(_COLOURS.sub("", text).split())
