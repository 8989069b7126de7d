"""When a convolution may compute the 2x2 max pool that follows it, and so write a quarter as much."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Op

HALVING = ops.Pool("max", ops.Window((2, 2), (2, 2)))


def may_pool_first(graph: Graph, producer: Node, reader: Node) -> bool:
    """Whether `reader` is HALVING of a convolution, and gives the same if it comes before the epilogue."""
    epilogue = producer.epilogue
    return (
        type(producer.op) is ops.Conv
        and epilogue.residual is None
        and all(map(_keeps_order, (epilogue.activation, epilogue.final)))
        and _halves(graph, reader)
    )


def _keeps_order(activation: Op | None) -> bool:
    """Whether the largest value is still the largest afterwards."""
    if not isinstance(activation, ops.Activation):
        return activation is None
    return activation.kind in ("relu", "clip", "sigmoid", "tanh") or (
        activation.kind == "leaky" and activation.alpha >= 0
    )


def _halves(graph: Graph, node: Node) -> bool:
    """Padding after the last row or column is fine as long as no window reaches it."""
    if not isinstance(node.op, ops.Pool):
        return False
    window, (height, width) = node.op.window, graph.shape(node.inputs[0])[-2:]
    unpadded = ops.Pool(node.op.kind, replace(window, pads=(*window.pads[:2], 0, 0)))
    return unpadded == HALVING and graph.shape(node.name)[-2:] == (height // 2, width // 2)
