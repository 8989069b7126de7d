"""Dispatches for the operators that combine many values without weights: pooling, softmax and the like."""

import math
from collections.abc import Mapping

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan import constants, copies, packing
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Value, View, power_of_two_within
from netlap_engine.weights import Weight


def pool(builder: Builder, op: ops.Pool, operand: Value, result: View, step: Step) -> View:
    source, window = copies.stored(builder, operand, result.axis), op.window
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


def resize(builder: Builder, op: ops.Resize, operand: Value, result: View, step: Step) -> View:
    source = copies.stored(builder, operand, result.axis)
    height, width = source.shape[-2:]
    taps = [
        np.stack([low, high, share.view(np.int32)], axis=1)
        for low, high, share in (op.taps(1, width), op.taps(0, height))
    ]
    reads = [builder.binding(source), Binding(builder.table(np.concatenate(taps)))]
    builder.emit_into(result, "resize", step, {"WIDTH": width, "RESULT_WIDTH": op.size[1]}, reads)
    return result


def softmax(builder: Builder, operand: Value, result: View, step: Step) -> View:
    return _along_lanes(builder, "softmax", copies.stored(builder, operand, result.axis), result, step)


def layer_norm(
    builder: Builder,
    op: ops.LayerNorm,
    weights: Mapping[str, Weight],
    operand: Value,
    result: View,
    step: Step,
) -> View:
    factors = tuple(
        Binding(packing.pack_per_lane(weights.get(role), result.lanes)) for role in ("scale", "bias")
    )
    source = copies.stored(builder, operand, result.axis)
    return _along_lanes(builder, "layer_norm", source, result, step, factors, op.epsilon)


def reduce(builder: Builder, op: ops.Reduce, operand: Value, step: Step) -> Value:
    """As a matrix of (kept, reduced) values, which is reduced along whichever way it is stored."""
    kept = [axis for axis in range(len(operand.shape)) if axis not in op.axes]
    count = math.prod(step.shape)
    matrix = operand.moved(lambda addresses: addresses.transpose(*kept, *sorted(op.axes)).reshape(count, -1))
    lies_by_rows = copies.in_place(builder, matrix, 0)
    if not lies_by_rows and (count < builder.vector or copies.in_place(builder, matrix, 1)):
        source = copies.stored(builder, matrix, 1)
        result = _along_lanes(builder, op.kind, source, builder.new_view((count, 1), 1), step)
    else:
        source = copies.stored(builder, matrix, 0)
        result = _reduce_rows(builder, op.kind, source, builder.new_view((count,), 0), step)
    operand.sources = matrix.take_sources()
    reduced = Value(step.name, step.type, result.shape, views={result.axis: result})
    return reduced.moved(lambda addresses: addresses.reshape(step.shape))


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
