"""Reading the topology from Linux's /sys and /proc. Without them, every CPU is a big core of its own."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from netlap_engine import affinity
from netlap_engine.cpulist import format_cpus
from netlap_engine.errors import UsageError
from netlap_engine.topology import cgroups
from netlap_engine.topology.core_types import E_CORE, P_CORE, arm_core_name
from netlap_engine.topology.files import CPU_FOLDER, ROOT, read_cpus, read_positive, read_text
from netlap_engine.topology.machine import Cpu, Topology
from netlap_engine.topology.tiers import assign_tiers


class _Cache(NamedTuple):
    size: int | None = None
    cpus: tuple[int, ...] = ()


def read_topology(root: Path = ROOT, allowed: Iterable[int] | None = None) -> Topology:
    """Read the machine whose /sys and /proc lie under `root`. Nothing is remembered between calls.

    `allowed` stands in for the calling thread's affinity, which applies only to the real root. Offline
    CPUs and those outside the cpuset are taken out of it, as the kernel would.
    """
    online = set(read_cpus(root / CPU_FOLDER / "online"))
    own = affinity.current()
    if root == ROOT or not online:
        online.update(own)  # LXCFS shows a container renumbered CPUs, while affinity has the true numbers
    if allowed is None:
        allowed = own if root == ROOT else online

    wanted = set(allowed)
    usable = online.intersection(cgroups.read_cpuset(root)) or online
    if not wanted & usable:
        raise UsageError(
            f"none of the CPUs [{format_cpus(wanted)}] can be used: "
            f"only {format_cpus(usable)} are online and inside the cpuset"
        )

    cores = {index: _read_core(root, index, online) for index in sorted(online)}
    core_types = _read_core_types(root, online)
    cpus = [_read_cpu(root, index, cores, core_types.get(index)) for index in cores]
    isolated = tuple(sorted(usable.intersection(read_cpus(root / CPU_FOLDER / "isolated"))))
    return Topology(assign_tiers(cpus), tuple(sorted(wanted & usable)), cgroups.read_quota(root), isolated)


def _folder(root: Path, index: int) -> Path:
    return root / CPU_FOLDER / f"cpu{index}"


def _read_core(root: Path, index: int, online: set[int]) -> int:
    """The lowest online CPU of its physical core."""
    listed = read_cpus(_folder(root, index) / "topology/thread_siblings_list")
    return min(online.intersection(listed) | {index})


def _read_cpu(root: Path, index: int, cores: Mapping[int, int], core_type: str | None) -> Cpu:
    folder = _folder(root, index)
    max_khz = read_positive(folder / "cpufreq/cpuinfo_max_freq")
    caches = _read_caches(folder)
    l1d, l2, l3 = (caches.get(level, _Cache()) for level in (1, 2, 3))
    return Cpu(
        index=index,
        core=cores[index],
        core_type=core_type,
        max_mhz=round(max_khz / 1000) if max_khz else None,
        capacity=read_positive(folder / "cpu_capacity"),
        l1d=l1d.size,
        l2=l2.size,
        l3=l3.size,
        l2_cores=len({cores[cpu] for cpu in (index, *l2.cpus) if cpu in cores}),
    )


def _read_caches(cpu_folder: Path) -> dict[int | None, _Cache]:
    """The caches that hold data, by level."""
    caches = {}
    for folder in cpu_folder.glob("cache/index*"):
        if read_text(folder / "type") != "Instruction":
            size = _parse_size(read_text(folder / "size"))
            caches[read_positive(folder / "level")] = _Cache(size, read_cpus(folder / "shared_cpu_list"))
    return caches


def _parse_size(text: str) -> int | None:
    match = re.fullmatch(r"([0-9]+)([KM]?)", text)
    if not match:
        return None
    return int(match[1]) * {"": 1, "K": 1 << 10, "M": 1 << 20}[match[2]] or None


def _read_core_types(root: Path, online: set[int]) -> dict[int, str]:
    # A hybrid Intel has a performance-monitoring unit for each kind of core. Frequencies and CPPC
    # figures can be the same for all kinds.
    units = {"cpu_core": P_CORE, "cpu_atom": E_CORE, "cpu_lowpower": E_CORE}
    types = {
        cpu: name for unit, name in units.items() for cpu in read_cpus(root / f"sys/devices/{unit}/cpus")
    }
    for index in online:
        text = read_text(_folder(root, index) / "regs/identification/midr_el1")
        if re.fullmatch(r"0x[0-9a-f]+", text):
            midr = int(text, 16)
            types[index] = arm_core_name(implementer=midr >> 24 & 0xFF, part=midr >> 4 & 0xFFF)
    return types or _read_cpuinfo_types(root)


def _read_cpuinfo_types(root: Path) -> dict[int, str]:
    """ARM core names from /proc/cpuinfo, for kernels that do not put MIDR in sysfs."""
    types = {}
    for block in read_text(root / "proc/cpuinfo").split("\n\n"):
        index = re.search(r"^processor\s*: ([0-9]+)", block, re.MULTILINE)
        implementer = re.search(r"CPU implementer\s*: (0x[0-9a-f]+)", block)
        part = re.search(r"CPU part\s*: (0x[0-9a-f]+)", block)
        if index and implementer and part:
            types[int(index[1])] = arm_core_name(int(implementer[1], 16), int(part[1], 16))
    return types
