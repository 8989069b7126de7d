"""What is known of a machine's CPUs, and the choices that follow from it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from netlap_engine.cpulist import format_cpus, parse_mask
from netlap_engine.errors import UsageError

Tier = Literal["prime", "big", "little"]

_TIERS_OF_MASK: dict[str, tuple[Tier, ...]] = {
    "all": ("prime", "big", "little"),
    "big": ("prime", "big"),
    "little": ("little",),
    "prime": ("prime",),
}

# For caches that sysfs does not describe, as on many ARM kernels. Both are at the small end of what
# 64-bit cores have, since a block sized for too small a cache costs less than one that overflows it.
DEFAULT_L1D = 32 * 1024
DEFAULT_L2 = 256 * 1024


@dataclass(frozen=True)
class Cpu:
    """One online logical CPU. None marks what the operating system does not tell."""

    index: int
    tier: Tier = "big"
    core: int = 0
    """The physical core, named by its lowest CPU: unlike sysfs's core_id, unique across clusters."""
    core_type: str | None = None
    """Such as "Cortex-A72" or "E-core"."""
    max_mhz: int | None = None
    capacity: int | None = None
    """The scheduler's estimate of its speed, 1024 being the machine's fastest."""
    l1d: int | None = None
    l2: int | None = None
    l3: int | None = None
    """Bytes of each whole cache, however many cores share it."""
    l2_cores: int = 1
    """How many physical cores share the L2."""


@dataclass(frozen=True)
class Caches:
    """Bytes that a kernel can count on: a core's L1 data cache, its share of L2, and the last level."""

    l1d: int
    l2: int
    l3: int


@dataclass(frozen=True)
class Topology:
    cpus: tuple[Cpu, ...]
    """Every online CPU, allowed or not, by index. Offline CPUs leave gaps: look one up with `cpu`."""
    allowed: tuple[int, ...]
    """The CPUs left to this process by taskset and its cpuset."""
    quota: float | None = None
    """How many CPUs' worth of time its cgroups grant (`docker --cpus`), if they set a limit."""
    isolated: tuple[int, ...] = ()
    """Those that `isolcpus=` keeps every process off, until one asks for them by number."""

    def cpu(self, index: int) -> Cpu:
        return self._records([index])[0]

    def mask(self, text: str) -> tuple[int, ...]:
        """The CPUs of a user's mask, ascending: taskset's notation, or all, big, little or prime.

        A name means the allowed CPUs of that kind, and `big` includes the prime cores. Numbers must
        all be allowed, or isolated.
        """
        cpus = parse_mask(text)
        if isinstance(cpus, str):
            return self._named_mask(cpus)
        if outside := set(cpus).difference(self.allowed, self.isolated):
            absent = outside.difference(cpu.index for cpu in self.cpus)
            cause = f"offline or absent: {format_cpus(absent)}" if absent else "set by taskset or a cpuset"
            raise UsageError(
                f"CPU mask {text!r} asks for CPUs {format_cpus(cpus)}, "
                f"but only {format_cpus(self.allowed)} are allowed ({cause})"
            )
        return cpus

    def fastest_first(self, cpus: Iterable[int] | None = None) -> tuple[int, ...]:
        """The CPUs (default: the allowed ones) in the order to give them to threads.

        Every physical core gets one thread, fastest core first, before any gets a second.
        """
        threads_on_core: Counter[int] = Counter()
        turn = {}  # by CPU: how many of its core's come before it
        for cpu in sorted(self._records(cpus), key=_slowness):
            turn[cpu.index] = threads_on_core[cpu.core]
            threads_on_core[cpu.core] += 1
        return tuple(sorted(turn, key=turn.__getitem__))

    def default_threads(self, cpus: Iterable[int] | None = None) -> int:
        """One thread per physical core of `cpus`, but no more than the quota can keep running.

        Without `cpus` the little cores are left out, unless nothing else is allowed: they often slow a
        run down. CPUs that the caller names all count.
        """
        records = self._records(cpus)
        if cpus is None:
            records = [cpu for cpu in records if cpu.tier != "little"] or records
        cores = len({cpu.core for cpu in records})
        return cores if self.quota is None else max(1, min(cores, int(self.quota)))

    def caches(self, cpus: Iterable[int] | None = None) -> Caches:
        """The smallest cache of each level among the CPUs (default: the allowed ones).

        An unknown L1 counts as 32 KiB and an unknown L2 share as 256 KiB. Where there is no L3, or none
        is known, the whole L2 stands for it.
        """
        records = self._records(cpus)
        return Caches(
            l1d=min(cpu.l1d or DEFAULT_L1D for cpu in records),
            l2=min(cpu.l2 // cpu.l2_cores if cpu.l2 else DEFAULT_L2 for cpu in records),
            l3=min(cpu.l3 or cpu.l2 or DEFAULT_L2 for cpu in records),
        )

    def _named_mask(self, name: str) -> tuple[int, ...]:
        members = [cpu.index for cpu in self.cpus if cpu.tier in _TIERS_OF_MASK[name]]
        if not members:
            raise UsageError(f"CPU mask {name!r}: this machine has no {name} cores; {self._describe_tiers()}")
        usable = tuple(index for index in members if index in self.allowed)
        if not usable:
            raise UsageError(
                f"CPU mask {name!r} means CPUs {format_cpus(members)}, "
                f"but only {format_cpus(self.allowed)} are allowed (set by taskset or a cpuset)"
            )
        return usable

    def _describe_tiers(self) -> str:
        tiers: dict[Tier, list[int]] = {}
        for cpu in self.cpus:
            tiers.setdefault(cpu.tier, []).append(cpu.index)
        if len(tiers) == 1:
            return "its online cores are all alike"
        return "it has " + " and ".join(f"{tier} {format_cpus(cpus)}" for tier, cpus in tiers.items())

    def _records(self, cpus: Iterable[int] | None) -> list[Cpu]:
        wanted = set(self.allowed if cpus is None else cpus)
        if not wanted:
            raise UsageError("the set of CPUs is empty")
        online = [cpu.index for cpu in self.cpus]
        if absent := wanted.difference(online):
            raise UsageError(f"CPUs {format_cpus(absent)} are not among the online {format_cpus(online)}")
        return [cpu for cpu in self.cpus if cpu.index in wanted]


def _slowness(cpu: Cpu) -> tuple[int, ...]:
    return _TIERS_OF_MASK["all"].index(cpu.tier), -(cpu.capacity or 0), -(cpu.max_mhz or 0), cpu.index
