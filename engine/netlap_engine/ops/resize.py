"""Resampling an image to any size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from netlap_engine.graph import Op
from netlap_engine.ops.checks import image, require
from netlap_engine.weights import Array, Shape, Weight

_SLACK = 1e-9  # so that a position that is exact on paper rounds as on paper
_ROUNDING = {
    "floor": lambda position: np.floor(position + _SLACK),
    "ceil": lambda position: np.ceil(position - _SLACK),
    "round_down": lambda position: np.ceil(position - 0.5 - _SLACK),
    "round_up": lambda position: np.floor(position + 0.5 + _SLACK),
}


@dataclass(frozen=True)
class Resize(Op):
    """Along each axis, output pixel i reads the input at `i * step + origin`, clamped to the image.

    `mode` is "linear", or how that position picks one pixel: "floor", "ceil", or the nearest with halves
    going "round_down" or "round_up". Pairs are (vertical, horizontal).
    """

    size: tuple[int, int]
    mode: str
    step: tuple[float, float]
    origin: tuple[float, float] = (0.0, 0.0)

    on_images = True

    def taps(self, axis: int, extent: int) -> tuple[NDArray[np.int32], NDArray[np.int32], Array]:
        """For each output position on axis 0 or 1: two input positions, and the second's share."""
        position = np.clip(np.arange(self.size[axis]) * self.step[axis] + self.origin[axis], 0, extent - 1)
        if self.mode != "linear":
            position = _ROUNDING[self.mode](position)
        low = np.floor(position)
        return low.astype(np.int32), np.ceil(position).astype(np.int32), (position - low).astype(np.float32)

    @property
    def keeps_grid(self) -> bool:
        return self.mode != "linear"

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        image(inputs[0])
        require(self.mode == "linear" or self.mode in _ROUNDING, f"unknown resize mode {self.mode!r}")
        require(all(map(math.isfinite, (*self.step, *self.origin))), "the scale is not a finite number")
        return (*inputs[0][:-2], *self.size)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 8 * math.prod(output) if self.mode == "linear" else 0

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        result = inputs[0]
        for axis in (1, 0):
            lines = np.moveaxis(result, axis - 2, -1)
            low, high, share = self.taps(axis, lines.shape[-1])
            near = lines[..., low]
            lines = near + share * (lines[..., high] - near) if self.mode == "linear" else near
            result = np.moveaxis(lines, -1, axis - 2)
        return result
