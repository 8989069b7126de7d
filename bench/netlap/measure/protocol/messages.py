"""What a worker sends back."""

from dataclasses import dataclass
from typing import Any, NamedTuple, get_type_hints

from netlap.measure.protocol import wire
from netlap.results.records import Advice, Cell, ModelFacts, Round


@dataclass(frozen=True)
class Facts:
    """What a bundle knows of one of its models."""

    cell: Cell
    model: ModelFacts
    versions: dict[str, str]
    warnings: tuple[Advice, ...] = ()
    synthetic_calibration: bool = False


class Message(NamedTuple):
    kind: str
    fields: dict[str, Any]


# In the order in which a round sends them. Any message shows that the worker is alive.
STARTED = "started"
PROGRESS = "progress"
TUNING = "tuning"
WARNING = "warning"
READY = "ready"  # compiled and checked; the worker now waits for GO
TURNED = "turned"  # a turn is over, or the warm-up before the first; it waits for TURN or GO
TIMED = "timed"
FAILED = "failed"
DONE = "done"
GO = "go"  # this and the next are from the parent
TURN = "turn"
# Only netlap-run sends these.
DEVICE = "device"
FILES = "files"
STEPS = "steps"
ROUND = "round"  # this and the next are for its logs, which have no parent to know them
FACTS = "facts"

_FINDINGS = (
    *("effective", "check", "load_ms", "compile_ms", "first_ms", "warmup_ms", "samples_ms", "starts_s"),
    *("peak_memory_bytes", "profile"),
)
# The fields of each kind, and their types. PROGRESS has any of its own; the others have all.
FIELDS: dict[str, dict[str, Any]] = {
    STARTED: {},
    PROGRESS: {name: kind for name, kind in get_type_hints(Round).items() if name in _FINDINGS},
    TUNING: {"done": int, "total": int},
    WARNING: {"message": str},
    READY: {},
    TURNED: {"runs": int, "own_cpu_s": float},
    TIMED: {"runs": int, "own_cpu_s": float, "warmup_s": float},
    FAILED: {"status": str, "message": str},
    DONE: {"value": Any},
    DEVICE: {
        **dict.fromkeys(("host", "architecture", "kernel"), str),
        "bits": int,
        "page_bytes": int,
        "features": tuple[str, ...],
    },
    FILES: {"time_s": float, "files": dict[str, str]},
    STEPS: {"plan": int, "runs": int, "ms": tuple[float, ...]},
    ROUND: {"model": str, "unix_time": int, "loops": int, "warmup": int, "cool": float, "own_input": bool},
    FACTS: {"facts": Facts},
}


class RoundFailed(Exception):
    """Ends a round with a status other than ok."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status


def read_message(line: bytes) -> Message:
    fields = wire.read_line(line, "worker")
    kind = str(fields.pop("kind", None))
    types = FIELDS.get(kind)
    if types is None or fields.keys() - types.keys() or (kind != PROGRESS and len(fields) < len(types)):
        raise wire.ProtocolError(f"the worker sent a message that the protocol lacks: {line[:60]!r}")
    return Message(kind, {name: wire.decoded(types[name], value) for name, value in fields.items()})
