"""Dispatches for the operators that combine many values without weights: pooling, softmax and the like."""

import math
from collections.abc import Mapping

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.registry import all_float
from netlap_engine.backends.vulkan.plan import constants, copies, packing
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Value, View, power_of_two_within
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.graph import Graph, Node
from netlap_engine.weights import Weight


def _views(planner: Planner, node: Node, axis: int) -> tuple[View, View]:
    """The operand and the result, both with `axis` along the lanes."""
    result = planner.result(node.name, axis)
    return copies.stored(planner.builder, planner.operand(node), result.axis), result


@lowers(ops.Pool)
def pool(planner: Planner, node: Node, op: ops.Pool) -> View:
    builder, step, window = planner.builder, planner.step(node), op.window
    source, result = _views(planner, node, -3)
    if window.kernel == source.shape[-2:] and not any(window.pads):
        return _reduce_rows(builder, op.kind, source, result, step)
    values = {
        **constants.of_window(window, *source.shape[-2:]),
        "LARGEST": op.kind == "max",
        "COUNT_PADDING": op.count_padding,
    }
    quads = result.rows * builder.quads(result)
    builder.emit_into(result, "pool", step, values, [builder.binding(source)], quads, [({}, quads)])
    return result


@lowers(ops.Resize, when=lambda graph, node: not node.op.keeps_grid)
def resize(planner: Planner, node: Node, op: ops.Resize) -> View:
    builder, step = planner.builder, planner.step(node)
    source, result = _views(planner, node, -3)
    height, width = source.shape[-2:]
    taps = [
        np.stack([low, high, share.view(np.int32)], axis=1)
        for low, high, share in (op.taps(1, width), op.taps(0, height))
    ]
    reads = [builder.binding(source), Binding(builder.table(np.concatenate(taps)))]
    builder.emit_into(result, "resize", step, {"WIDTH": width, "RESULT_WIDTH": op.size[1]}, reads)
    return result


@lowers(ops.Softmax)
def softmax(planner: Planner, node: Node, op: ops.Softmax) -> View:
    return _along_lanes(planner.builder, "softmax", *_views(planner, node, op.axis), planner.step(node))


@lowers(ops.LayerNorm)
def layer_norm(planner: Planner, node: Node, op: ops.LayerNorm) -> View:
    source, result = _views(planner, node, -1)
    return normalise(planner.builder, op, node.weights, source, result, planner.step(node))


def normalise(
    builder: Builder, op: ops.LayerNorm, weights: Mapping[str, Weight], source: View, result: View, step: Step
) -> View:
    factors = tuple(
        Binding(packing.pack_per_lane(weights.get(role), result.lanes)) for role in ("scale", "bias")
    )
    return _along_lanes(
        builder, "layer_norm" if op.centred else "rms_norm", source, result, step, factors, op.epsilon
    )


def _has_reduction(graph: Graph, node: Node) -> bool:
    known = isinstance(node.op, ops.Reduce) and node.op.kind in constants.LANE_OPERATIONS
    return known and all_float(graph, node)


@lowers(ops.Reduce, when=_has_reduction)
def reduce(planner: Planner, node: Node, op: ops.Reduce) -> Value:
    """As a matrix of (kept, reduced) values, which is reduced along whichever way it is stored."""
    builder, operand, step = planner.builder, planner.operand(node), planner.step(node)
    kept = [axis for axis in range(len(operand.shape)) if axis not in op.axes]
    count = math.prod(step.shape)
    matrix = operand.moved(lambda addresses: addresses.transpose(*kept, *sorted(op.axes)).reshape(count, -1))
    lies_by_rows = copies.in_place(matrix, 0)
    if not lies_by_rows and (count < builder.vector or copies.in_place(matrix, 1)):
        source = copies.stored(builder, matrix, 1)
        result = _along_lanes(
            builder, op.kind, source, builder.new_view((count, 1), 1, planner.held[node.name]), step
        )
    else:
        source = copies.stored(builder, matrix, 0)
        result = _reduce_rows(
            builder, op.kind, source, builder.new_view((count,), 0, planner.held[node.name]), step
        )
    operand.sources = matrix.take_sources()
    return Value.of(result, step.name, step.type).moved(lambda addresses: addresses.reshape(step.shape))


def _reduce_rows(builder: Builder, kind: str, source: View, result: View, step: Step) -> View:
    # An early layer has many rows and few lanes, so only large teams keep the GPU busy.
    most_threads = min(builder.limits.invocations, builder.limits.shared_bytes // VECTOR_BYTES)
    threads = max(power_of_two_within(min(source.rows // 2, most_threads)), builder.threads)
    team = min(power_of_two_within(source.rows // 2), threads // 2)
    values = {
        "THREADS": threads,
        "TEAM": team,
        "TEAM_STRIDE": threads // team,
        "COUNT": source.rows,
        "LARGEST": kind == "max",
        "FACTOR": 1 / source.rows if kind == "mean" else 1.0,
    }
    quads = builder.quads(result)
    others = [
        ({"TEAM": size, "THREADS": count, "TEAM_STRIDE": count // size}, size * quads)
        for size in builder.teams(source.rows)
        for count in sorted({max(size, builder.threads), max(size, threads)})
    ]
    builder.emit_into(result, "reduce_rows", step, values, [builder.binding(source)], team * quads, others)
    return result


def _along_lanes(
    builder: Builder,
    operation: str,
    source: View,
    result: View,
    step: Step,
    factors: tuple[Binding, ...] = (),
    epsilon: float = 0.0,
) -> View:
    (team, invocations), others = builder.team_up(result.rows, builder.quads(source))
    values = {
        "OPERATION": constants.LANE_OPERATIONS.index(operation),
        **team,
        "COUNT": source.lanes,
        "EPSILON": epsilon,
    }
    binding = builder.binding(source)
    reads = [binding, *(factors or (binding, binding))]
    builder.emit_into(result, "along_lanes", step, values, reads, invocations, others)
    return result
