"""Which CPUs a thread may run on. No other module calls the operating system's affinity functions."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from netlap_engine.cpulist import MAX_CPUS, format_cpus
from netlap_engine.errors import UnsupportedError, UsageError


def available() -> bool:
    """Whether threads can be pinned here: on Linux, but not on macOS or Windows."""
    return hasattr(os, "sched_setaffinity")


def current(pid: int = 0) -> tuple[int, ...]:
    """The CPUs open to a process or thread id (0: the calling thread); all, where nothing can be pinned."""
    if not available():
        return tuple(range(os.cpu_count() or 1))
    try:
        return tuple(sorted(os.sched_getaffinity(pid)))
    except OSError as error:
        raise UsageError(f"cannot read the CPUs of process {pid}: {error.strerror}") from error


def pin(cpus: Iterable[int], pid: int = 0) -> None:
    """Confine one thread (0: the calling one), and those it starts later, to exactly these CPUs.

    A process id names its main thread only. On an error the thread keeps the CPUs it had.
    """
    if not available():
        raise UnsupportedError("this operating system cannot pin threads to CPUs")
    wanted = set(cpus)
    if not wanted:
        raise UsageError("cannot pin to an empty set of CPUs")
    if strays := [cpu for cpu in wanted if not 0 <= cpu < MAX_CPUS]:
        raise UsageError(f"cannot pin to CPU {min(strays)}: there is no such CPU")

    before = current(pid)
    failure = f"cannot pin to CPUs {format_cpus(wanted)} (now on {format_cpus(before)})"
    try:
        os.sched_setaffinity(pid, wanted)
    except PermissionError as error:
        raise UsageError(f"{failure}: {error.strerror}") from error
    except OSError as error:
        raise UsageError(f"{failure}: they are absent, offline or outside the cpuset") from error
    # Linux drops the CPUs it cannot grant without a word, as long as one is left.
    if refused := wanted.difference(current(pid)):
        os.sched_setaffinity(pid, before)
        raise UsageError(f"{failure}: absent, offline or outside the cpuset: {format_cpus(refused)}")


def thread_masks() -> dict[int, tuple[int, ...]]:
    """The CPUs of every thread in this process, the main one first; nothing where that cannot be known."""
    masks = {}
    with contextlib.suppress(OSError):
        threads = [int(task.name) for task in Path("/proc/self/task").iterdir()]
        for thread in sorted(threads, key=lambda thread: (thread != os.getpid(), thread)):
            with contextlib.suppress(UsageError):  # it ended meanwhile
                masks[thread] = current(thread)
    return masks
