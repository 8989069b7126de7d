"""From the events of a peer's profiler to steps and their times."""

from collections import Counter
from collections.abc import Sequence

from netlap_engine import Step, Timing, UnsupportedError

Run = tuple[float, Sequence[tuple[Step, float]]]  # its wall time, and its steps with theirs, in milliseconds


def as_profile(runs: Sequence[Run]) -> tuple[Sequence[Step], list[Timing]]:
    """A step in a loop counts once, with the time of all its turns."""
    steps = {step.name: step for _, events in runs for step, _ in events}
    if not steps:
        raise UnsupportedError("its profiler reported no step")
    timings = []
    for wall_ms, events in runs:
        totals: Counter[str] = Counter()
        for step, ms in events:
            totals.update({step.name: ms})
        timings.append(Timing(wall_ms, tuple(float(totals[name]) for name in steps)))
    return tuple(steps.values()), timings
