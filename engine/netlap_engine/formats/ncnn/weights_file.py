"""A .bin file: each layer's buffers in order, with no header and no lengths.

A raw buffer is bare float32. A tagged one begins with 32 bits that say how its values are encoded.
"""

import contextlib
import math
import mmap
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.files import map_file
from netlap_engine.mapped import require_unchanged
from netlap_engine.rounding import round_up
from netlap_engine.weights import Array, Exact, Shape, Stored, Unset, Weight

FLOAT32_TAG, FLOAT16_TAG, INT8_TAG = 0, 0x01306B47, 0x000D4B38
_BFLOAT16_TAG = 0x01348B83
_FLOAT_TYPES = {FLOAT32_TAG: "<f4", 0x0002C056: "<f4", FLOAT16_TAG: "<f2"}


@dataclass(frozen=True)
class WeightsFile:
    name: str
    data: bytes | mmap.mmap
    key: Hashable

    @classmethod
    def open(cls, weights: Path | bytes) -> "WeightsFile":
        if isinstance(weights, bytes):
            return cls("<weights>", weights, object())
        with contextlib.suppress(OSError):  # which map_file reports
            if weights.is_file() and weights.stat().st_size == 0:  # right for a network without weights
                return cls(str(weights), b"", object())
        return cls(str(weights), *map_file(weights))


class Indexed(Weight):
    """One byte for each value, which picks it from a table of 256."""

    def __init__(self, table: Array, indices: NDArray[np.uint8], key: Hashable) -> None:
        super().__init__(indices.shape, key)
        self._table = table
        self._indices = indices

    def rows(self, start: int, stop: int) -> Array:
        require_unchanged(self._indices)
        return self._table[self._indices[start:stop]]


class BFloat16(Weight):
    """The upper halves of float32 values."""

    def __init__(self, halves: Exact) -> None:
        super().__init__(halves.shape, halves.key)
        self._halves = halves

    def rows(self, start: int, stop: int) -> Array:
        return np.left_shift(self._halves.rows(start, stop), 16, dtype=np.uint32).view(np.float32)


class Int8(Stored):
    """Codes, which mean nothing without their scales."""


class Cursor:
    """Hands out a file's buffers in order. Without a file, every weight is Unset."""

    def __init__(self, file: WeightsFile | None) -> None:
        self._file = file
        self._position = 0

    def raw(self, shape: Shape) -> Weight:
        if self._file is None:
            return Unset(shape)
        key = (self._file.key, self._position, shape, "raw")
        return Stored(self._read(self._file, "<f4", shape), key)

    def integers(self, shape: Shape, dtype: str) -> Exact | None:
        """A raw buffer of another type than float32."""
        if self._file is None:
            return None
        key = (self._file.key, self._position, shape, dtype)
        return Exact(self._read(self._file, dtype, shape), key)

    def tagged(self, shape: Shape, *, has_scales: bool = False) -> Weight:
        if self._file is None:
            return Unset(shape)
        key = (self._file.key, self._position, shape)
        tag = int(self._read(self._file, "<u4", (1,))[0])
        if tag in _FLOAT_TYPES:
            return Stored(self._read(self._file, _FLOAT_TYPES[tag], shape), key)
        if tag == _BFLOAT16_TAG:
            return BFloat16(Exact(self._read(self._file, "<u2", shape), key))
        if tag == INT8_TAG and has_scales:
            return Int8(self._read(self._file, "i1", shape), key)
        if tag == INT8_TAG:
            raise UnsupportedError(f"{self._file.name} holds int8 weights, but the layer has no int8 scales")
        return Indexed(self._read(self._file, "<f4", (256,)), self._read(self._file, "u1", shape), key)

    def check_finished(self, param: str) -> None:
        if self._file is not None and self._position < len(self._file.data):
            raise ModelError(
                f"{self._file.name}: {len(self._file.data):,} bytes, but {param} needs {self._position:,}; "
                "it has values left over, so it belongs to another network"
            )

    def _read(self, file: WeightsFile, dtype: str, shape: Shape) -> NDArray[Any]:
        start, count = self._position, math.prod(shape)
        size = count * np.dtype(dtype).itemsize
        if start + size > len(file.data):
            raise ModelError(
                f"{file.name} ends in this layer, after {len(file.data):,} bytes, "
                "so it is cut short or belongs to another network"
            )
        self._position += round_up(size, 4)
        return np.frombuffer(file.data, dtype, count, start).reshape(shape)
