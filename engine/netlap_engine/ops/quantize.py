"""Eight-bit tensors. Their values stay real numbers in the graph: those on a grid of at most 256 points."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Shape, Weight

_SCALES = 1e-30, 1e30  # a scale and its inverse are both normal float32 numbers


@dataclass(frozen=True)
class Grid:
    """A value x has the code clamp(round(x * scale) + zero, low, high), which means (code - zero) / scale.

    Codes are signed: for uint8 ones, subtract 128 from `zero`, `low` and `high`. The defaults are ncnn's.
    """

    scale: float
    zero: int = 0
    low: int = -127
    high: int = 127
    halves_away: bool = True  # from zero; otherwise to the even neighbour, as in ONNX

    def steps(self, values: Array) -> Array:
        """code - zero of each value."""
        with np.errstate(over="ignore"):
            scaled = np.multiply(values, self.scale, dtype=np.float64).astype(np.float32)
        if self.halves_away:  # the largest float32 below a half, so that the sum's rounding carries nothing
            rounded = np.trunc(scaled + np.copysign(np.nextafter(np.float32(0.5), np.float32(0)), scaled))
        else:
            rounded = np.rint(scaled)
        return np.asarray(np.clip(rounded, self.low - self.zero, self.high - self.zero), np.float32)


@dataclass(frozen=True)
class UnsetGrid(Grid):
    """Stands in for a grid that no file gives, until `calibration.with_synthetic_scales` replaces it."""

    scale: float = 16.0


@dataclass(frozen=True)
class Quantize(Op):
    """Moves every value to the nearest point of the grid."""

    grid: Grid

    is_elementwise = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        grid = self.grid
        require(_SCALES[0] <= grid.scale <= _SCALES[1], f"cannot quantise with the scale {grid.scale:g}")
        require(
            -128 <= grid.low <= grid.zero <= grid.high <= 127,
            f"the zero point {grid.zero} and the range {grid.low}..{grid.high} do not fit eight bits",
        )
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        return self.grid.steps(inputs[0]) * np.float32(1 / self.grid.scale)
