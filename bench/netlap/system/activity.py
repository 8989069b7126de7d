"""What else took the CPUs' time: other processes, the hypervisor, and a cgroup's limit."""

import os
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from netlap_engine.internal import files

# The kernel counts in ticks of 10 ms, so that shorter spans give shares that mean little.
_SHORTEST_SPAN_S = 0.25
_CPU_LINE = re.compile(r"^cpu([0-9]+)((?: [0-9]+){8})", re.MULTILINE)


class Shares(NamedTuple):
    steal: float | None = None
    other_load: float | None = None
    busy_cpus_elsewhere: float | None = None


@dataclass(frozen=True)
class Activity:
    """The kernel's running totals, in seconds by CPU."""

    at: float
    busy: dict[int, float]
    stolen: dict[int, float]
    throttled_periods: int | None

    @classmethod
    def read(cls, root: Path = files.ROOT, clock: Callable[[], float] = time.monotonic) -> "Activity":
        busy, stolen = {}, {}
        for cpu, line in _CPU_LINE.findall(files.read_text(root / "proc/stat")):
            tick = 1 / os.sysconf("SC_CLK_TCK")  # only Linux gets here; Windows has no sysconf
            user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, line.split())
            busy[int(cpu)] = (user + nice + system + irq + softirq) * tick
            stolen[int(cpu)] = steal * tick
        return cls(clock(), busy, stolen, read_throttled_periods(root))

    def shares_since(self, start: "Activity", cpus: Collection[int] | None, own_cpu_s: float) -> Shares:
        """`own_cpu_s` is the worker's own part of the time on `cpus`, where None means all."""
        span = self.at - start.at
        known = self.busy.keys() & start.busy.keys()
        inside = known if cpus is None else known & set(cpus)
        if span < _SHORTEST_SPAN_S or not inside:
            return Shares()
        busy = {cpu: self.busy[cpu] - start.busy[cpu] for cpu in known}
        stolen = sum(self.stolen[cpu] - start.stolen[cpu] for cpu in inside)
        others = max(0.0, sum(busy[cpu] for cpu in inside) - own_cpu_s)
        return Shares(
            round(min(1.0, stolen / span / len(inside)), 3),
            round(min(1.0, others / span / len(inside)), 3),
            round(sum(busy[cpu] for cpu in known - inside) / span, 2),
        )

    def throttled_since(self, start: "Activity") -> int | None:
        if self.throttled_periods is None or start.throttled_periods is None:
            return None
        return self.throttled_periods - start.throttled_periods


def read_throttled_periods(root: Path) -> int | None:
    """How often a quota has stopped the group or its ancestors; None if none of them counts."""
    folders = [*files.cgroup_folders(root, files.UNIFIED), *files.cgroup_folders(root, "cpu")]
    counts = [files.read_counter(folder / "cpu.stat", "nr_throttled") for folder in folders]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None
