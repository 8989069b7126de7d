"""When a 3x3 convolution runs by Winograd's method, and how; shaders/winograd.glsl explains."""

from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan import constants, costs, packing, tiling
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, View
from netlap_engine.backends.vulkan.plan.tiles import Piece, emit_tiles
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Array, Weight

# [position][tap]
_FILTER = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}
_TILES = {
    "fp32": (2, 4),
    "fp16": (2,),
    "int8": (),
}  # the larger transform would lose too many of a half's digits
_DISPATCH_NS = 5000  # with its barrier and its wait for memory
_BYTES_PER_NS = 12  # for each core, on Hopper


class _Transformed(Weight):
    def __init__(self, weight: Weight, tile: int) -> None:
        super().__init__((*weight.shape[:2], tile + 2, tile + 2), ("winograd", weight.key, tile))
        self._weight, self._transform = weight, np.kron(_FILTER[tile], _FILTER[tile]).astype(np.float32)

    def rows(self, start: int, stop: int) -> Array:
        return (self._weight.rows(start, stop).reshape(-1, 9) @ self._transform.T).reshape(
            -1, *self.shape[1:]
        )


@dataclass(frozen=True)
class Method:
    tile: int
    down: int  # patches
    across: int
    span: int  # vectors of channels
    filters: int

    @property
    def patches(self) -> int:
        return self.down * self.across

    @property
    def positions(self) -> int:
        return (self.tile + 2) ** 2

    @property
    def constants(self) -> Constants:
        return {"TILE": self.tile, "PATCHES": self.patches, "PATCHES_ACROSS": self.across}

    @property
    def problem(self) -> tiling.Problem:
        return tiling.Problem(self.patches, self.filters, self.span, self.positions)

    @property
    def added_bytes(self) -> int:
        return (self.positions - 9) * self.filters * self.span * VECTOR_BYTES

    def sizes(self, vector: int) -> list[int]:
        """In bytes: of the weights, the transformed input and the products."""
        rows = (
            (self.filters, self.span),
            (self.patches, self.span),
            (self.patches, ceil_div(self.filters, vector)),
        )
        return [self.positions * count * length * VECTOR_BYTES for count, length in rows]

    def multiply(
        self, builder: Builder, window: ops.Window, source: View, weight: Weight, step: Step
    ) -> View:
        """The products, which `winograd_output` turns into the result."""
        builder.progress.winograd_bytes += self.added_bytes
        transformed, products = (
            builder.new_view((self.positions * self.patches, lanes), 1)
            for lanes in (source.lanes, self.filters)
        )
        invocations = self.patches * (self.tile + 2) // 2 * builder.quads(transformed)
        values = {**constants.of_window(window, *source.shape[-2:]), **self.constants}
        moving = replace(step, flops=0, bytes=source.block.nbytes + transformed.block.nbytes)
        builder.emit_into(
            transformed,
            "winograd_input",
            moving,
            values,
            [builder.binding(source)],
            invocations,
            [({}, invocations)],
        )
        grouping = packing.Grouping(source.lanes, self.filters, 1, self.filters, builder.vector)
        block = packing.pack_filters(
            _Transformed(weight, self.tile), range(self.filters), grouping, self.positions
        )
        weights = Binding(block, pitch=self.positions * self.span)
        piece = Piece(
            products,
            replace(step, bytes=sum(self.sizes(builder.vector))),
            {},
            (builder.binding(transformed), *[weights] * 3),
        )
        emit_tiles(
            builder,
            self.problem,
            piece,
            {"SPAN": self.span, "SOURCE_BATCH_ROWS": self.patches, "WEIGHT_BATCH_VECTORS": self.span},
        )
        return products


def choose(builder: Builder, window: ops.Window, source: View, filters: int) -> Method | None:
    limits, precision = builder.limits, builder.precision
    if (window.kernel, window.stride, window.dilation) != ((3, 3), (1, 1), (1, 1)) or tiling.uses_matrices(
        limits, precision
    ):
        return None
    (height, width), span = window.output_size(*source.shape[-2:]), ceil_div(source.lanes, builder.vector)

    def nanoseconds(method: Method | None) -> float:
        problem = method.problem if method else tiling.Problem(height * width, filters, 9 * span)
        _, products = costs.choose(problem, limits, precision)
        if method is None:
            return products
        weights, *tensors = (size / (_BYTES_PER_NS * limits.cores) for size in method.sizes(builder.vector))
        return max(products, weights) + 1.5 * sum(tensors) + 2 * _DISPATCH_NS

    room = (limits.winograd_mib << 20) - builder.progress.winograd_bytes
    methods = (
        Method(tile, ceil_div(height, tile), ceil_div(width, tile), span, filters)
        for tile in _TILES[precision]
    )
    fitting = (
        each
        for each in methods
        if each.added_bytes <= room and max(each.sizes(builder.vector)) <= limits.binding_bytes
    )
    return min([None, *fitting], key=nanoseconds)
