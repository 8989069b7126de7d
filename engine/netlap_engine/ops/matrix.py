"""The operators of transformers: matrix products and layer normalisation."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.checks import number_type, require, require_axis, require_weights
from netlap_engine.weights import Array, Shape, Values, Weight


@dataclass(frozen=True)
class Linear(Op):
    """The last axis times "weight" (outputs, inputs), plus an optional "bias"."""

    outputs: int

    is_product = has_filters = takes_activation = on_rows = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(0, inputs[0])
        require_weights(weights, weight=(self.outputs, inputs[0][-1]), bias=(self.outputs,))
        return (*inputs[0][:-1], self.outputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output) * inputs[0][-1]

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result: Array = inputs[0] @ weights["weight"].load().T
        if "bias" in weights:
            result += weights["bias"].load()
        return result


@dataclass(frozen=True)
class MatMul(Op):
    """(..., M, K) times (..., K, N), both computed at run time; the leading axes broadcast."""

    is_product = on_rows = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        left, right = inputs
        batches = zip(left[-3::-1], right[-3::-1], strict=False)
        require(
            min(len(left), len(right)) >= 2
            and left[-1] == right[-2]
            and all(a == b or 1 in (a, b) for a, b in batches),
            f"cannot multiply matrices of shapes {format_shape(left)} and {format_shape(right)}",
        )
        return (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])

    def result_type(self, inputs: Sequence[str]) -> str:
        return number_type(inputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output) * inputs[0][-1]

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return np.asarray(inputs[0] @ inputs[1])


@dataclass(frozen=True)
class LayerNorm(Op):
    """(x - mean) / sqrt(variance + epsilon) * "scale" + optional "bias", along the last axis."""

    epsilon: float

    on_rows = True
    centred: ClassVar[bool] = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require_axis(0, inputs[0])
        require_weights(weights, scale=inputs[0][-1:], bias=inputs[0][-1:])
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 6 * math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        x = inputs[0].astype(np.float64)
        x -= x.mean(-1, keepdims=True) if self.centred else 0
        result = x / np.sqrt(np.square(x).mean(-1, keepdims=True) + self.epsilon)
        result *= weights["scale"].load()
        if "bias" in weights:
            result += weights["bias"].load()
        return np.asarray(result, np.float32)
