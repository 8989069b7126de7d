"""A disk cache that can only ever cost time: entries are checksummed, and appear whole or not at all."""

import contextlib
import functools
import hashlib
import os
import random
import re
import stat
import tempfile
import warnings
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import platformdirs

from netlap_engine.errors import NetlapWarning, UsageError

MAX_SECTION_BYTES = 256 << 20

_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # the least that an entry takes on disk
_SLACK = 1 / 16  # of the limit: what is written, on average, between two looks at a section's size
_OUR_NAMES = re.compile(r"[0-9a-f]{40}(\w+\.part)?")  # NETLAP_CACHE_DIR may hold other files too
_chance = random.SystemRandom()  # whatever seed the caller has set


def cache_folder() -> Path:
    """A UsageError for a user without a home, as in a container. Code is never kept in a shared folder."""
    if chosen := os.environ.get("NETLAP_CACHE_DIR"):
        return Path(chosen)
    with contextlib.suppress(RuntimeError):
        if not (folder := platformdirs.user_cache_dir("netlap")).startswith("~"):
            return Path(folder)
    raise UsageError("there is no home folder for the cache; NETLAP_CACHE_DIR chooses another folder")


@functools.cache
def source_digest() -> str:
    """Of every file of the engine. A key that holds it cannot leave out code that shapes its entry."""
    digest = hashlib.sha256()
    for name, contents in _files_in(resources.files("netlap_engine")):
        digest.update(f"{name!a} {len(contents)} ".encode() + contents)
    return digest.hexdigest()


def _files_in(folder: Any, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    """Through importlib, since the package may lie in a zip file."""
    for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
        if entry.is_file():
            yield prefix + entry.name, entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _files_in(entry, f"{prefix}{entry.name}/")


def read(section: str, key: str) -> bytes | None:
    """What `write` stored, or None if it is missing, unreadable or damaged."""
    try:
        path = _path(section, key)
        status = path.stat()
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_SECTION_BYTES:
            return None
        stored = path.read_bytes()
    except (OSError, UsageError):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # pruning goes by this, since many file systems keep no time of access
    data = stored[_DIGEST_BYTES:]
    return data if stored[:_DIGEST_BYTES] == _digest(key, data) else None


def write(section: str, key: str, data: bytes) -> None:
    try:
        path = _path(section, key)
    except UsageError as error:
        warnings.warn(f"loading stays slower, since {error}", NetlapWarning, stacklevel=1)
        return
    temporary = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # By chance, since listing a full section takes longer than a load, and most processes write little.
        if _chance.random() * _SLACK * MAX_SECTION_BYTES < _on_disk(len(data)):
            _prune(path.parent)
        descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=path.name, suffix=".part")
        with os.fdopen(descriptor, "wb") as file:
            file.write(_digest(key, data) + data)
        Path(temporary).replace(path)
    except OSError as error:
        if temporary is not None:
            with contextlib.suppress(OSError):
                Path(temporary).unlink()
        warnings.warn(
            f"cannot write the cache in {cache_folder()} ({error.strerror}), so loading stays slower; "
            "NETLAP_CACHE_DIR chooses another folder",
            NetlapWarning,
            stacklevel=1,
        )


def _prune(folder: Path) -> None:
    """Keep the most recently used entries, and leave room for what is written until the next look."""
    entries = []
    for path in folder.iterdir():
        if _OUR_NAMES.fullmatch(path.name):
            with contextlib.suppress(OSError):  # another process may be pruning too
                status = path.stat()
                entries.append((status.st_mtime_ns, _on_disk(status.st_size), path))
    room = MAX_SECTION_BYTES * (1 - 4 * _SLACK)
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def _on_disk(size: int) -> int:
    return (size // _BLOCK_BYTES + 1) * _BLOCK_BYTES


def _path(section: str, key: str) -> Path:
    return cache_folder() / section / hashlib.sha256(key.encode()).hexdigest()[:40]


def _digest(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()
