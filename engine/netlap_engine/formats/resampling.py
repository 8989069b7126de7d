"""Resampling along any one axis with any filter, as gathers and a weighted sum."""

import math
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Budget, Known
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.sampling import cubic


@dataclass(frozen=True)
class Line:
    """New position i lies at `i * step + origin` among the old ones."""

    size: int
    mode: str  # "cubic", or one of Resize's
    step: float = 1.0
    origin: float = 0.0
    reach: float = 1.0  # the filter is this many times as wide, against aliasing
    cubic_a: float = -0.75
    drops_outside: bool = False  # taps beyond the ends count for nothing, instead of repeating the end
    outside: float | None = None  # the value at positions beyond the ends

    @property
    def positions(self) -> Known:
        return np.arange(self.size) * self.step + self.origin


def resample(graph: GraphBuilder, x: str, axis: int, line: Line) -> str:
    shape = graph.shape(x)
    after = (1,) * (len(shape) - axis - 1)
    places, shares = _taps(line, shape[axis])
    x = graph.add(ops.Gather(axis), x, lowering.constant(graph, places, "int32"))
    if shares is not None:
        x = lowering.combine(graph, "mul", x, lowering.constant(graph, shares.reshape(*shares.shape, *after)))
        x = graph.add(ops.Reduce("sum", (axis + 1,)), x)
    x = lowering.reshape(graph, x, (*shape[:axis], line.size, *shape[axis + 1 :]))
    beyond = (line.positions < -1e-6) | (line.positions > shape[axis] - 1 + 1e-6)
    if line.outside is None or not beyond.any():
        return x
    condition = lowering.constant(graph, beyond.reshape(-1, *after), "bool")
    return graph.add(ops.Where(), condition, lowering.constant(graph, line.outside, graph.dtype(x)), x)


def _taps(line: Line, extent: int) -> tuple[Known, Known | None]:
    """For each new position, the old ones that it reads, and their shares if there are several."""
    if line.mode not in ("linear", "cubic"):
        nearest = ops.Resize((line.size, 1), line.mode, (line.step, 1.0), (line.origin, 0.0))
        return nearest.taps(0, extent)[0], None
    half = math.ceil((2 if line.mode == "cubic" else 1) * line.reach)
    Budget().spend((line.size, 2 * half))
    places = np.floor(line.positions)[:, None] + np.arange(1 - half, half + 1)
    distances = (places - line.positions[:, None]) / line.reach
    shares = cubic(distances, line.cubic_a) if line.mode == "cubic" else np.maximum(1 - np.abs(distances), 0)
    if line.drops_outside:
        shares = shares * ((places >= 0) & (places < extent))
    totals = shares.sum(1, keepdims=True)
    return places.clip(0, extent - 1), shares / np.where(totals, totals, 1)
