"""Where a worker's threads may run, and noticing when that is not where they were put."""

import contextlib
import os
from collections.abc import Sequence

from netlap.measure.protocol.messages import RoundFailed
from netlap.results import records
from netlap_engine import UsageError
from netlap_engine.internal import affinity, cpulist


class MaskWatch:
    """Fails the round if a thread leaves the cell's CPUs, or has its mask changed after it was first seen."""

    def __init__(self, cpus: Sequence[int] | None, on_gpu: bool = False) -> None:
        self._cpus, self._on_gpu = cpus, on_gpu
        self._known: dict[int, tuple[int, ...]] = {}
        self._recall_drivers_threads()
        self._known = affinity.thread_masks()

    def describe(self) -> tuple[str, ...]:
        return tuple(map(cpulist.format_cpus, affinity.thread_masks().values()))

    def _recall_drivers_threads(self) -> None:
        """Mesa's helper threads give themselves every CPU. That is no fault of the cell: put them back."""
        if not self._on_gpu or self._cpus is None:
            return
        for thread, mask in affinity.thread_masks().items():
            if thread != os.getpid() and not set(mask) <= set(self._cpus):
                self._known.pop(thread, None)
                with contextlib.suppress(UsageError):  # it ended meanwhile
                    affinity.pin(self._cpus, thread)

    def check(self) -> None:
        self._recall_drivers_threads()
        for thread, mask in affinity.thread_masks().items():
            if (before := self._known.setdefault(thread, mask)) != mask:
                change = f"from {cpulist.format_cpus(before)} to {cpulist.format_cpus(mask)}"
                problem = f"a thread's mask was changed in mid-run, {change}"
                raise RoundFailed(records.MISMATCH, f"{problem}; use --cpus, not taskset -p")
            if self._cpus is not None and not set(mask) <= set(self._cpus):
                has, allowed = map(cpulist.format_cpus, (mask, self._cpus))
                problem = f"a thread has the mask {has}, outside CPUs {allowed}"
                raise RoundFailed(records.MISMATCH, problem)
