"""Fusion of activations and residual additions into the node that makes their operand."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.merge import merge_pairs


def fuse_epilogues(graph: Graph) -> Graph:
    rounded_addends = _rounded_addends(graph)

    def fuse(producer: Node, node: Node) -> Node | None:
        epilogue = producer.epilogue
        if epilogue.final is not None:
            return None
        if node.name in rounded_addends:
            return replace(producer, epilogue=replace(epilogue, activation=node.op))
        if isinstance(node.op, ops.Activation) and producer.op.takes_activation:
            if epilogue.activation is None and epilogue.residual is None:
                return replace(producer, epilogue=replace(epilogue, activation=node.op))
            return replace(producer, epilogue=replace(epilogue, final=node.op))
        if node.op == ops.Binary("add") and producer.op.has_filters:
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
    private = {name for name in nodes if len(readers[name]) == 1 and name not in graph.outputs}
    products = {name for name in private if nodes[name].op.has_filters}
    quantizers = {name for name in private if isinstance(nodes[name].op, ops.Quantize)}

    found = set()
    for node in graph.nodes:
        if node.op == ops.Binary("add") and len(set(map(graph.shape, node.inputs))) == 1:
            rounded = [
                name for name in node.inputs if name in quantizers and nodes[name].inputs[0] in products
            ]
            if rounded and products.isdisjoint(node.inputs):
                found.add(max(rounded, key=position.__getitem__))
    return found
