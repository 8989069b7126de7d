"""Files whose bytes are used in place. Touching one that has shrunk kills the process, so ask first."""

import contextlib
import ctypes
import functools
import mmap
import os
import re
import weakref
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from netlap_engine.errors import ModelError


class MappedFile(mmap.mmap):
    path: Path
    status: os.stat_result

    @classmethod
    def of(cls, path: Path, descriptor: int) -> "MappedFile":
        status = os.fstat(descriptor)
        mapped = cls(descriptor, 0, access=mmap.ACCESS_READ)
        mapped.path, mapped.status = path.absolute(), status
        _living[id(mapped)] = mapped
        if (files := _collected.get(None)) is not None:
            files.add(mapped)
        return mapped

    def require_unchanged(self) -> None:
        """A file that was deleted, or replaced by a rename, stays as it was for those who have it open."""
        if not self.closed and (self.size() != len(self) or self._was_rewritten()):
            raise ModelError(f"{self.path} has changed since the model was loaded; load it again")

    def _was_rewritten(self) -> bool:
        try:
            now = self.path.stat()
        except OSError:
            return False
        return os.path.samestat(now, self.status) and now.st_mtime_ns != self.status.st_mtime_ns


_living: weakref.WeakValueDictionary[int, MappedFile] = weakref.WeakValueDictionary()
_collected: ContextVar[weakref.WeakSet[MappedFile]] = ContextVar("collected")


@contextlib.contextmanager
def collecting() -> Iterator[weakref.WeakSet[MappedFile]]:
    """The files that are mapped in the block, for as long as anything uses them."""
    token = _collected.set(files := weakref.WeakSet[MappedFile]())
    try:
        yield files
    finally:
        _collected.reset(token)


def release_pages() -> None:
    """What has been read of all files leaves this process's memory, and stays in the system's cache."""
    for reference in _living.valuerefs() if hasattr(mmap, "MADV_DONTNEED") else ():
        if (mapped := reference()) is not None:
            with contextlib.suppress(OSError, ValueError):  # it is closed
                mapped.madvise(mmap.MADV_DONTNEED)


def release_library(name: str) -> None:
    """Likewise for the code and the constants of a shared library that stays loaded."""
    for start, stop in _unwritten_spans(name):
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.MADV_DONTNEED)


@functools.cache
def _unwritten_spans(library: str) -> list[tuple[int, int]]:
    """Pages that the loader has written to count as "Anonymous"."""
    try:
        mappings = Path("/proc/self/smaps").read_text(errors="replace")
    except OSError:  # only Linux has it
        return []
    pattern = rf"^(\w+)-(\w+) r-.p .*/{library}[^/\n]*\n(?:\w+:.*\n)*?Anonymous: +(\d+)"
    found = re.findall(pattern, mappings, re.MULTILINE)
    return [(int(start, 16), int(stop, 16)) for start, stop, written in found if written == "0"]


def require_unchanged(values: object) -> None:
    """Check the file, if any, of which this array is a view."""
    while values is not None and not isinstance(values, MappedFile):
        values = values.obj if isinstance(values, memoryview) else getattr(values, "base", None)
    if values is not None:
        values.require_unchanged()
