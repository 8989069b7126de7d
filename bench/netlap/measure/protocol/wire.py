"""Values as lines of JSON, with their arrays in .npy files.

pydantic could do the reading, but it would add to every worker's start and to its peak memory.
"""

import dataclasses
import json
import math
import os
import tempfile
import types
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

VERSION = 1
MAX_LINE_BYTES = 256 << 20  # a round's longest, of a million samples and their starts, has under 50 MB


class ProtocolError(Exception):
    """A line is not what this version of the protocol allows."""


def write_line(fields: Mapping[str, object], folder: Path) -> bytes:
    """Its arrays go into new files in `folder`."""
    line = _plain({"protocol": VERSION, **fields}, folder)
    return json.dumps(line, separators=(",", ":"), allow_nan=False).encode() + b"\n"


def read_line(line: bytes, speaker: str) -> dict[str, Any]:
    """Its fields, still as JSON has them."""
    if len(line) > MAX_LINE_BYTES:
        raise ProtocolError(f"the {speaker} sent a line over the limit of {MAX_LINE_BYTES >> 20} MiB")
    try:
        fields = json.loads(line)
        version = fields.pop("protocol")
    except (ValueError, RecursionError, KeyError, TypeError, AttributeError):
        raise ProtocolError(f"the {speaker} does not speak netlap's protocol: {line[:60]!r}") from None
    if version != VERSION:
        raise ProtocolError(
            f"the {speaker} speaks version {version!r:.20} of netlap's protocol, not {VERSION}; "
            "install the same netlap on both sides"
        )
    return dict(fields)


def decoded(kind: Any, value: object) -> Any:
    """The value of that type which a part of a line stands for."""
    try:
        return _typed(kind, value)
    except (TypeError, ValueError, KeyError, AttributeError, OSError, EOFError) as error:
        raise ProtocolError(f"a malformed message: {error}") from None


def _plain(value: object, folder: Path) -> object:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, list | tuple):
        return [_plain(item, folder) for item in value]
    if isinstance(value, Mapping):
        return {key: _plain(item, folder) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name), folder) for each in dataclasses.fields(value)}
    if isinstance(value, np.ndarray):
        with tempfile.NamedTemporaryFile(suffix=".npy", dir=folder, delete=False) as file:
            np.save(file, value, allow_pickle=False)
        return {"npy": file.name}
    if isinstance(value, np.generic):
        return _plain(value.item(), folder)
    return os.fspath(value) if isinstance(value, Path) else value


def _typed(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or type(value) is kind:
        return value
    if kind is float and (value is None or type(value) is int):
        return math.nan if value is None else float(value)
    if origin is types.UnionType or type(None) in parts:
        return value if type(value) in parts else _typed(parts[0], value)
    if origin is tuple and isinstance(value, list):
        return tuple(_typed(parts[0], item) for item in value)
    if origin in (dict, Mapping):
        return {key: _typed(parts[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        known = _fields_of(kind)
        return kind(**{name: _typed(known[name], item) for name, item in value.items()})
    if kind is Path:
        return Path(value)
    if isinstance(value, dict) and value.keys() == {"npy"}:
        return np.load(value["npy"], allow_pickle=False)
    raise TypeError(f"{value!r:.40} is no {getattr(kind, '__name__', kind)}")


_fields_of = cache(get_type_hints)
