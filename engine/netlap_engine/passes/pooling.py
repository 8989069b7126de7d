"""A 2x2 max pool fused into the convolution before it, which then writes a quarter as much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.graph import Epilogue, Graph, Node
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.weights import Array, Shape, Weight

HALVING = ops.Pool("max", ops.Window((2, 2), (2, 2)))


@dataclass(frozen=True)
class PooledConv(ops.Conv):
    """Its epilogue applies after the pooling."""

    @property
    def type(self) -> str:
        return "Conv"

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return HALVING.infer([super().infer(inputs, weights)], {})

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return super().flops(inputs, (self.filters, *self.window.output_size(inputs[0][-2], inputs[0][-1])))

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        return HALVING.reference([super().reference(inputs, weights)], {})


def fuse_pooling(graph: Graph, *, grouped: bool) -> Graph:
    """`grouped` says whether the back end can pool in a convolution that has groups."""

    def fuse(producer: Node, node: Node) -> Node | None:
        conv = producer.op
        if type(conv) is not ops.Conv or (conv.groups > 1 and not grouped):
            return None
        if not (_halves(graph, node) and _may_pool_first(producer.epilogue)):
            return None
        return replace(producer, op=PooledConv(conv.filters, conv.window, conv.groups))

    return merge_pairs(graph, fuse)


def _may_pool_first(epilogue: Epilogue) -> bool:
    activations = filter(None, (epilogue.activation, epilogue.final))
    return epilogue.residual is None and all(each.keeps_order for each in activations)


def _halves(graph: Graph, node: Node) -> bool:
    """Padding after the last row or column is fine as long as no window reaches it."""
    if not isinstance(node.op, ops.Pool):
        return False
    window, (height, width) = node.op.window, graph.shape(node.inputs[0])[-2:]
    unpadded = ops.Pool(node.op.kind, replace(window, pads=(*window.pads[:2], 0, 0)))
    return unpadded == HALVING and graph.shape(node.name)[-2:] == (height // 2, width // 2)
