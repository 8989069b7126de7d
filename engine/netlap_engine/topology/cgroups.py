"""The CPU and memory limits of this process's control groups, in version 1, version 2 or a mix."""

from pathlib import Path

from netlap_engine.topology.files import (
    UNIFIED,
    cgroup_folders,
    parse_positive,
    read_cpus,
    read_positive,
    read_text,
)


def read_quota(root: Path) -> float | None:
    """CPUs' worth of time: the tightest limit of the group and its ancestors."""
    limits = []
    for folder in cgroup_folders(root, UNIFIED):
        quota, _, period = read_text(folder / "cpu.max").partition(" ")
        limits.append((parse_positive(quota), parse_positive(period)))
    for folder in cgroup_folders(root, "cpu"):
        limits.append(
            (read_positive(folder / "cpu.cfs_quota_us"), read_positive(folder / "cpu.cfs_period_us"))
        )
    return min((quota / period for quota, period in limits if quota and period), default=None)


def read_cpuset(root: Path) -> tuple[int, ...]:
    """The CPUs of the nearest group that has a cpuset; empty if none has."""
    for controller, name in ((UNIFIED, "cpuset.cpus.effective"), ("cpuset", "cpuset.effective_cpus")):
        for folder in cgroup_folders(root, controller):
            if cpus := read_cpus(folder / name):
                return cpus
    return ()


def read_memory_limit(root: Path) -> int | None:
    """Bytes: the tightest limit of the group and its ancestors."""
    paths = [folder / "memory.max" for folder in cgroup_folders(root, UNIFIED)]
    paths += [folder / "memory.limit_in_bytes" for folder in cgroup_folders(root, "memory")]
    return min(filter(None, map(read_positive, paths)), default=None)
