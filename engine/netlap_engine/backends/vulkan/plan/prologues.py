"""Products that normalise or reorder their operand's rows."""

from dataclasses import replace

import numpy as np

from netlap_engine.backends.vulkan.plan import copies
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.layout import Value, View
from netlap_engine.backends.vulkan.plan.packing import LARGEST_HALF
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.backends.vulkan.plan.products import Products
from netlap_engine.backends.vulkan.plan.reductions import normalise
from netlap_engine.graph import Node
from netlap_engine.passes.prologues import NORM_ROLES, PreparedLinear
from netlap_engine.weights import Array, Computed, Weight

_LAYER_NORM, _RMS_NORM = 1, 2  # in shaders/product.glsl


@lowers(PreparedLinear)
def prepared_linear(planner: Planner, node: Node, op: PreparedLinear) -> View:
    builder, operand = planner.builder, planner.operand(node)
    source = copies.stored(builder, operand, len(operand.shape) - 1)
    order = None if op.order is None else Binding(builder.table(np.array(op.order, np.uint32)))
    values: dict[str, int | float] = {"PICKS": order is not None}
    if op.norm and source.lanes % builder.vector == 0 and source.rows > 1:
        values |= {"NORM": _LAYER_NORM if op.norm.centred else _RMS_NORM, "EPSILON": op.norm.epsilon}
        node = _with_norm_folded(node, op.norm.centred, builder.precision == "fp16")
    elif op.norm:
        weights = {own: node.weights[role] for role, own in NORM_ROLES.items() if role in node.weights}
        step = replace(
            planner.step(node), type="LayerNorm", shape=source.shape, flops=0, bytes=2 * source.block.nbytes
        )
        source = normalise(
            builder, op.norm, weights, source, builder.new_view(source.shape, source.axis), step
        )
    products = Products(planner, node, -1)
    return (
        products.linear(Value.of(source)) if source.rows == 1 else products.linear_with(source, values, order)
    )


class _ScaledColumns(Weight):
    """If `centred`, each row then loses its mean: that does to a product what centring its operand would."""

    def __init__(self, weight: Weight, scale: Weight, centred: bool, halves: bool) -> None:
        super().__init__(weight.shape, ("columns", weight.key, scale.key, centred, halves))
        self._weight, self._scale, self._centred, self._halves = weight, scale, centred, halves

    def rows(self, start: int, stop: int) -> Array:
        rows = self._weight.rows(start, stop) * self._scale.load()
        if self._centred:
            rows -= rows.mean(1, keepdims=True)
        return _as_halves_that_cancel(rows) if self._centred and self._halves else rows


def _as_halves_that_cancel(rows: Array) -> Array:
    """What rounding leaves of a row's sum would let an operand's mean through, times up to 1/sqrt(epsilon).

    That sum is a whole number of the smallest value's steps, so this value can take it, or nearly all of it.
    """
    if not np.abs(rows).max() <= LARGEST_HALF:  # packing warns of it
        return rows
    rounded, every = rows.astype(np.float16).astype(np.float32), np.arange(len(rows))
    for _ in range(3):
        smallest = every, np.abs(rounded).argmin(1)
        rounded[smallest] = (rounded[smallest] - rounded.sum(1, dtype=np.float64)).astype(np.float16)
    return rounded


def _with_norm_folded(node: Node, centred: bool, halves: bool) -> Node:
    weight, bias, shift = node.weights["weight"], node.weights.get("bias"), node.weights.get("norm_bias")
    if shift:
        parts = weight, shift, *filter(None, [bias])
        bias = Computed(weight.shape[:1], "shifted", lambda matrix, x, added=0: matrix @ x + added, *parts)
    weights = {"weight": _ScaledColumns(weight, node.weights["norm_scale"], centred, halves)}
    return replace(node, weights={**weights, **({"bias": bias} if bias else {})})
