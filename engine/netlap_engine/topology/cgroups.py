"""The CPU and memory limits of this process's control groups, in version 1, version 2 or a mix."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from netlap_engine.topology.files import parse_positive, read_counter, read_cpus, read_positive, read_text

_UNIFIED = ""
"""What /proc/self/cgroup gives as the controller of the version 2 hierarchy."""


def read_quota(root: Path) -> float | None:
    """CPUs' worth of time: the tightest limit of the group and its ancestors."""
    limits = []
    for folder in _folders(root, _UNIFIED):
        quota, _, period = read_text(folder / "cpu.max").partition(" ")
        limits.append((parse_positive(quota), parse_positive(period)))
    for folder in _folders(root, "cpu"):
        limits.append(
            (read_positive(folder / "cpu.cfs_quota_us"), read_positive(folder / "cpu.cfs_period_us"))
        )
    return min((quota / period for quota, period in limits if quota and period), default=None)


def read_cpuset(root: Path) -> tuple[int, ...]:
    """The CPUs of the nearest group that has a cpuset; empty if none has."""
    for controller, name in ((_UNIFIED, "cpuset.cpus.effective"), ("cpuset", "cpuset.effective_cpus")):
        for folder in _folders(root, controller):
            if cpus := read_cpus(folder / name):
                return cpus
    return ()


def read_memory_limit(root: Path) -> int | None:
    """Bytes: the tightest limit of the group and its ancestors."""
    paths = [folder / "memory.max" for folder in _folders(root, _UNIFIED)]
    paths += [folder / "memory.limit_in_bytes" for folder in _folders(root, "memory")]
    return min(filter(None, map(read_positive, paths)), default=None)


def read_throttled_periods(root: Path) -> int | None:
    """How often a quota has stopped the group or its ancestors; None if none of them counts."""
    folders = [*_folders(root, _UNIFIED), *_folders(root, "cpu")]
    counts = [read_counter(folder / "cpu.stat", "nr_throttled") for folder in folders]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def _folders(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and its visible ancestors, nearest first."""
    group = _own_group(root, controller)
    if group is None or ".." in group.parts:  # outside this cgroup namespace: no visible limit is ours
        return
    for top, mount_point in _mounts(root, controller):
        # A container may have only its own part of the hierarchy mounted.
        if group.is_relative_to(top):
            below = group.relative_to(top)
            for path in (below, *below.parents):
                yield root / mount_point.lstrip("/") / path


def _own_group(root: Path, controller: str) -> PurePosixPath | None:
    for line in _lines_with_paths(root / "proc/self/cgroup"):
        fields = line.split(":", 2)  # number, controllers, path
        if len(fields) == 3 and controller in fields[1].split(","):
            return PurePosixPath(fields[2])
    return None


def _mounts(root: Path, controller: str) -> Iterator[tuple[str, str]]:
    """For each mount of the controller's hierarchy: the group at its top, and where it is mounted."""
    for line in _lines_with_paths(root / "proc/self/mountinfo"):
        mount, _, filesystem = (part.split() for part in line.partition(" - "))
        if len(mount) < 5 or not filesystem:
            continue
        kind, options = filesystem[0], filesystem[-1].split(",")
        if (kind == "cgroup2" and controller == _UNIFIED) or (kind == "cgroup" and controller in options):
            yield _unescape(mount[3]), _unescape(mount[4])


def _lines_with_paths(path: Path) -> list[str]:
    """A folder's name need not be UTF-8."""
    return read_text(path, errors="surrogateescape").splitlines()


def _unescape(path: str) -> str:
    """Undo mountinfo's octal escapes of spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
