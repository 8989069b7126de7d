"""Where a result file goes when the user names none, and how large one is."""

import contextlib
import os
import re
import tempfile
import time
import warnings
from pathlib import Path

from netlap.results.reader import FilePath
from netlap_engine import NetlapWarning


def default_path(host: str) -> Path:
    stem = f"netlap-{re.sub(r'[^A-Za-z0-9_-]', '_', host)[:40]}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder = _writable_folder()
    path, number = folder / f"{stem}.jsonl", 1
    while os.path.lexists(path):
        number += 1
        path = folder / f"{stem}-{number}.jsonl"
    return path


def _writable_folder() -> Path:
    """The current one, unless it is read-only, as a home on a board may be."""
    try:
        tempfile.TemporaryFile(dir=os.curdir).close()
    except OSError as error:
        with contextlib.suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="netlap-"))
            message = f"cannot write in the current folder ({error.strerror}), so the results go to {folder}"
            warnings.warn(message, NetlapWarning, stacklevel=1)
            return folder
    return Path()


def size_of(path: FilePath | None) -> int:
    with contextlib.suppress(OSError):
        return Path(path or "").stat().st_size
    return 0
