"""Finds the nodes that rescale the integer sums of a dynamically quantised model.

They stay on the CPU, where the sums are made: a sum is far above fp16's range, and its factors far below.
"""

from netlap_engine import ops
from netlap_engine.graph import Graph, Node


def rescaling_nodes(graph: Graph) -> set[str]:
    nodes = {node.name: node for node in graph.nodes}
    sums, scaled, factors = _integer_sums(graph), set[str](), set[str]()
    for node in graph.nodes:
        is_float = graph.dtype(node.name) == "float32"
        if is_float and _scales(node) and any(name in sums or name in scaled for name in node.inputs):
            scaled.add(node.name)
            factors.update(name for name in node.inputs if name in nodes and _scales(nodes[name]))
        elif (node.op.is_elementwise or node.op.is_view) and not sums.isdisjoint(node.inputs):
            sums.add(node.name)
    return scaled | factors | {name for name in sums if graph.dtype(name) == "float32"}


def _scales(node: Node) -> bool:
    if isinstance(node.op, ops.Binary | ops.Activation):
        return node.op.kind in ("mul", "div", "affine")
    return isinstance(node.op, ops.Affine)


def _integer_sums(graph: Graph) -> set[str]:
    """Where the second matrix of codes is computed too, they are multiplied as floats, and then cast."""
    of_codes = {name for name, tensor in graph.tensors.items() if tensor.dtype in ("int8", "uint8")}
    products, sums = set[str](), set[str]()
    for node in graph.nodes:
        op, first = node.op, node.inputs[0] if node.inputs else None
        if isinstance(op, ops.IntegerProduct) or (op == ops.Cast("int32") and first in products):
            sums.add(node.name)
        elif first in of_codes and isinstance(op, ops.MatMul):
            products.add(node.name)
        elif first in of_codes and (op.is_view or op in (ops.Cast("float32"), ops.Binary("sub"))):
            of_codes.add(node.name)
    return sums
