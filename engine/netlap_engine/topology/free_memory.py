"""How much more memory this process can take."""

import re
from pathlib import Path

from netlap_engine.topology.cgroups import cgroup_folders
from netlap_engine.topology.files import read_positive, read_text

_CGROUP_LIMITS = (("", "memory.max"), ("memory", "memory.limit_in_bytes"))
_TRIFLE = 16 << 20  # bytes that are not worth reading several files for


def available_memory(root: Path = Path("/")) -> int:
    """Bytes to be had without swapping, within the cgroups' limits."""
    free = _kibibytes(root / "proc/meminfo", "MemAvailable")
    if free is None:
        import psutil  # slow to import, and not needed on Linux

        free = psutil.virtual_memory().available
    taken = _kibibytes(root / "proc/self/status", "RssAnon") or 0
    limits = [
        read_positive(folder / name) for kind, name in _CGROUP_LIMITS for folder in cgroup_folders(root, kind)
    ]
    return max(0, min([free, *(limit - taken for limit in limits if limit)]))


def require_memory(needed: int, what: str) -> None:
    """A MemoryError now, rather than the kernel's killer later."""
    if needed > _TRIFLE and needed > (available := available_memory()):
        raise MemoryError(
            f"{what} needs at least {needed >> 20:,} MiB, and {available >> 20:,} MiB are available"
        )


def _kibibytes(path: Path, name: str) -> int | None:
    found = re.search(rf"^{name}:\s*(\d+)", read_text(path), re.MULTILINE)
    return 1024 * int(found[1]) if found else None
