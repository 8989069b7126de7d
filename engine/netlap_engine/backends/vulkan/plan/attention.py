"""Dispatches for attention, which reads each head's matrices where they lie."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import attention_tiling, constants, copies
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants, Variant
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Addresses, Value, power_of_two_within
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.graph import Node
from netlap_engine.passes.attention import Attention
from netlap_engine.passes.linear_attention import LinearAttention
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Computed

_MOST_MASKS = 2


def fits(limits: Limits, depth: int, width: int, masks: int) -> bool:
    sizes = attention_tiling.Sizes(1, 1, 1, ceil_div(depth, 8), ceil_div(width, 8))
    return masks <= _MOST_MASKS and bool(attention_tiling.ranked(sizes, replace(limits, matrix=None), "fp16"))


@lowers(Attention)
def attention(planner: Planner, node: Node, op: Attention) -> Value:
    builder, (*batch, queries, width) = planner.builder, planner.graph.shape(node.name)
    keys = planner.operand(node, 1).moved(lambda addresses: addresses.swapaxes(-1, -2))
    planner.operand(node, 1).sources = keys.take_sources()
    length, depth = keys.shape[-2:]
    masks = [_mask(planner, name, length) for name in node.inputs[3:]]
    vectors = (ceil_div(each, builder.vector) for each in (depth, width))
    sizes = attention_tiling.Sizes(math.prod(batch), queries, length, *vectors)
    shader, variants = attention_tiling.variants(sizes, builder.limits, builder.precision)
    operands = [planner.operand(node), keys, planner.operand(node, 2), *masks]
    return _emit(planner, node, shader, operands, {"SCALE": op.scale, "MASKS": len(masks)}, variants, 5)


@lowers(LinearAttention)
def linear_attention(planner: Planner, node: Node, op: LinearAttention) -> Value:
    builder, (*batch, queries, width) = planner.builder, planner.graph.shape(node.name)
    operands, limits, heads = [planner.values[name] for name in node.inputs], builder.limits, math.prod(batch)
    length, depth = operands[1].shape[-2:]
    down, across = (round_up(each, builder.vector) // 4 for each in (depth, width))
    threads = power_of_two_within(min(limits.invocations, 512))
    room = limits.shared_bytes // (VECTOR_BYTES * down * (4 * across + 1))
    slices = max(1, min(threads // (down * across), room, ceil_div(length, 4)))
    tile = max(ceil_div(queries, max(1, limits.cores // heads)), threads // across)
    shared = {"THREADS": threads, "SLICES": slices, "QUERY_TILE": tile}
    values = {"DEPTH": depth, "EPSILON": op.epsilon, **constants.of_activations(op.feature, None)}
    variant = Variant("linear_attention", shared, heads * ceil_div(queries, tile))
    return _emit(planner, node, "linear_attention", operands, values, [variant], 3)


def _mask(planner: Planner, name: str, keys: int) -> Value:
    """With a value for each key. A constant is packed in whole vectors, so that it needs no copy."""
    mask, known, vector = planner.values[name], planner.constants.get(name), planner.builder.vector
    if known and mask.shape[-1:] == (keys,):
        shape = (known.size // keys, round_up(keys, vector))
        padded = Computed(
            shape, "padded", lambda x: np.pad(x.reshape(-1, keys), ((0, 0), (0, -keys % vector))), known
        )
        mask = planner.builder.constant(padded, (*mask.shape[:-1], shape[1])).moved(
            lambda addresses: addresses[..., :keys]
        )
    moved = mask.moved(
        lambda addresses: np.broadcast_to(addresses, np.broadcast_shapes(addresses.shape, (1, keys)))
    )
    mask.sources = moved.take_sources()
    return moved


def _matrices(builder: Builder, value: Value, is_mask: bool) -> tuple[Binding, Addresses]:
    """And where each starts, in vectors. What follows a row must be zeros, unless it is a mask's."""
    (term, *others), vector = value.read(), builder.vector
    addresses = term.addresses
    starts, rows = addresses[..., :1, :1], addresses.shape[-2]
    pitch = int(addresses[..., 1, 0].flat[0] - starts.flat[0]) if rows > 1 else 0
    is_even = not others and min(pitch, starts.min()) >= 0 and not (pitch % vector or (starts % vector).any())
    if is_even and (is_mask or value.shape[-1] % vector == 0):
        regular = np.arange(rows, dtype=np.int32)[:, None] * pitch + np.arange(
            value.shape[-1], dtype=np.int32
        )
        if (addresses - starts == regular).all():
            return Binding(term.source.block, pitch=pitch // vector), starts[..., 0, 0] // vector
    view = copies.stored(builder, value, len(value.shape) - 1)
    return Binding(view.block, pitch=view.pitch // vector * (rows > 1)), view.term().addresses[
        ..., 0, 0
    ] // vector


def _emit(
    planner: Planner,
    node: Node,
    shader: str,
    operands: Sequence[Value],
    values: Constants,
    variants: Sequence[Variant],
    slots: int,
) -> Value:
    """The shader has `slots` for operands, and the first variant is the planner's choice."""
    builder, step = planner.builder, planner.step(node)
    *batch, queries, width = step.shape
    heads, (length, depth) = batch[-1] if batch else 1, operands[1].shape[-2:]
    reads, starts = [], np.zeros((*batch, 5), np.uint32)
    for index, operand in enumerate(operands):
        binding, starts[..., index] = _matrices(builder, operand, is_mask=index > 2)
        reads.append(binding)
    result = builder.new_view((math.prod(batch) // heads, queries, heads, width), 3, planner.held[node.name])
    sizes = {
        "ROWS": queries,
        "LANES": width,
        "KEYS": length,
        "HEADS": heads,
        "DEPTH_VECTORS": ceil_div(depth, builder.vector),
    }
    builder.emit(
        shader,
        replace(step, kernel=variants[0].name),
        {**sizes, **constants.of_result(result.storage), **values, **variants[0].constants},
        [
            builder.binding(result, written=True),
            Binding(builder.table(starts)),
            *reads,
            *reads[:1] * (slots - len(reads)),
        ],
        variants[0].groups,
        variants=lambda: variants[1:],
    )
    return Value.of(result, step.name, step.type).moved(
        lambda addresses: addresses.swapaxes(1, 2).reshape(step.shape)
    )
