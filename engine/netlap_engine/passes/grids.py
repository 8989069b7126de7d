"""Carries the grids of Quantize nodes through the operators that keep them.

Nothing here changes a result: it only finds the tensors for which eight bits are enough.
"""

from collections.abc import Mapping
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Tensor, unused_name
from netlap_engine.passes.prune import remove_identities
from netlap_engine.weights import Quantized


def known_grids(graph: Graph) -> dict[str, ops.Grid]:
    """The tensors whose values lie on a grid. A product of one and `Quantized` weights is an integer one."""
    grids: dict[str, ops.Grid] = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize):
            grids[node.name] = node.op.grid
        elif node.op.keeps_grid and (grid := _only({grids.get(name) for name in node.inputs})):
            grids[node.name] = grid
    return grids


def storage_grids(graph: Graph) -> dict[str, ops.Grid]:
    """The known grids, and the tensors that may be quantised early since every reader rounds them alike.

    Their producers then requantise as they store, and the Quantize nodes have nothing left to do.
    """
    known, readers, outputs = known_grids(graph), graph.readers(), set(graph.outputs)
    early: dict[str, ops.Grid] = {}

    def wanted_by(reader: Node) -> ops.Grid | None:
        if isinstance(reader.op, ops.Quantize):
            return reader.op.grid
        return early.get(reader.name) if reader.op.keeps_grid else None

    for node in reversed(graph.nodes):
        if node.name not in outputs and (grid := _only(set(map(wanted_by, readers[node.name])))):
            early[node.name] = grid
    grids = early | known
    for node in graph.nodes:  # a view of floats stays one: quantising it here would be a copy all the same
        is_view = node.op.is_view and grids.get(node.inputs[0]) != grids.get(node.name)
        if is_view or isinstance(node.op, ops.Constant):
            grids.pop(node.name, None)
    return grids


def without_idle_quantizers(graph: Graph, grids: Mapping[str, ops.Grid]) -> Graph:
    """For a back end that stores tensors on their `grids`."""

    def is_idle(node: Node) -> bool:
        return isinstance(node.op, ops.Quantize) and grids.get(node.inputs[0]) == node.op.grid

    nodes = (replace(node, op=ops.Identity()) if is_idle(node) else node for node in graph.nodes)
    return remove_identities(graph.with_nodes(nodes))


def with_integer_products(graph: Graph, grids: Mapping[str, ops.Grid]) -> Graph:
    """For a graph that has lost Quantize nodes, as a part of another has. `grids` were known before.

    A product whose operand lay on a grid gets a Quantize of its own, unless that grid is still known.
    """
    known, tensors, nodes = known_grids(graph), dict[str, Tensor](), []
    for node in graph.nodes:
        operand = node.inputs[0] if isinstance(node.weights.get("weight"), Quantized) else None
        if operand is not None and operand in grids and operand not in known:
            name = unused_name(f"{node.name}#input", graph.tensors)
            tensors[name] = graph.tensors[operand]
            nodes.append(Node(name, ops.Quantize(grids[operand]), (operand,), sources=node.sources[:1]))
            node = replace(node, inputs=(name,))
        nodes.append(node)
    return replace(graph, nodes=tuple(nodes), tensors={**graph.tensors, **tensors}) if tensors else graph


def share_quantizers(graph: Graph) -> Graph:
    """Quantise a tensor once for all the layers that want it on one grid."""
    first: dict[tuple[str, ops.Quantize], str] = {}
    nodes = []
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize):
            name = first.setdefault((node.inputs[0], node.op), node.name)
            node = node if name == node.name else replace(node, op=ops.Identity(), inputs=(name,))
        nodes.append(node)
    return remove_identities(graph.with_nodes(nodes))


def _only(grids: set[ops.Grid | None]) -> ops.Grid | None:
    return grids.pop() if len(grids) == 1 else None
