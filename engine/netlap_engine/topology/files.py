"""Reading the kernel's small text files, any of which may be missing, forbidden or malformed."""

import re
from pathlib import Path

from netlap_engine.cpulist import parse_cpus

ROOT = Path("/")
"""Where this machine's /sys and /proc lie. Whatever reads them takes another root, such as a test's."""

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
