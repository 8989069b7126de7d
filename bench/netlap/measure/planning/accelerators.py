"""What the installed engines offer beside the CPU."""

from netlap.measure import engines
from netlap.measure.engines.base import Accelerator
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import SurveyOrder
from netlap_engine import DeviceError

_TIMEOUT_S = 60.0


def offered_by(engine: str, timeout_s: float = _TIMEOUT_S) -> dict[str, Accelerator]:
    """By their names for --device. It is asked in a process of its own, since a driver may crash or hang."""
    engines.find(engine)
    try:
        found = process.call(SurveyOrder(engine), tuple[Accelerator, ...], timeout_s=timeout_s)
    except RoundFailed as failure:
        raise DeviceError(f"{engine} could not list its accelerators: {failure}") from None
    return {f"{engine}:{each.name}": each for each in found}


def find(device: str) -> Accelerator:
    engine = device.partition(":")[0]
    offered = offered_by(engine)
    if device not in offered or offered[device].problem:
        cause = offered[device].problem if device in offered else f"{engine} does not offer it here"
        usable = [name for name, each in offered.items() if not each.problem]
        instead = f"--device {' or '.join(usable)}" if usable else f"--engine {engine} on the CPU"
        raise DeviceError(f"{device} cannot be used: {cause}; {instead} would work")
    return offered[device]


def usual_precision(subject: Subject, accelerator: Accelerator | None) -> str:
    """The model's own, but an NPU has no fp32."""
    return (
        accelerator.precisions[0]
        if accelerator and subject.own_precision == "fp32"
        else subject.own_precision
    )
