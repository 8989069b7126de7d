"""A model's constant tensors, plain or quantised, as the weights of a graph."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Exact, Quantized, Stored, Weight

Known = NDArray[Any]  # a tensor whose values are known before any run

MAX_RANK = 16
MAX_FOLDED_VALUES = 1 << 28  # made in all while a model's constants are computed
MAX_PIECES = 4096  # into which one node may be cut


class Budget:
    """A few bytes of a file can ask for any amount of memory, so folding asks here first."""

    def __init__(self) -> None:
        self._left = MAX_FOLDED_VALUES

    def spend(self, shape: Sequence[int]) -> None:
        require(min(shape, default=0) >= 0, f"the shape {format_shape(shape)} is negative")
        require(len(shape) <= MAX_RANK, f"its result is over the limit of {MAX_RANK} axes")
        self._left -= math.prod(size or 1 for size in shape)
        require(self._left >= 0, f"the computed constants are over the limit of {MAX_FOLDED_VALUES:,} values")


class InPlace(Stored):
    """A file may put arrays at any byte, so rows are copied where they are not aligned."""

    def rows(self, start: int, stop: int) -> Array:
        return np.require(super().rows(start, stop), requirements="A")


def add_constant(graph: GraphBuilder, values: Known, key: Hashable, name: str | None = None) -> str:
    if not values.size:
        raise UnsupportedError("tensors without any values are not supported")
    kind, dtype = (InPlace, "float32") if values.dtype.kind == "f" else (Exact, values.dtype.name)
    weight = kind(np.atleast_1d(values), (key, "", values.shape))
    return graph.add(ops.Constant(values.shape, dtype), weights={"value": weight}, name=name)


@dataclass(frozen=True)
class Coded:
    """A constant that is (codes - zero) * scale. The last two have its rank, and at most one long axis."""

    codes: Known
    scale: Known
    zero: Known

    def values(self) -> Array:
        steps = np.subtract(self.codes, self.zero, dtype=np.float32)
        with np.errstate(over="ignore"):
            return np.asarray(steps * self.scale, np.float32)

    def has_byte_filters(self, axis: int) -> bool:
        """Whether each filter along `axis` has one scale, and its codes less their zero fit int8."""
        if self.codes.itemsize > 1 or not self.codes.size or self.scale.size != self.scale.shape[axis]:
            return False
        if self.codes.dtype == np.int8 and not self.zero.any():
            return True
        others = tuple(index for index in range(self.codes.ndim) if index != axis)
        ends = np.array([self.codes.min(others), self.codes.max(others)], np.int32) - self.zero.ravel()
        return bool(ends.min() >= -128 and ends.max() <= 127)

    def filters(self, change: Callable[[Known], Known], key: Hashable) -> Quantized:
        """If it `has_byte_filters` along the axis that `change` puts first."""
        values = change(self.codes)
        steps, zeros = (np.broadcast_to(each.ravel(), len(values)) for each in (self.scale, self.zero))
        codes = Stored(values, (key, "codes", values.shape))
        return Quantized(_Centred(codes, zeros) if zeros.any() else codes, Stored(steps, (key, "steps")))


class _Centred(Weight):
    """Codes less the zero point of their row."""

    def __init__(self, codes: Stored, zeros: Known) -> None:
        super().__init__(codes.shape, ("centred", codes.key))
        self._codes = codes
        self._zeros = zeros.astype(np.float32).reshape(-1, *[1] * (len(codes.shape) - 1))

    def rows(self, start: int, stop: int) -> Array:
        return self._codes.rows(start, stop) - self._zeros[start:stop]
