"""Operators that go along one axis in order: running sums, and the places of the largest values."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import number_type, require, require_axis
from netlap_engine.ops.reduction import exact
from netlap_engine.weights import Shape, Values, Weight


@dataclass(frozen=True)
class CumSum(Op):
    axis: int
    exclusive: bool = False  # a sum leaves out the value at its own place
    reverse: bool = False

    keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(self.axis, inputs[0])
        return inputs[0]

    def result_type(self, inputs: Sequence[str]) -> str:
        return number_type(inputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        step = -1 if self.reverse else 1
        lines = exact(np.moveaxis(inputs[0], self.axis, 0))[::step]
        if self.exclusive:
            lines = np.concatenate([np.zeros_like(lines[:1]), lines[:-1]])
        with np.errstate(all="ignore"):
            return np.moveaxis(lines.cumsum(0)[::step], 0, self.axis).astype(inputs[0].dtype)


@dataclass(frozen=True)
class Ranking(Op):
    """It gives int64 places along `axis`."""

    axis: int

    @property
    @abstractmethod
    def places(self) -> int: ...

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(self.axis, inputs[0])
        size = inputs[0][self.axis]
        require(0 <= self.places <= size, f"it cannot choose {self.places} of {size} values")
        return (*inputs[0][: self.axis], self.places, *inputs[0][self.axis + 1 :])

    def result_type(self, inputs: Sequence[str]) -> str:
        number_type(inputs)
        return "int64"

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0])


@dataclass(frozen=True)
class ArgMax(Ranking):
    """The axis stays with size 1. A NaN wins, and of equal values the first, or the `last`."""

    smallest: bool = False
    last: bool = False

    @property
    def places(self) -> int:
        return 1

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        x = np.flip(inputs[0], self.axis) if self.last else inputs[0]
        found = (np.argmin if self.smallest else np.argmax)(x, self.axis, keepdims=True)
        return np.asarray(x.shape[self.axis] - 1 - found if self.last else found, np.int64)


@dataclass(frozen=True)
class TopK(Ranking):
    """Best first, and of equal values the earlier. NaN counts as the largest."""

    k: int
    largest: bool = True

    @property
    def places(self) -> int:
        return self.k

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        lines = np.moveaxis(inputs[0], self.axis, 0)
        if self.largest:
            order = len(lines) - 1 - np.argsort(lines[::-1], 0, kind="stable")[::-1]
        else:
            order = np.argsort(lines, 0, kind="stable")
        return np.moveaxis(order[: self.k], 0, self.axis).astype(np.int64)
