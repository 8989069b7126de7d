"""Changing a tensor's type, and choosing between two tensors."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import broadcast, common_type, require
from netlap_engine.weights import Shape, Values, Weight


@dataclass(frozen=True)
class Cast(Op):
    """A float is cut towards zero and saturates, and NaN gives 0. An integer wraps. All but 0 is true."""

    dtype: str

    is_elementwise = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return inputs[0]

    def result_type(self, inputs: Sequence[str]) -> str:
        return self.dtype

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        x = np.asarray(inputs[0])
        if x.dtype.kind != "f" or np.dtype(self.dtype).kind not in "iu":
            return x.astype(self.dtype)
        limits, x = np.iinfo(self.dtype), x.astype(np.float64)
        above = x >= float(limits.max)  # which float64 may round up
        inside = np.where(above | np.isnan(x), 0, np.maximum(x, limits.min)).astype(self.dtype)
        return np.where(above, np.array(limits.max, self.dtype), inside)


@dataclass(frozen=True)
class Where(Op):
    """Of (condition, yes, no), which broadcast together."""

    is_elementwise = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return broadcast(inputs, "choose among")

    def result_type(self, inputs: Sequence[str]) -> str:
        require(inputs[0] == "bool", f"its condition must be bool, not {inputs[0]}")
        return common_type(inputs[1:])

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        condition, yes, no = inputs
        return np.where(condition, yes, no)
