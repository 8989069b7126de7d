"""How much more memory this process can take."""

from pathlib import Path

from netlap_engine.topology.cgroups import read_memory_limit
from netlap_engine.topology.files import ROOT, read_kibibytes

_TRIFLE = 16 << 20  # bytes that are not worth reading several files for


def available_memory(root: Path = ROOT) -> int:
    """Bytes to be had without swapping, within the cgroups' limits."""
    free = read_kibibytes(root / "proc/meminfo", "MemAvailable")
    if free is None:
        import psutil  # slow to import, and not needed on Linux

        free = psutil.virtual_memory().available
    if (limit := read_memory_limit(root)) is None:
        return free
    taken = read_kibibytes(root / "proc/self/status", "RssAnon") or 0
    return max(0, min(free, limit - taken))


def require_memory(needed: int, what: str) -> None:
    """A MemoryError now, rather than the kernel's killer later."""
    if needed > _TRIFLE and needed > (available := available_memory()):
        raise MemoryError(
            f"{what} needs at least {needed >> 20:,} MiB, and {available >> 20:,} MiB are available"
        )
