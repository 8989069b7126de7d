"""Embeddings, and whatever else is picked along one axis."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan import copies
from netlap_engine.backends.vulkan.plan.access import as_lookup
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Indices
from netlap_engine.backends.vulkan.plan.layout import Block, Region, Term, View
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.backends.vulkan.plan.truth import HELD_EXACTLY
from netlap_engine.graph import Graph, Node


def _picks_floats(graph: Graph, node: Node) -> bool:
    return graph.dtype(node.name) in HELD_EXACTLY


@lowers(ops.Gather, when=_picks_floats)
def gather(planner: Planner, node: Node, op: ops.Gather) -> View:
    """No shader computes integers, so the indices always come from the host."""
    builder, data, name = planner.builder, planner.operand(node), node.inputs[1]
    shape, size = planner.graph.shape(name), data.shape[op.axis]
    if node.inputs[0] not in planner.constants and not data.views:  # only then is it sure to have a stride
        copies.stored(builder, data, len(data.shape) - 1)
    (term,) = data.read()
    along = np.moveaxis(term.addresses, op.axis, 0)
    stride = int(along[min(size - 1, 1)].flat[0] - along.flat[0])

    result = planner.result(node.name, planner.free_axis(node.name))
    firsts = term.addresses.take(np.zeros(shape, np.intp), op.axis)
    own = np.arange(math.prod(shape), dtype=np.int32).reshape(*shape, *[1] * (len(data.shape) - op.axis - 1))
    tables = (
        Term(term.source, np.broadcast_to(each, result.shape)).as_matrix(result.axis)
        for each in (firsts, own)
    )
    accesses, bindings = copies.bind_operands(
        builder, [(term.source.block, as_lookup(each)) for each in tables]
    )

    block = Block(Region.INPUT, 4 * own.size)
    known = planner.constants.get(name)
    planner.indices.append(Indices(name, block, size, (*node.sources, node.name)[0], known))
    values = {"SIZE": size, "STRIDE": stride, **accesses}
    builder.emit_into(result, "gather", planner.step(node), values, [*bindings, Binding(block)])
    return result
