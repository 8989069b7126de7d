"""Arithmetic between tensors, and with per-channel constants."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.errors import ModelError
from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.checks import require, require_axis, require_weights
from netlap_engine.weights import Array, Shape, Weight

BINARY_FUNCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}


@dataclass(frozen=True)
class Constant(Op):
    """The weight "value", whose values in order fill `shape`."""

    shape: Shape

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(math.prod(weights["value"]) == math.prod(self.shape), "the value does not fill the shape")
        return self.shape

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        return weights["value"].load().reshape(self.shape)


@dataclass(frozen=True)
class Binary(Op):
    """Two tensors, broadcast as NumPy does."""

    kind: str

    is_elementwise = keeps_axes = takes_activation = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in BINARY_FUNCTIONS and len(inputs) == 2, f"unknown operation {self.kind!r}")
        try:
            return np.broadcast_shapes(*inputs)
        except ValueError:
            shapes = " and ".join(map(format_shape, inputs))
            raise ModelError(f"cannot {self.kind} tensors of shapes {shapes}") from None

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(BINARY_FUNCTIONS[self.kind](*inputs), np.float32)


@dataclass(frozen=True)
class Affine(Op):
    """x * "scale" + optional "bias", which have one value for each position along `axis`."""

    axis: int = 0

    is_elementwise = keeps_axes = takes_activation = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(self.axis, inputs[0])
        channels = (inputs[0][self.axis],)
        require_weights(weights, scale=channels, bias=channels)
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result = np.moveaxis(inputs[0], self.axis, -1) * weights["scale"].load()
        if "bias" in weights:
            result += weights["bias"].load()
        return np.moveaxis(result, -1, self.axis)


@dataclass(frozen=True)
class BatchNorm(Op):
    """Along `axis`: "scale" * (x - "mean") / (sqrt("variance" + epsilon) + root_epsilon) + optional "bias".

    Back ends never see it: it is folded into its producer or becomes an Affine.
    """

    epsilon: float
    root_epsilon: float = 0.0
    axis: int = 0

    is_elementwise = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(self.axis, inputs[0])
        channels = (inputs[0][self.axis],)
        require_weights(weights, scale=channels, mean=channels, variance=channels, bias=channels)
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output)

    def factor(self, scale: Array, variance: Array) -> Array:
        return np.asarray(scale / (np.sqrt(variance + self.epsilon) + self.root_epsilon), np.float32)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result = np.moveaxis(inputs[0], self.axis, -1) - weights["mean"].load()
        result *= self.factor(weights["scale"].load(), weights["variance"].load())
        if "bias" in weights:
            result += weights["bias"].load()
        return np.moveaxis(result, -1, self.axis)
