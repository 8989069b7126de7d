"""Users' text: their paths, their files however they were saved, and what is written for them."""

import os
import re
import stat
from pathlib import Path

from netlap_engine import UsageError
from netlap_engine.internal import formats

_FORMULA = re.compile(r"[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")  # with the full-width forms


def not_a_formula(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running the text."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def csv_bytes(text: str) -> bytes:
    """Excel takes a file for UTF-8 only if it has a BOM, so one beyond ASCII gets it."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig", errors="replace")


def user_path(text: str | Path) -> Path:
    """With `~` expanded, which a shell does not do in `--out=~/a` and nothing does in a sweep file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 - Path's own raises on ~nobody


def read_text(path: Path, what: str, limit: int) -> str:
    """UTF-8 or UTF-16, with or without a BOM, with every line ending made `\\n`. `limit` is in bytes."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            raise UsageError(f"{path}: this is a folder, not {what}")
        with path.open("rb") as file:
            data = bytearray()
            while max(len(data), status.st_size) <= limit and (piece := file.read(1 << 20)):
                data += piece
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if max(len(data), status.st_size) > limit:  # a pipe has no size
        raise UsageError(f"{path}: over the limit of {limit >> 20} MiB for {what}")
    return formats.files.decode_text(re.sub(rb"\A\0{4,}", b"", data))  # a power cut can leave zeros


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def error_figure(error: float | None) -> str:
    return "" if error is None else f"{error:.1e}"
