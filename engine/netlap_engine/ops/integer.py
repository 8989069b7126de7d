"""Products of eight-bit codes whose zero point is computed at run time, as dynamic quantisation has them."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import common_type, require
from netlap_engine.ops.linear import Conv
from netlap_engine.ops.matrix import Linear
from netlap_engine.ops.window import Window
from netlap_engine.weights import Shape, Values, Weight


class IntegerProduct(Op):
    """Of int8 or uint8 codes and their one zero point: the int32 sums of (code - zero) * "weight".

    The weight holds whole numbers in -128..127. Padding adds nothing.
    """

    is_product = True

    @property
    @abstractmethod
    def in_float(self) -> Op:
        """The same product of real numbers."""

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(math.prod(inputs[1]) == 1 and "bias" not in weights, "it takes one zero point, and no bias")
        return self.in_float.infer(inputs[:1], weights)

    def result_type(self, inputs: Sequence[str]) -> str:
        require(common_type(inputs) in ("int8", "uint8"), f"it multiplies int8 or uint8, not {inputs[0]}")
        return "int32"

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return self.in_float.flops(inputs[:1], output)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        steps = inputs[0].astype(np.float64) - inputs[1].item()  # float64 holds every such sum exactly
        return self.in_float.reference([steps], weights).astype(np.int64).astype(np.int32)


@dataclass(frozen=True)
class IntegerLinear(IntegerProduct):
    outputs: int

    on_rows = True

    @property
    def in_float(self) -> Linear:
        return Linear(self.outputs)


@dataclass(frozen=True)
class IntegerConv(IntegerProduct):
    filters: int
    window: Window
    groups: int = 1

    on_images = True

    @property
    def in_float(self) -> Conv:
        return Conv(self.filters, self.window, self.groups)
