"""Operators that move values without changing them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.checks import broadcast, common_type, image, require, require_axis
from netlap_engine.weights import Shape, Values, Weight


class Movement(Op):
    """It takes any element type, and keeps it."""

    def result_type(self, inputs: Sequence[str]) -> str:
        return common_type(inputs)


@dataclass(frozen=True)
class Identity(Movement):
    is_view = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return inputs[0]

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return inputs[0]


@dataclass(frozen=True)
class Reshape(Movement):
    shape: Shape

    is_view = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(
            math.prod(self.shape) == math.prod(inputs[0]),
            f"cannot reshape {format_shape(inputs[0])} to {format_shape(self.shape)}",
        )
        return self.shape

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return inputs[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(Movement):
    """Axis i of the result is axis `order[i]` of the input."""

    order: tuple[int, ...]

    is_view = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(
            sorted(self.order) == list(range(len(inputs[0]))),
            f"{self.order} is not an order of the axes of {format_shape(inputs[0])}",
        )
        return tuple(inputs[0][axis] for axis in self.order)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return inputs[0].transpose(self.order)


@dataclass(frozen=True)
class Slice(Movement):
    """For every axis, the positions to keep. Steps may be negative."""

    ranges: tuple[range, ...]

    is_view = keeps_axes = True

    @classmethod
    def along(cls, shape: Shape, axis: int, kept: range) -> "Slice":
        return cls(tuple(kept if index == axis else range(size) for index, size in enumerate(shape)))

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(
            len(self.ranges) == len(inputs[0])
            and all(
                len(kept) > 0 and 0 <= kept[0] < size and 0 <= kept[-1] < size
                for kept, size in zip(self.ranges, inputs[0], strict=True)
            ),
            f"the slice is empty or reaches outside its {format_shape(inputs[0])} input",
        )
        return tuple(map(len, self.ranges))

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        cuts = (slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step) for kept in self.ranges)
        return inputs[0][tuple(cuts)]


@dataclass(frozen=True)
class Broadcast(Movement):
    """Repeats the axes of size 1, as NumPy does."""

    shape: Shape

    is_view = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(
            broadcast([inputs[0], self.shape], "broadcast") == self.shape,
            f"cannot broadcast {format_shape(inputs[0])} to {format_shape(self.shape)}",
        )
        return self.shape

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return np.broadcast_to(inputs[0], self.shape)


@dataclass(frozen=True)
class Concat(Movement):
    axis: int

    keeps_axes = keeps_grid = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        for shape in inputs:
            require_axis(self.axis, shape)
        others = {(shape[: self.axis], shape[self.axis + 1 :]) for shape in inputs}
        require(len(others) == 1, f"cannot join {' and '.join(map(format_shape, inputs))}")
        before, after = others.pop()
        return (*before, sum(shape[self.axis] for shape in inputs), *after)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return np.concatenate(inputs, self.axis)


@dataclass(frozen=True)
class Pad(Movement):
    """For every axis, how many positions of `value` to add before and after."""

    pads: tuple[tuple[int, int], ...]
    value: float = 0.0  # for a tensor of integers, one that its type holds

    keeps_axes = True

    @property
    def keeps_grid(self) -> bool:
        return self.value == 0

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(
            len(self.pads) == len(inputs[0]) and all(min(pair) >= 0 for pair in self.pads),
            f"cannot pad {format_shape(inputs[0])} by {self.pads}",
        )
        return tuple(size + sum(pair) for size, pair in zip(inputs[0], self.pads, strict=True))

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return np.pad(inputs[0], self.pads, constant_values=np.array(self.value, inputs[0].dtype))


@dataclass(frozen=True)
class Upsample(Movement):
    """Repeats each pixel of an image (vertical, horizontal) times."""

    factors: tuple[int, int]

    keeps_axes = keeps_grid = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        _, height, width = image(inputs[0])
        return (*inputs[0][:-2], height * self.factors[0], width * self.factors[1])

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return inputs[0].repeat(self.factors[0], -2).repeat(self.factors[1], -1)
