"""How much memory a worker took, and whether the kernel killed for it."""

import sys
from pathlib import Path

from netlap_engine.internal import files


def peak() -> int:
    """This process's largest resident size in bytes."""
    # getrusage would do on Linux too, but there it starts from the parent's peak.
    if (size := files.read_kibibytes(Path("/proc/self/status"), "VmHWM")) is not None:
        return size
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def kills() -> int | None:
    """How many processes the kernel has killed for memory since it started."""
    return files.read_counter(Path("/proc/vmstat"), "oom_kill")
