"""Chooses a back end by device name. Each is imported only when it is asked for."""

import sys
import warnings
from collections.abc import Callable
from dataclasses import replace

from netlap_engine import forking, ops
from netlap_engine.backends.base import BuildOptions, Halving, Program, Progress
from netlap_engine.backends.reference import ReferenceProgram
from netlap_engine.backends.split import build_split
from netlap_engine.errors import NetlapWarning, UnsupportedError, UsageError, nearest, nearest_device
from netlap_engine.graph import Graph
from netlap_engine.ops.detection import Detection
from netlap_engine.passes.boxes import decode_in_kernels
from netlap_engine.passes.suppression import keep_in_kernels

DEVICES = ("cpu", "reference", "vulkan")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
# The largest error of a right output, over the reference's largest value; docs/method.md has the reasons.
TOLERANCES = {"fp32": 1e-4, "fp16": 3e-2, "bf16": 1e-1}


@forking.postponed()
def build_program(graph: Graph, options: BuildOptions) -> Program:
    _require_known(options.precision)
    if options.tune and not is_gpu(options.device):
        raise UsageError(f"tuning needs a Vulkan device, not {options.device!r}")
    if options.device == "reference":
        return ReferenceProgram(graph, options)
    if options.device == "cpu":
        return _build_for_cpu(graph, options)
    if is_gpu(options.device):
        return _build_for_vulkan(graph, options)
    raise UsageError(f"unknown device {options.device!r}{nearest_device(options.device, DEVICES)}")


def build_in_background(options: BuildOptions, build: Callable[[BuildOptions], Program]) -> Program:
    """The CPU serves until `build` has made the GPU's program."""
    from netlap_engine.backends.standby import StandbyProgram

    def build_unless_closed(end_if_closed: Progress) -> Program:
        if (show := options.tune) is None:
            return build(options)
        return build(replace(options, tune=lambda *count: (end_if_closed(*count), show(*count))))

    if not is_gpu(options.device):
        raise UsageError(f"background=True needs a Vulkan device, not {options.device!r}")
    _require_known(options.precision)
    interim = build(BuildOptions("cpu", "fp32", options.threads, options.cpus))
    reason = f"everything runs on the CPU until {options.device} is ready"
    return StandbyProgram(interim, build_unless_closed, reason)


def is_gpu(device: object) -> bool:
    return isinstance(device, str) and device.partition(":")[0] == "vulkan"


def _require_known(precision: str) -> None:
    if precision not in PRECISIONS:
        raise UsageError(f"unknown precision {precision!r}{nearest(precision, PRECISIONS)}")


def why_no_cpu_kernels() -> str | None:
    instead = "so the slow NumPy reference runs instead of CPU kernels"
    if sys.maxsize < 1 << 32:
        return f"this Python is 32-bit, and llvmlite and the kernels need a 64-bit system, {instead}"
    try:
        import llvmlite.binding  # noqa: F401
    except (ImportError, OSError) as error:
        return f"llvmlite cannot be loaded ({error}), {instead}"
    return None


def _build_for_cpu(graph: Graph, options: BuildOptions) -> Program:
    if reason := why_no_cpu_kernels():
        if options.precision in ("fp16", "bf16"):
            raise UnsupportedError(f"{reason}, and it has no {options.precision}")
        warnings.warn(reason, NetlapWarning, stacklevel=5)
        return ReferenceProgram(graph, options, fallbacks=(reason,))
    from netlap_engine.backends.cpu.lowering import obstacle
    from netlap_engine.backends.cpu.program import CpuProgram

    graph = keep_in_kernels(decode_in_kernels(graph), rows_may_vary=True)
    return build_split(
        graph,
        lambda node: obstacle(graph, node),
        device=lambda part: CpuProgram(part, options),
        host=lambda part: ReferenceProgram(part, BuildOptions("reference")),
    )


def _build_for_vulkan(graph: Graph, options: BuildOptions) -> Program:
    from netlap_engine.backends.vulkan.program import build_for_gpu

    on_cpu = replace(options, device="cpu", precision="fp32", tune=None)

    def host(part: Graph) -> Program:
        work = [node.op for node in part.nodes if not isinstance(node.op, ops.HostOp | ops.Constant)]
        only_boxes = all(isinstance(op, Detection) for op in work)
        if not work or (only_boxes and why_no_cpu_kernels()):
            return ReferenceProgram(part, on_cpu)
        return _build_for_cpu(
            part, replace(on_cpu, threads=1, cpus=None, common={}) if only_boxes else on_cpu
        )

    return build_for_gpu(decode_in_kernels(graph), options, host, _halving)


def _halving() -> Halving | None:
    if why_no_cpu_kernels():
        return None
    from netlap_engine.backends.cpu import halving

    return halving.halving_into if halving.can_halve() else None
