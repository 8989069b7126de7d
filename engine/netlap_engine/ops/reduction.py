"""Pooling, reductions and softmax."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.arithmetic import Binary
from netlap_engine.ops.checks import image, number_type, require, require_axis
from netlap_engine.ops.window import Window
from netlap_engine.weights import Array, Shape, Values, Weight

LOWEST = float(np.finfo(np.float32).min)


def exact(values: Values) -> Values:
    """For long sums and products."""
    return values.astype(np.float64) if values.dtype.kind == "f" else values


@dataclass(frozen=True)
class Pool(Op):
    """The "max" or "mean" under a window. Padding never wins a max; a max of nothing is LOWEST."""

    kind: str
    window: Window
    count_padding: bool = False  # whether a mean divides by the whole window

    on_images = True

    @property
    def keeps_grid(self) -> bool:
        """A max does, unless a window can lie wholly in the padding."""
        (top, left, bottom, right), (height, width) = self.window.pads, self.window.kernel
        reaches_image = (
            self.window.dilation == (1, 1) and max(top, bottom) < height and max(left, right) < width
        )
        return self.kind == "max" and reaches_image

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in ("max", "mean"), f"unknown pooling {self.kind!r}")
        _, height, width = image(inputs[0])
        return (*inputs[0][:-2], *self.window.output_size(height, width))

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output) * self.window.taps

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        planes = inputs[0].reshape(inputs[0].shape[-3:])
        if self.kind == "max":
            result = functools.reduce(np.maximum, self.window.slide(planes, LOWEST))
        else:
            ones = np.ones_like(planes[:1])
            counts = functools.reduce(np.add, self.window.slide(ones, float(self.count_padding)))
            sums = functools.reduce(np.add, self.window.slide(planes, 0.0))
            result = np.asarray(sums / np.maximum(counts, 1), np.float32)
        return result.reshape(*inputs[0].shape[:-2], *result.shape[1:])


@dataclass(frozen=True)
class Reduce(Op):
    """The "sum", "prod", "mean", "max" or "min" over `axes`, which stay with size 1.

    Integers wrap around, and their mean is that sum divided towards zero.
    """

    kind: str
    axes: tuple[int, ...]

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in ("sum", "prod", "mean", "max", "min"), f"unknown reduction {self.kind!r}")
        require(len(set(self.axes)) == len(self.axes), f"the axes {self.axes} repeat")
        for axis in self.axes:
            require_axis(axis, inputs[0])
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(inputs[0]))

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(inputs[0])

    def result_type(self, inputs: Sequence[str]) -> str:
        return number_type(inputs)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        x = inputs[0]
        if self.kind == "mean" and x.dtype.kind != "f":
            sums = x.sum(self.axes, x.dtype, keepdims=True)
            return Binary("div").reference([sums, np.array(x.size // sums.size).astype(x.dtype)], {})
        with np.errstate(all="ignore"):
            return np.asarray(getattr(np, self.kind)(exact(x), axis=self.axes, keepdims=True)).astype(x.dtype)


@dataclass(frozen=True)
class Softmax(Op):
    axis: int

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(self.axis, inputs[0])
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 4 * math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(self.axis, keepdims=True))
        return np.asarray(powers / powers.sum(self.axis, keepdims=True), np.float32)
