"""Dispatches for convolutions, dense layers and matrix products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan import constants, copies, depthwise, packing, tiling, winograd
from netlap_engine.backends.vulkan.plan.builder import Spread
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Value, View
from netlap_engine.backends.vulkan.plan.packing import Grouping
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.backends.vulkan.plan.tiles import Piece, emit_tiles
from netlap_engine.graph import Node
from netlap_engine.passes.pooling import PooledConv
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Quantized

_POINTWISE = ops.Window((1, 1))
_LONGEST_DEPTHWISE_WINDOW = 121  # taps; that shader unrolls them all
_RUNS = (1, 2, 3, 4, 7)  # pixels for one invocation


@lowers(ops.Conv)
def convolution(planner: Planner, node: Node, op: ops.Conv) -> View:
    return Products(planner, node, -3).convolve(op, planner.operand(node))


@lowers(PooledConv)
def pooled_convolution(planner: Planner, node: Node, op: PooledConv) -> View:
    return Products(planner, node, -3).convolve_and_pool(op, planner.operand(node))


@lowers(ops.Dense)
def dense(planner: Planner, node: Node, op: ops.Dense) -> View:
    axis = op.filter_axis(op.shape) if op.outputs > 1 else planner.free_axis(node.name)
    return Products(planner, node, axis).dense(planner.operand(node))


@lowers(ops.Linear)
def linear(planner: Planner, node: Node, op: ops.Linear) -> View:
    return Products(planner, node, -1).linear(planner.operand(node))


class Products:
    """The ways to compute a node that has weights, a bias and an epilogue."""

    def __init__(self, planner: Planner, node: Node, axis: int) -> None:
        self._builder = builder = planner.builder
        self._node = node
        self._result = result = planner.result(node.name, axis)
        added = node.epilogue.residual
        self._residual = None if added is None else copies.stored(builder, planner.values[added], result.axis)
        self._step = planner.step(node)
        weight = node.weights["weight"]
        self._weight = weight.codes if builder.storage.grid and isinstance(weight, Quantized) else weight

    def convolve(self, op: ops.Conv, operand: Value) -> View:
        builder = self._builder
        source = copies.stored(builder, operand, len(operand.shape) - 3)
        window, (channels, height, width) = op.window, source.shape[-3:]
        geometry = constants.of_window(window, height, width)
        if op.groups == 1 and window.kernel == (height, width) and not any(window.pads):
            self._times_vector(source)
        elif op.groups == 1:
            if not self._by_winograd(source, window, pools=False):
                self._tiled(source, window.taps, geometry)
        elif op.groups == channels == op.filters and window.taps <= _LONGEST_DEPTHWISE_WINDOW:
            self._depthwise(source, window, geometry)
        elif run := tiling.grouped_tile(op.filters // op.groups, builder.limits, builder.precision):
            self._tiled(source, window.taps, geometry, op.groups, run)
        else:
            self._grouped(source, op, geometry)
        return self._result

    def convolve_and_pool(self, op: ops.Conv, operand: Value) -> View:
        source = copies.stored(self._builder, operand, len(operand.shape) - 3)
        geometry = constants.of_window(op.window, *source.shape[-2:])
        if not self._by_winograd(source, op.window, pools=True):
            self._tiled(source, op.window.taps, {**geometry, "CORNERS": 4})
        return self._result

    def dense(self, operand: Value) -> View:
        builder = self._builder
        source = next(iter(operand.views.values()), None)
        if source is None or round_up(source.lanes, builder.vector) > 1.25 * source.lanes:
            flat = operand.moved(np.ravel)
            source = copies.stored(builder, flat, 0)
            operand.sources = flat.take_sources()
        self._times_vector(source)
        return self._result

    def linear(self, operand: Value) -> View:
        source = copies.stored(self._builder, operand, len(operand.shape) - 1)
        if source.rows == 1:
            self._times_vector(source)
        else:
            self._tiled(source, 1, constants.of_window(_POINTWISE, 1, 1))
        return self._result

    def linear_with(self, source: View, values: Constants, order: Binding | None) -> View:
        """With what shaders/product.glsl can do to the source's rows."""
        self._tiled(source, 1, {**constants.of_window(_POINTWISE, 1, 1), **values}, order=order)
        return self._result

    def _times_vector(self, source: View) -> None:
        builder = self._builder
        grouping = Grouping(source.lanes, self._result.lanes, 1, self._result.lanes, builder.vector)
        depth = source.rows * grouping.span
        values = {"SOURCE_ROWS": source.rows, "SOURCE_VECTORS": grouping.span}
        for _, piece in self._pieces(source, grouping, source.rows, math.prod(source.shape[: source.axis])):
            (team, invocations), others = builder.team_up(builder.quads(piece.result), depth)
            self._emit("dense", piece, {**values, **team}, invocations, others)

    def _depthwise(self, source: View, window: ops.Window, geometry: Constants) -> None:
        builder, result = self._builder, self._result
        block = packing.pack_columns(self._weight, builder.vector)
        piece = self._piece(
            source, Binding(block, pitch=ceil_div(result.lanes, builder.vector)), range(result.lanes)
        )
        (chosen, invocations), others = depthwise.spreads(builder, window, result)
        if chosen["TILE_HEIGHT"]:
            piece = replace(piece, step=replace(piece.step, kernel="conv_depthwise_shared"))
        self._emit("conv_depthwise", piece, {**geometry, **chosen}, invocations, others)

    def _by_winograd(self, source: View, window: ops.Window, pools: bool) -> bool:
        """False if the plain way is faster."""
        builder, result = self._builder, self._result
        if not (method := winograd.choose(builder, window, source, result.lanes)):
            return False
        products = method.multiply(builder, window, source, self._weight, self._step)
        piece = self._piece(products, builder.binding(products), range(result.lanes))
        step = replace(piece.step, flops=0, bytes=products.block.nbytes + result.block.nbytes)
        values = {**method.constants, "RESULT_WIDTH": result.shape[-1], "POOLS": pools}
        invocations = method.patches * method.tile // 2 * builder.quads(result)
        self._emit("winograd_output", replace(piece, step=step), values, invocations, [({}, invocations)])
        return True

    def _grouped(self, source: View, op: ops.Conv, geometry: Constants) -> None:
        builder = self._builder
        grouping = Grouping(source.lanes, op.filters, op.groups, 4, builder.vector)
        run = tiling.longest_run(self._result.rows * builder.quads(self._result), builder.limits)
        for first, piece in self._pieces(source, grouping, op.window.taps):
            rows, quads = piece.result.rows, round_up(builder.quads(piece.result), 2)
            others = [({"RUN": count}, ceil_div(rows, count) * quads) for count in _RUNS]
            values = {**geometry, **grouping.constants(first), "RUN": run}
            self._emit("conv_grouped", piece, values, ceil_div(rows, run) * quads, others)

    def _tiled(
        self,
        source: View,
        taps: int,
        geometry: Constants,
        groups: int = 1,
        run: int | None = None,
        order: Binding | None = None,
    ) -> None:
        filters, pixels = self._result.lanes, self._result.rows * int(geometry.get("CORNERS", 1))
        values = {**geometry, "ROWS": self._result.rows}
        grouping = Grouping(source.lanes, filters, groups, run or filters, self._builder.vector)
        for first, piece in self._pieces(source, grouping, taps):
            problem = tiling.Problem(
                pixels, piece.result.lanes, taps * grouping.span, 1, run, "NORM" in geometry
            )
            emit_tiles(self._builder, problem, piece, {**values, **grouping.constants(first)}, order)

    def _pieces(
        self, source: View, grouping: Grouping, taps: int, taps_before: int = 1
    ) -> Iterator[tuple[int, Piece]]:
        """Each with its first filter."""
        filters, pitch = grouping.filters, taps * grouping.span
        fitting = self._builder.limits.binding_bytes // (pitch * VECTOR_BYTES)
        tensors = filter(None, (source, self._result, self._residual))
        unit = max(grouping.run * (grouping.groups > 1), *(view.storage.vector for view in tensors))
        count = filters if filters <= fitting else max(fitting // unit, 1) * unit
        for first in range(0, filters, count):
            kept = range(first, min(first + count, filters))
            block = packing.pack_filters(self._weight, kept, grouping, taps, taps_before)
            yield first, self._piece(source, Binding(block, pitch=pitch), kept)

    def _piece(self, source: View, weights: Binding, kept: range) -> Piece:
        builder, epilogue, filters = self._builder, self._node.epilogue, self._result.lanes
        bias = residual = weights  # a binding that goes unused must still be valid
        weight, shift, grid = (
            self._node.weights["weight"],
            self._node.weights.get("bias"),
            builder.storage.grid,
        )
        if grid and isinstance(weight, Quantized):
            bias = Binding(
                packing.pack_rescaling(weight, shift, grid), kept.start // 4, round_up(filters, 16) // 4
            )
        elif shift:
            bias = Binding(packing.pack_per_lane(shift, filters), kept.start // 4)
        if self._residual:
            residual = builder.binding(self._residual.lane_slice(kept.start, len(kept)))
        values = {
            "HAS_BIAS": shift is not None,
            **(constants.of_residual(self._residual.storage) if self._residual else {}),
            **constants.of_activations(epilogue.activation, epilogue.final),
        }
        result, whole = self._result.lane_slice(kept.start, len(kept)), self._step
        flops, moved = (total * len(kept) // filters for total in (whole.flops, whole.bytes))
        step = replace(whole, shape=result.shape, flops=flops, bytes=moved)
        return Piece(result, step, values, (builder.binding(source), weights, bias, residual))

    def _emit(
        self, shader: str, piece: Piece, values: Constants, invocations: int, others: Sequence[Spread]
    ) -> None:
        values = {**piece.constants, **values}
        self._builder.emit_into(piece.result, shader, piece.step, values, piece.reads, invocations, others)


@lowers(ops.MatMul)
def multiply_matrices(planner: Planner, node: Node, op: ops.MatMul) -> View:
    """The right operand takes the place of the weights, so it is stored transposed."""
    builder, step, result = planner.builder, planner.step(node), planner.result(node.name, -1)
    left, right = planner.operand(node), planner.operand(node, 1)
    *batch, rows, columns = result.shape

    def stored(operand: Value, axis_from_end: int) -> tuple[Binding, bool]:
        """And whether each product has its own matrix."""
        count, whole = math.prod(operand.shape[:-2]), (*batch, *operand.shape[-2:])
        if count not in (1, math.prod(batch)):
            operand = operand.moved(lambda addresses: np.broadcast_to(addresses, whole))
        view = copies.stored(builder, operand, len(operand.shape) - axis_from_end)
        return builder.binding(view), count > 1

    (source, many_sources), (weights, many_weights) = stored(left, 1), stored(right, 2)
    span = ceil_div(left.shape[-1], builder.vector)
    values = {
        "SPAN": span,
        "SOURCE_BATCH_ROWS": rows * many_sources,
        "WEIGHT_BATCH_VECTORS": columns * weights.pitch * many_weights,
    }
    piece = Piece(result, step, {}, (source, weights, weights, weights))
    emit_tiles(builder, tiling.Problem(rows, columns, span, math.prod(batch)), piece, values)
    return result
