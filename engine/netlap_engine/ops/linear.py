"""Convolution and fully connected layers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import image, require, require_groups, require_weights
from netlap_engine.ops.window import Window
from netlap_engine.weights import Array, Shape, Weight


@dataclass(frozen=True)
class Conv(Op):
    """Weights: "weight" (filters, channels / groups, kernel height, kernel width), optional "bias"."""

    filters: int
    window: Window
    groups: int = 1

    is_product = has_filters = takes_activation = on_images = True

    def filter_axis(self, output: Shape) -> int:
        return len(output) - 3

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        channels, height, width = image(inputs[0])
        size = self.window.output_size(height, width)
        require_groups(self.groups, channels, self.filters)
        filter_shape = (channels // self.groups, *self.window.kernel)
        require_weights(weights, weight=(self.filters, *filter_shape), bias=(self.filters,))
        return (*inputs[0][:-3], self.filters, *size)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output) * self.window.taps * inputs[0][-3] // self.groups

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        planes = inputs[0].reshape(inputs[0].shape[-3:])
        rows, columns = self.window.output_size(*image(planes.shape)[1:])
        patches = np.stack(list(self.window.slide(planes, 0.0)), axis=1)
        filters = weights["weight"].load().reshape(self.groups, self.filters // self.groups, -1)
        result = (filters @ patches.reshape(self.groups, -1, rows * columns)).reshape(self.filters, -1)
        if "bias" in weights:
            result += weights["bias"].load()[:, None]
        return result.reshape(*inputs[0].shape[:-3], self.filters, rows, columns)


@dataclass(frozen=True)
class Dense(Op):
    """The whole input, flattened, times "weight" (outputs, inputs), plus an optional "bias".

    `shape` is the result's; all its axes but one have size 1.
    """

    shape: Shape

    is_product = has_filters = takes_activation = on_rows = True

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    def filter_axis(self, output: Shape) -> int:
        return output.index(self.outputs)

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.outputs in self.shape, f"the result must be a vector, not {self.shape}")
        require_weights(weights, weight=(self.outputs, math.prod(inputs[0])), bias=(self.outputs,))
        return self.shape

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * self.outputs * math.prod(inputs[0])

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        flat = inputs[0].ravel()
        result: Array = np.concatenate([rows @ flat for _, rows in weights["weight"].slabs()])
        if "bias" in weights:
            result += weights["bias"].load()
        return result.reshape(self.shape)
