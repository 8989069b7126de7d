"""What a worker sends back."""

from typing import Any, NamedTuple, get_type_hints

from netlap.results.records import Round


class Message(NamedTuple):
    kind: str
    fields: dict[str, Any]


# In the order in which a round sends them. Any message shows that the worker is alive.
STARTED = "started"
PROGRESS = "progress"
TUNING = "tuning"
WARNING = "warning"
READY = "ready"  # compiled and checked; the worker now waits for GO
TIMED = "timed"
FAILED = "failed"
DONE = "done"
GO = "go"  # from the parent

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
    TIMED: {"runs": int, "own_cpu_s": float, "warmup_s": float},
    FAILED: {"status": str, "message": str},
    DONE: {"value": Any},
}


class RoundFailed(Exception):
    """Ends a round with a status other than ok."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status
