"""Weights are recipes, not arrays: they are read, made or folded only while a back end packs them.

A weight can be read a few rows at a time, so even the largest layer never exists twice in memory.
"""

from __future__ import annotations

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.mapped import require_unchanged

Array = NDArray[np.float32]
Values = NDArray[Any]  # a tensor of any element type
Shape = tuple[int, ...]

SLAB_ELEMENTS = 1 << 19  # 2 MiB: what is being packed stays in cache


class Weight(ABC):
    """An array of rank one or more. Weights with equal keys hold equal values."""

    dtype = "float32"  # for all but `Exact`

    def __init__(self, shape: Shape, key: Hashable) -> None:
        self.shape = shape
        self.key = key

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @abstractmethod
    def rows(self, start: int, stop: int) -> Array:
        """Part of the first axis. The result may be a view of a file: do not write to it."""

    def load(self) -> Array:
        return self.rows(0, self.shape[0])

    def scaled(self, factors: Weight) -> Weight:
        return ScaledRows(self, factors)

    def slabs(self, multiple: int = 1) -> Iterator[tuple[int, Array]]:
        """(first row, rows) in pieces of a modest size that start at a multiple of `multiple`."""
        count = self.shape[0]
        step = max(1, SLAB_ELEMENTS * count // (self.size * multiple)) * multiple
        for start in range(0, count, step):
            yield start, self.rows(start, min(start + step, count))


class Stored(Weight):
    """Values in memory or in a memory-mapped file, in any float type."""

    def __init__(self, values: NDArray[np.floating], key: Hashable = None) -> None:
        super().__init__(values.shape, object() if key is None else key)
        self._values = values

    def rows(self, start: int, stop: int) -> Array:
        require_unchanged(self._values)
        return np.asarray(self._values[start:stop], np.float32)


class Exact(Weight):
    """Integers or truth values, which are read in their own type."""

    def __init__(self, values: Values, key: Hashable = None) -> None:
        super().__init__(values.shape, object() if key is None else key)
        self.dtype = values.dtype.name
        self._values = values

    def rows(self, start: int, stop: int) -> Values:
        require_unchanged(self._values)
        return np.require(self._values[start:stop], self.dtype, "A")


def as_weight(values: Values, key: Hashable = None) -> Weight:
    """Floats of any width are read as float32, and all else exactly."""
    values = np.atleast_1d(values)
    return Stored(values, key) if values.dtype.kind == "f" else Exact(values, key)


class Unset(Weight):
    """A shape without values, which `synthetic.fill` replaces."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape, object())

    def rows(self, start: int, stop: int) -> Array:
        raise RuntimeError("this weight has no values; synthetic.fill gives it some")


class Computed(Weight):
    """`function` of other weights, loaded whole. `label` tells one function from another in the key."""

    def __init__(self, shape: Shape, label: Hashable, function: Callable[..., Array], *parts: Weight) -> None:
        super().__init__(shape, (label, shape, *(part.key for part in parts)))
        self._function = function
        self._parts = parts

    def rows(self, start: int, stop: int) -> Array:
        whole = self._function(*(part.load() for part in self._parts))
        return np.asarray(whole, np.float32).reshape(self.shape)[start:stop]


class Stacked(Weight):
    """The rows of several weights, one after another."""

    def __init__(self, parts: Sequence[Weight]) -> None:
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        super().__init__(shape, ("stacked", *(part.key for part in parts)))
        self._parts = parts

    def rows(self, start: int, stop: int) -> Array:
        pieces = []
        for part in self._parts:
            if start < part.shape[0] and stop > 0:
                pieces.append(part.rows(max(start, 0), min(stop, part.shape[0])))
            start, stop = start - part.shape[0], stop - part.shape[0]
        return np.concatenate(pieces)


class ScaledRows(Weight):
    """Row i of `weight` times `factors[i]`."""

    def __init__(self, weight: Weight, factors: Weight) -> None:
        super().__init__(weight.shape, ("scaled", weight.key, factors.key))
        self._weight = weight
        self._factors = factors

    def rows(self, start: int, stop: int) -> Array:
        factors = self._factors.rows(start, stop).reshape(-1, *[1] * (len(self.shape) - 1))
        return self._weight.rows(start, stop) * factors


class Quantized(ScaledRows):
    """Row i is `steps[i]` times whole numbers in -128..127, the `codes`."""

    def __init__(self, codes: Weight, steps: Weight) -> None:
        super().__init__(codes, steps)
        self.codes = codes
        self.steps = steps

    @classmethod
    def of(cls, weight: Weight, steps: Weight | None = None) -> Quantized:
        """`weight`, rounded. Without `steps`, each row's largest magnitude gets the code 127."""
        steps = steps or _RowSteps(weight)
        return cls(_Codes(weight, steps), steps)

    def scaled(self, factors: Weight) -> Weight:
        return Quantized(self.codes, self.steps.scaled(factors))


class _RowSteps(Weight):
    def __init__(self, weight: Weight) -> None:
        super().__init__(weight.shape[:1], ("steps", weight.key))
        self._weight = weight

    @functools.cached_property
    def _steps(self) -> Array:
        largest = [np.abs(slab).reshape(len(slab), -1).max(1) for _, slab in self._weight.slabs()]
        return np.asarray(np.concatenate(largest) / np.float32(127), np.float32)

    def rows(self, start: int, stop: int) -> Array:
        return self._steps[start:stop]


class _Codes(Weight):
    def __init__(self, weight: Weight, steps: Weight) -> None:
        super().__init__(weight.shape, ("codes", weight.key, steps.key))
        self._weight = weight
        self._steps = steps

    def rows(self, start: int, stop: int) -> Array:
        steps = self._steps.rows(start, stop).reshape(-1, *[1] * (len(self.shape) - 1))
        with np.errstate(over="ignore", invalid="ignore"):
            codes: Array = np.divide(self._weight.rows(start, stop), np.where(steps == 0, np.inf, steps))
        return np.clip(np.rint(codes, out=codes), -127, 127, out=codes)
