"""Fusion of activations and residual additions into the node that makes their operand."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.passes.merge import merge_pairs

TAKES_RESIDUAL = (ops.Conv, ops.Dense, ops.Linear)
TAKES_ACTIVATION = (*TAKES_RESIDUAL, ops.Binary, ops.Affine)


def fuse_epilogues(graph: Graph) -> Graph:
    rounded_addends = _rounded_addends(graph)

    def fuse(producer: Node, node: Node) -> Node | None:
        epilogue = producer.epilogue
        if epilogue.final is not None:
            return None
        if node.name in rounded_addends:
            return replace(producer, epilogue=replace(epilogue, activation=node.op))
        if isinstance(node.op, ops.Activation) and isinstance(producer.op, TAKES_ACTIVATION):
            if epilogue.activation is None and epilogue.residual is None:
                return replace(producer, epilogue=replace(epilogue, activation=node.op))
            return replace(producer, epilogue=replace(epilogue, final=node.op))
        if node.op == ops.Binary("add") and isinstance(producer.op, TAKES_RESIDUAL):
            (other,) = (name for name in node.inputs if name != producer.name)
            if epilogue.residual is None and graph.shape(other) == graph.shape(producer.name):
                return replace(producer, epilogue=replace(epilogue, residual=other))
        return None

    return merge_pairs(graph, fuse)


def _rounded_addends(graph: Graph) -> set[str]:
    """Quantize nodes between a product and the addition that it would otherwise take in, as ONNX has them.

    They become the product's activation, which rounds in registers.
    """
    nodes, readers = {node.name: node for node in graph.nodes}, graph.readers()
    position = {name: index for index, name in enumerate(nodes)}

    def is_private(name: str, kinds: type[Op] | tuple[type[Op], ...]) -> bool:
        is_one = name in nodes and isinstance(nodes[name].op, kinds)
        return is_one and len(readers[name]) == 1 and name not in graph.outputs

    found = set()
    for node in graph.nodes:
        if node.op == ops.Binary("add") and len(set(map(graph.shape, node.inputs))) == 1:
            rounded = [name for name in node.inputs if is_private(name, ops.Quantize)]
            rounded = [name for name in rounded if is_private(nodes[name].inputs[0], TAKES_RESIDUAL)]
            if rounded and not any(is_private(name, TAKES_RESIDUAL) for name in node.inputs):
                found.add(max(rounded, key=position.__getitem__))
    return found
