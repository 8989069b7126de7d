"""Arithmetic between tensors, and with per-channel constants."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlap_engine.graph import INTEGER_TYPES, Op
from netlap_engine.ops.checks import (
    broadcast,
    common_type,
    number_type,
    require,
    require_axis,
    require_weights,
)
from netlap_engine.weights import Array, Shape, Values, Weight


def _divide(a: Values, b: Values) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Values, b: Values) -> Any:
    if a.dtype.kind != "i":
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.maximum(b, 0)), np.where(np.abs(a) == 1, np.power(a, b & 1), 0))


# Integers wrap around, are divided towards zero, and give 0 for a divisor of 0.
_ARITHMETIC: dict[str, Callable[[Values, Values], Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "max": np.maximum,
    "min": np.minimum,
    "pow": _power,
    "mod": np.mod,  # with the divisor's sign
    "fmod": np.fmod,  # with the dividend's
}
_LOGIC = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_SHIFTS = {"shl": np.left_shift, "shr": np.right_shift}  # a count outside the type's bits shifts all out
COMPARISONS = {
    kind: getattr(np, kind) for kind in ("equal", "less", "less_equal", "greater", "greater_equal")
}
BINARY_FUNCTIONS = {**_ARITHMETIC, **_LOGIC, **_SHIFTS, **COMPARISONS, "atan2": np.arctan2}


@dataclass(frozen=True)
class Constant(Op):
    """The weight "value", whose values in order fill `shape`."""

    shape: Shape
    dtype: str = "float32"  # any other needs an `Exact` weight

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(math.prod(weights["value"]) == math.prod(self.shape), "the value does not fill the shape")
        return self.shape

    def result_type(self, inputs: Sequence[str]) -> str:
        return self.dtype

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return weights["value"].load().reshape(self.shape)


@dataclass(frozen=True)
class Binary(Op):
    """Two tensors of one type, broadcast as NumPy does. `kind` is a key of BINARY_FUNCTIONS."""

    kind: str

    is_elementwise = keeps_axes = takes_activation = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in BINARY_FUNCTIONS and len(inputs) == 2, f"unknown operation {self.kind!r}")
        return broadcast(inputs, self.kind if self.kind in _ARITHMETIC else "combine")

    def result_type(self, inputs: Sequence[str]) -> str:
        dtype = common_type(inputs)
        if self.kind in COMPARISONS:
            return "bool"
        if self.kind in _ARITHMETIC:
            return number_type(inputs)
        if self.kind in _LOGIC or self.kind in _SHIFTS:
            fits = dtype in INTEGER_TYPES or (dtype == "bool" and self.kind in _LOGIC)
            require(fits, f"{self.kind!r} works on bits, not on {dtype}")
            return dtype
        return super().result_type(inputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        with np.errstate(all="ignore"):
            return np.asarray(BINARY_FUNCTIONS[self.kind](*inputs))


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
