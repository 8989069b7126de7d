"""Finding and reading the kernel's small text files, any of which may be missing, forbidden or malformed."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from netlap_engine.cpulist import parse_cpus

ROOT = Path("/")
"""Where this machine's /sys and /proc lie. Whatever reads them takes another root, such as a test's."""

UNIFIED = ""
"""What /proc/self/cgroup gives as the controller of the version 2 hierarchy."""

CPU_FOLDER = "sys/devices/system/cpu"


def read_text(path: Path, errors: str = "replace") -> str:
    """The file's stripped text; empty if it cannot be read."""
    try:
        return path.read_bytes().decode(errors=errors).strip("\0 \t\n")
    except (OSError, TypeError):  # the TypeError is Python's answer to a Jetson zone that says EAGAIN
        return ""


def read_positive(path: Path) -> int | None:
    return parse_positive(read_text(path))


def parse_positive(text: str) -> int | None:
    """None for anything but a number above zero: the kernel writes "unknown" as 0, -1 or a word."""
    return int(text) or None if text.isdecimal() else None


def read_counter(path: Path, name: str) -> int | None:
    """The number after `name` in a file of `name value` or `name: value` lines."""
    match = re.search(rf"^{re.escape(name)}:?\s+([0-9]+)", read_text(path), re.MULTILINE)
    return int(match[1]) if match else None


def read_kibibytes(path: Path, name: str) -> int | None:
    """Such a counter, of which /proc gives sizes in KiB, in bytes."""
    count = read_counter(path, name)
    return None if count is None else 1024 * count


def read_cpus(path: Path) -> tuple[int, ...]:
    try:
        return parse_cpus(read_text(path))
    except ValueError:
        return ()


def cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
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
        if (kind == "cgroup2" and controller == UNIFIED) or (kind == "cgroup" and controller in options):
            yield _unescape(mount[3]), _unescape(mount[4])


def _lines_with_paths(path: Path) -> list[str]:
    """A folder's name need not be UTF-8."""
    return read_text(path, errors="surrogateescape").splitlines()


def _unescape(path: str) -> str:
    """Undo mountinfo's octal escapes of spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
