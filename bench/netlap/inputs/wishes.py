"""What the user says of the inputs, before any model is asked whether it fits."""

import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from netlap.shapes import Array, Shape, parse_shape
from netlap.text import user_path
from netlap_engine import UsageError
from netlap_engine.internal import nearest

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")
Number = int | float | bool

MAX_DATA_BYTES = 2 << 30  # of one file's arrays, unpacked
_DAMAGE = (
    ValueError,
    EOFError,
    MemoryError,
    RuntimeError,
    SyntaxError,
    TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Wishes:
    """By input's name. None stands for the model's first input."""

    shapes: dict[str | None, Shape] = field(default_factory=dict)
    data: "dict[str | None, Array | Number | Image]" = field(default_factory=dict)

    def require_known(self, inputs: Iterable[str], where: str = "") -> None:
        """`inputs` are those of all the models that the wishes are for."""
        known = list(dict.fromkeys(inputs))
        for name in (*self.shapes, *self.data):
            if name is not None and name not in known:
                raise UsageError(f"{where}there is no input {name!r}{nearest(name, known)}")

    def over(self, common: "Wishes") -> "Wishes":
        return Wishes({**common.shapes, **self.shapes}, {**common.data, **self.data})


def read_wishes(shapes: Sequence[str] = (), inputs: Sequence[str] = ()) -> Wishes:
    """From the texts of --shape and --input."""
    named = [text for text in inputs if _split(text)[0] is not None]
    others, own = (
        [pair for text in inputs if (text in named) == by_name for pair in _data(text)]
        for by_name in (False, True)
    )
    return Wishes(
        _each_once(map(_shape, shapes), "--shape"), _each_once(others, "--input") | _each_once(own, "--input")
    )


def with_file_moved(text: str, move: Callable[[str], str]) -> str:
    """An --input, with another path for its file if it has one."""
    name, value = _split(text)
    return text if _number(value) is not None else f"{name}=" * (name is not None) + move(value)


def _each_once(pairs: Iterable[tuple[str | None, T]], flag: str) -> dict[str | None, T]:
    found: dict[str | None, T] = {}
    for name, value in pairs:
        if name in found:
            which = "the first input" if name is None else f"the input {name!r}"
            raise UsageError(f"{flag} gives {which} twice; to time both, use a sweep file's [[model]] tables")
        found[name] = value
    return found


def _shape(text: str) -> tuple[str | None, Shape]:
    name, _, numbers = text.rpartition("=")
    if (shape := parse_shape(numbers)) is None:
        raise UsageError(f"bad shape {text!r}; write an input's name and its whole shape, such as ids=1x128")
    return name.strip() or None, shape


def _split(text: str) -> tuple[str | None, str]:
    """A file may have `=` in its own path."""
    name, equals, value = text.partition("=")
    return (name.strip(), value.strip()) if equals and not os.path.lexists(user_path(text)) else (None, text)


def _number(text: str) -> Number | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text) if re.fullmatch(r"[-+]?[0-9]{1,19}", text) else float(text)
    except ValueError:
        return None


def _data(text: str) -> "Iterable[tuple[str | None, Array | Number | Image]]":
    name, value = _split(text)
    if (number := _number(value)) is not None:
        if name is None or not math.isfinite(number):
            raise UsageError(f"bad input {text!r}; write an input's name and a number, such as rate=16000")
        return [(name, number)]
    path = user_path(value)
    if path.suffix.lower() not in (".npy", ".npz"):
        from netlap.vision import pictures

        return [(name, pictures.read(path))]
    arrays = _arrays(path)
    if list(arrays) in ([None], ["arr_0"]) or (name is not None and len(arrays) == 1):
        return [(name, array) for array in arrays.values()]
    if name is not None and name not in arrays:
        raise UsageError(f"{path}: it has no array {name!r}{nearest(name, map(str, arrays))}")
    return [(key, array) for key, array in arrays.items() if name in (None, key)]


def _arrays(path: Path) -> dict[str | None, Array]:
    try:
        _require_within_limit(path, path.stat().st_size)
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {None: np.array(loaded)}
        with loaded:
            _require_within_limit(path, sum(member.file_size for member in loaded.zip.infolist()))
            arrays = dict(loaded)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        if re.search("Python objects|Object arrays", str(error)):
            problem = "it holds pickled Python objects, which could run code"
        else:
            problem = "it is damaged, a pickle, or no NumPy file"
        raise UsageError(f"{path}: {problem}; write arrays of numbers with numpy.save or savez") from None
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise UsageError(f"{path}: it must hold arrays and nothing else; write them with numpy.savez")
    return arrays


def _require_within_limit(path: Path, size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise UsageError(f"{path}: over the limit of {MAX_DATA_BYTES >> 20:,} MiB for an input's data")
