"""Dispatches for convolutions, dense layers and matrix products."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan import constants, copies, packing, tiling
from netlap_engine.backends.vulkan.plan.builder import Builder, Spread
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants, Variant
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Block, Region, Value, View
from netlap_engine.backends.vulkan.plan.packing import Grouping
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.graph import Node
from netlap_engine.passes.pooling import PooledConv
from netlap_engine.rounding import ceil_div, round_up

_POINTWISE = ops.Window((1, 1))
_LONGEST_DEPTHWISE_WINDOW = 121  # taps; that shader unrolls them all
_RUNS = (1, 2, 3, 4, 7)  # pixels for one invocation


@dataclass(frozen=True)
class _Piece:
    """The filters of one dispatch: all of them, unless their weights are too large to bind at once."""

    result: View
    step: Step
    constants: Constants
    reads: Sequence[Binding]  # source, weights, bias, residual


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

    def convolve(self, op: ops.Conv, operand: Value) -> View:
        builder = self._builder
        source = copies.stored(builder, operand, len(operand.shape) - 3)
        window, (channels, height, width) = op.window, source.shape[-3:]
        geometry = constants.of_window(window, height, width)
        if op.groups == 1 and window.kernel == (height, width) and not any(window.pads):
            self._times_vector(source)
        elif op.groups == 1:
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
        block = packing.pack_columns(self._node.weights["weight"], builder.vector)
        weights = Binding(block, pitch=ceil_div(result.lanes, builder.vector))
        quads = result.rows * builder.quads(result)
        runs = [count for count in _RUNS if result.shape[-1] % count == 0] if window.dilation[1] == 1 else [1]
        run = max(count for count in runs if count <= tiling.longest_run(quads, builder.limits))
        others = [({"RUN": count}, quads // count) for count in runs]
        piece = self._piece(source, weights, range(result.lanes))
        self._emit("conv_depthwise", piece, {**geometry, "RUN": run}, quads // run, others)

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
        self, source: View, taps: int, geometry: Constants, groups: int = 1, run: int | None = None
    ) -> None:
        filters, pixels = self._result.lanes, self._result.rows * int(geometry.get("CORNERS", 1))
        values = {**geometry, "ROWS": self._result.rows}
        grouping = Grouping(source.lanes, filters, groups, run or filters, self._builder.vector)
        for first, piece in self._pieces(source, grouping, taps):
            problem = tiling.Problem(pixels, piece.result.lanes, taps * grouping.span, 1, run)
            _emit_tiles(self._builder, problem, piece, {**values, **grouping.constants(first)})

    def _pieces(
        self, source: View, grouping: Grouping, taps: int, taps_before: int = 1
    ) -> Iterator[tuple[int, _Piece]]:
        """Each with its first filter."""
        filters, pitch = grouping.filters, taps * grouping.span
        fitting = self._builder.limits.binding_bytes // (pitch * VECTOR_BYTES)
        unit = self._builder.vector if grouping.groups == 1 else max(grouping.run, self._builder.vector)
        count = filters if filters <= fitting else max(fitting // unit, 1) * unit
        for first in range(0, filters, count):
            kept = range(first, min(first + count, filters))
            block = packing.pack_filters(self._node.weights["weight"], kept, grouping, taps, taps_before)
            yield first, self._piece(source, Binding(block, pitch=pitch), kept)

    def _piece(self, source: View, weights: Binding, kept: range) -> _Piece:
        builder, epilogue, filters = self._builder, self._node.epilogue, self._result.lanes
        bias = residual = weights  # a binding that goes unused must still be valid
        if has_bias := "bias" in self._node.weights:
            bias = Binding(packing.pack_per_lane(self._node.weights["bias"], filters), kept.start // 4)
        if self._residual:
            residual = builder.binding(self._residual.lane_slice(kept.start, len(kept)))
        values = {
            "HAS_BIAS": has_bias,
            "HAS_RESIDUAL": self._residual is not None,
            **constants.of_activations(epilogue.activation, epilogue.final),
        }
        result, whole = self._result.lane_slice(kept.start, len(kept)), self._step
        flops, moved = (total * len(kept) // filters for total in (whole.flops, whole.bytes))
        step = replace(whole, shape=result.shape, flops=flops, bytes=moved)
        return _Piece(result, step, values, (builder.binding(source), weights, bias, residual))

    def _emit(
        self, shader: str, piece: _Piece, values: Constants, invocations: int, others: Sequence[Spread]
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
        "WEIGHT_BATCH_ROWS": columns * many_weights,
    }
    piece = _Piece(result, step, {}, (source, weights, weights, weights))
    _emit_tiles(builder, tiling.Problem(rows, columns, span, math.prod(batch)), piece, values)
    return result


def _emit_tiles(builder: Builder, problem: tiling.Problem, piece: _Piece, values: Constants) -> None:
    result = builder.binding(piece.result, written=True)

    def variant(tiles: tiling.Tiling) -> Variant:
        def scratch() -> tuple[Binding, ...]:
            if tiles.split == 1:
                return (result, result) if tiles.matrix else ()
            quads = problem.batch * problem.rows * builder.quads(piece.result)
            partials = Block(Region.ARENA, 16 * tiles.split * quads)
            arrivals = builder.table(np.zeros(tiles.tiles(problem), np.uint32))
            return Binding(partials, written=True), Binding(arrivals, written=True)

        groups = tiles.tiles(problem) * tiles.split
        return Variant(tiles.name, tiles.constants(problem, builder.limits), groups, scratch)

    chosen = tiling.choose(problem, builder.limits, builder.precision)
    planned = variant(chosen)
    builder.emit(
        chosen.shader,
        replace(piece.step, kernel=planned.name),
        {"ROWS": problem.rows, "LANES": problem.filters, **piece.constants, **values, **planned.constants},
        [result, *piece.reads, *planned.scratch()],
        planned.groups,
        variants=lambda: map(variant, tiling.runners_up(problem, builder.limits, builder.precision)),
    )
