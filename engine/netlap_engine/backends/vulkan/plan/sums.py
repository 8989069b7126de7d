"""Finds the nodes that rescale the integer sums of a dynamically quantised model.

They stay on the CPU, where the sums are made: a sum is far above fp16's range, and its factor far below.
"""

from netlap_engine import ops
from netlap_engine.graph import Graph, Node


def rescaling_nodes(graph: Graph) -> set[str]:
    nodes = {node.name: node for node in graph.nodes}
    sums, found = set[str](), set[str]()
    for node in graph.nodes:
        is_float = graph.dtype(node.name) == "float32"
        if _makes_sums(graph, node):
            sums.add(node.name)
        elif sums.isdisjoint(node.inputs) or not (node.op.is_elementwise or node.op.is_view):
            continue
        elif is_float and _scales(node):
            found |= {node.name, *(x for x in node.inputs if x in nodes and _scales(nodes[x]))}
        else:
            sums.add(node.name)
    return found | {name for name in sums if graph.dtype(name) == "float32"}


def _scales(node: Node) -> bool:
    return isinstance(node.op, ops.Binary | ops.Activation) and node.op.kind in ("mul", "div", "affine")


def _makes_sums(graph: Graph, node: Node) -> bool:
    """Two computed matrices of codes are multiplied as floats, and then cast."""
    return isinstance(node.op, ops.IntegerProduct) or (
        node.op == ops.Cast("int32") and graph.dtype(node.inputs[0]) == "float32"
    )
