"""Appending records to a result file, durably and one writer at a time."""

from __future__ import annotations

import dataclasses
import errno
import json
import math
import os
import stat
import sys
from pathlib import Path
from typing import Any

import numpy as np

from netlap.results.records import CELL_FIELDS_SINCE, RECORD_TYPES, Record
from netlap_engine import UsageError
from netlap_engine.internal import formats

_TYPE_NAMES = {kind: name for name, kind in RECORD_TYPES.items()}


class ResultWriter:
    """Holds the file's lock until it is closed. Without `append`, the file must be new.

    With `size_read`, it must not have grown since the caller read it.
    """

    def __init__(self, path: Path, *, append: bool = False, size_read: int | None = None) -> None:
        self.path = path
        try:
            self._file = path.open("a+b" if append else "x+b", buffering=0)
        except FileExistsError:
            raise UsageError(f"{path} exists; name another file, or continue it with --resume") from None
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        try:
            self._lock()
            if size_read not in (None, os.fstat(self._file.fileno()).st_size):
                raise UsageError(f"cannot write {path}: another netlap has just written to it; try again")
            self._separator = self._missing_line_end()
            self._stamp = _stamp(os.fstat(self._file.fileno()))
        except BaseException:
            self._file.close()
            raise
        formats.new_files.sync_folder(path.parent)

    def write(self, record: Record) -> None:
        """Returns once the record is on the disk."""
        data, self._separator = self._separator + encode(record), b"\n"
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except OSError as error:
            raise UsageError(
                f"cannot write {self.path}: {error.strerror}; its finished rounds are safe, "
                "and --resume continues it"
            ) from None
        self._separator, self._stamp = b"", _stamp(os.fstat(self._file.fileno()))

    def is_undisturbed(self) -> bool:
        """Whether the path still names this file, as this writer has left it."""
        try:
            return _stamp(self.path.stat()) == self._stamp
        except OSError:
            return False

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> ResultWriter:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _lock(self) -> None:
        if not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode):
            raise UsageError(f"cannot write {self.path}: not a regular file")
        try:
            if sys.platform == "win32":
                import msvcrt

                self._file.seek(2**31 - 2)  # Windows locks keep readers out too, so lock beyond the data
                msvcrt.locking(self._file.fileno(), msvcrt.LK_NBLCK, 1)
            else:
                import fcntl

                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            busy = error.errno in (errno.EAGAIN, errno.EACCES)
            cause = "another netlap is writing it" if busy else f"it cannot be locked ({error.strerror})"
            raise UsageError(f"cannot write {self.path}: {cause}") from None

    def _missing_line_end(self) -> bytes:
        """What must come before the next record, if the last line is torn or was saved without its end."""
        self._file.seek(0)
        start = self._file.read(4)
        if not start:
            return b""
        if any(start) and not json.detect_encoding(start).startswith("utf-8"):
            raise UsageError(f"cannot add to {self.path}: it was saved as UTF-16; convert it to UTF-8 first")
        self._file.seek(-1, os.SEEK_END)
        return b"" if self._file.read(1) == b"\n" else b"\n"


def _stamp(status: os.stat_result) -> object:
    return status.st_dev, status.st_ino, status.st_size


def encode(record: Record) -> bytes:
    """In the oldest version that can hold it, so that earlier releases read all that they can."""
    data: dict[str, Any] = {"schema": 1, "type": _TYPE_NAMES[type(record)], **dataclasses.asdict(record)}
    for name, version in CELL_FIELDS_SINCE.items() if "cell" in data else ():
        if data["cell"][name] is None:
            del data["cell"][name]
        else:
            data["schema"] = max(data["schema"], version)
    return json.dumps(_finite(data), separators=(",", ":"), allow_nan=False).encode() + b"\n"


def _finite(value: object) -> object:
    """JSON has no NaN or infinity: they are written as null."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    if isinstance(value, np.generic):  # an engine's details may hold these
        value = value.item()
    return None if isinstance(value, float) and not math.isfinite(value) else value
