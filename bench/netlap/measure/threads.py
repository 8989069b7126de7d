"""Where a worker's threads may run, and noticing when that is not where they were put."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from netlap.measure.job import RoundFailed
from netlap.results import records
from netlap_engine import UsageError
from netlap_engine.internal import affinity, format_cpus


def thread_masks() -> dict[int, tuple[int, ...]]:
    """The CPUs of every thread in this process, the main one first; nothing where that cannot be known."""
    masks = {}
    with contextlib.suppress(OSError):
        threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
        for thread in sorted(threads, key=lambda thread: (thread != os.getpid(), thread)):
            with contextlib.suppress(UsageError):  # it ended meanwhile
                masks[thread] = affinity.current(thread)
    return masks


class MaskWatch:
    """Fails the round if a thread leaves the cell's CPUs, or has its mask changed after it was first seen."""

    def __init__(self, cpus: Sequence[int] | None, on_gpu: bool = False) -> None:
        self._cpus, self._on_gpu = cpus, on_gpu
        self._known: dict[int, tuple[int, ...]] = {}
        self._recall_drivers_threads()
        self._known = thread_masks()

    def describe(self) -> tuple[str, ...]:
        return tuple(map(format_cpus, thread_masks().values()))

    def _recall_drivers_threads(self) -> None:
        """Mesa's helper threads give themselves every CPU. That is no fault of the cell: put them back."""
        if not self._on_gpu or self._cpus is None:
            return
        for thread, mask in thread_masks().items():
            if thread != os.getpid() and not set(mask) <= set(self._cpus):
                self._known.pop(thread, None)
                with contextlib.suppress(UsageError):  # it ended meanwhile
                    affinity.pin(self._cpus, thread)

    def check(self) -> None:
        self._recall_drivers_threads()
        for thread, mask in thread_masks().items():
            if (before := self._known.setdefault(thread, mask)) != mask:
                change = f"from {format_cpus(before)} to {format_cpus(mask)}"
                problem = f"a thread's mask was changed in mid-run, {change}"
                raise RoundFailed(records.MISMATCH, f"{problem}; use --cpus, not taskset -p")
            if self._cpus is not None and not set(mask) <= set(self._cpus):
                problem = f"a thread has the mask {format_cpus(mask)}, outside CPUs {format_cpus(self._cpus)}"
                raise RoundFailed(records.MISMATCH, problem)
