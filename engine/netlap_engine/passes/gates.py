"""Recognises activations that files spell as a product, so that they can be fused."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node

_GATED = {"sigmoid": "swish", "hard_sigmoid": "hard_swish"}


def join_gates(graph: Graph) -> Graph:
    """x * sigmoid(x) becomes swish, and likewise its hard form. The gate stays, for whoever else reads it."""
    nodes = {node.name: node for node in graph.nodes}

    def joined(node: Node) -> Node:
        if node.op != ops.Binary("mul"):
            return node
        for x, other in (node.inputs, node.inputs[::-1]):
            match nodes.get(other):
                case Node(op=ops.Activation() as gate, inputs=(gated,)) if gated == x and gate.kind in _GATED:
                    return replace(node, op=replace(gate, kind=_GATED[gate.kind]), inputs=(x,))
        return node

    return graph.with_nodes(map(joined, graph.nodes))
