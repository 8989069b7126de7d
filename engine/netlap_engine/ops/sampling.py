"""Reading a tensor between its pixels, at computed positions."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Shape, Values, Weight

TAPS = {"nearest": 1, "linear": 2, "cubic": 4}  # along each axis


def cubic(distance: Values, a: float = -0.75) -> Values:
    """Keys's kernel: the share of a pixel at this distance."""
    d = np.abs(distance)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


@dataclass(frozen=True)
class GridSample(Op):
    """Of (N, C, *size) values and an (N, *result size, len(size)) grid, as in PyTorch and ONNX.

    A position lists its last axis first, with -1 and 1 at the edges: those pixels' centres if
    `align_corners`. `padding` is "zeros", "border" or "reflection". A position that is not finite reads 0.
    """

    mode: str = "linear"
    padding: str = "zeros"
    align_corners: bool = False

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        data, grid = inputs
        require(self.mode in TAPS, f"unknown mode {self.mode!r}")
        require(self.padding in ("zeros", "border", "reflection"), f"unknown padding {self.padding!r}")
        require(
            3 <= len(data) == len(grid) <= 6 and (grid[0], grid[-1]) == (data[0], len(data) - 2),
            f"a grid of shape {format_shape(grid)} does not fit data of shape {format_shape(data)}",
        )
        return (*data[:2], *grid[1:-1])

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return 2 * math.prod(output) * math.prod([TAPS[self.mode]] * inputs[1][-1])

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        data: Values = inputs[0]
        grid: Values = inputs[1]
        pixels, images = np.moveaxis(data, 1, -1), np.arange(len(grid)).reshape(-1, *[1] * (grid.ndim - 2))
        axes = [self._taps(grid[..., -1 - axis], size) for axis, size in enumerate(data.shape[2:])]
        result = np.zeros((*grid.shape[:-1], pixels.shape[-1]))
        for taps in itertools.product(*axes):
            places, shares = zip(*taps, strict=True)
            share = np.prod(shares, 0)[..., None]
            result += np.where(share == 0, 0, pixels[(images, *places)]) * share
        return np.moveaxis(result, -1, 1).astype(np.float32)

    def _taps(self, grid: Array, size: int) -> list[tuple[Values, Values]]:
        """Along one axis, each tap's pixels and their shares."""
        with np.errstate(all="ignore"):
            x = (grid + 1) / 2 * (size - 1) if self.align_corners else ((grid + 1) * size - 1) / 2
        finite = np.isfinite(x)
        x = np.where(finite, x, 0)
        if self.mode != "cubic":  # which pads each tap instead
            x = self._padded(x, size)
        if self.mode == "nearest":
            taps = [(np.rint(x), np.ones_like(x))]
        elif self.mode == "linear":
            taps = [(np.floor(x), 1 - (x - np.floor(x))), (np.floor(x) + 1, x - np.floor(x))]
        else:
            low = np.floor(x)
            taps = [(self._padded(low + step, size), cubic(x - low - step)) for step in (-1, 0, 1, 2)]
        return [
            (np.clip(place, 0, size - 1).astype(np.intp), share * (finite & (place >= 0) & (place < size)))
            for place, share in taps
        ]

    def _padded(self, x: Values, size: int) -> Values:
        if self.padding == "reflection":
            low, span = (0, max(size - 1, 1)) if self.align_corners else (-0.5, size)
            x = low + span - np.abs(np.abs(x - low) % (2 * span) - span)
        return x if self.padding == "zeros" else np.clip(x, 0, size - 1)
