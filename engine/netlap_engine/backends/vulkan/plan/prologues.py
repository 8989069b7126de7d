"""Products that normalise or reorder their operand's rows."""

from dataclasses import replace

import numpy as np

from netlap_engine.backends.vulkan.plan import copies
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.layout import Value, View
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
        node = _with_norm_folded(node, op.norm.centred)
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

    def __init__(self, weight: Weight, scale: Weight, centred: bool) -> None:
        super().__init__(weight.shape, ("columns", weight.key, scale.key, centred))
        self._weight, self._scale, self._centred = weight, scale, centred

    def rows(self, start: int, stop: int) -> Array:
        rows = self._weight.rows(start, stop) * self._scale.load()
        if self._centred:
            rows -= rows.mean(1, keepdims=True)
        return rows


def _with_norm_folded(node: Node, centred: bool) -> Node:
    weight, bias, shift = node.weights["weight"], node.weights.get("bias"), node.weights.get("norm_bias")
    if shift:
        parts = weight, shift, *filter(None, [bias])
        bias = Computed(weight.shape[:1], "shifted", lambda matrix, x, added=0: matrix @ x + added, *parts)
    weights = {"weight": _ScaledColumns(weight, node.weights["norm_scale"], centred)}
    return replace(node, weights={**weights, **({"bias": bias} if bias else {})})
