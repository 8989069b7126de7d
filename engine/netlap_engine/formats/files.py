"""Opening model files as people have them, and naming the usual wrong downloads."""

import codecs
import io
import json
import os
import stat
from collections.abc import Hashable
from pathlib import Path

from netlap_engine.errors import ModelError
from netlap_engine.mapped import MappedFile

MAX_TEXT_BYTES = 64 << 20


def map_file(path: Path) -> tuple[MappedFile, Hashable]:
    """The file's bytes, read-only and not yet in memory, and a key that changes when the file does."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise ModelError(f"{path}: not a regular file")
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if status.st_size == 0:
                raise ModelError(f"{path}: the file is empty")
            data = MappedFile.of(path, file.fileno())
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    start = data[:256].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path}:1: this is a Git LFS pointer, not the model; run `git lfs pull`")
    if start.startswith((b"<!doctype html", b"<html")):
        raise ModelError(f"{path}:1: this is a web page, not the model; download the raw file")
    return data, (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def read_lines(path: Path) -> list[str]:
    with map_file(path)[0] as data:
        if len(data) > MAX_TEXT_BYTES:
            raise ModelError(f"{path}: over the limit of {MAX_TEXT_BYTES >> 20} MiB for a model's text")
        return decode_lines(data[:], str(path))


def decode_text(data: bytes | bytearray) -> str:
    """UTF-8, 16 or 32, with or without a BOM, with every line ending made `\\n`."""
    return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors="replace").read()


def decode_lines(data: bytes, name: str) -> list[str]:
    """Other encodings than Unicode's can differ only in comments."""
    text = decode_text(data)
    if "\0" in text:
        raise ModelError(f"{name}: this is a binary file, not a model's text; are model and weights swapped?")
    return text.split("\n")
