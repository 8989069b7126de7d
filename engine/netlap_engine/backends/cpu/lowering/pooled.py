"""A 2x2 max pool fused into the convolution before it, which then writes a quarter as much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.passes.pooling import HALVING, may_pool_first
from netlap_engine.weights import Array, Shape, Weight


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


def fuse_pooling(graph: Graph) -> Graph:
    def fuse(producer: Node, node: Node) -> Node | None:
        conv = producer.op
        if not isinstance(conv, ops.Conv) or not may_pool_first(graph, producer, node):
            return None
        return replace(producer, op=PooledConv(conv.filters, conv.window, conv.groups))

    return merge_pairs(graph, fuse)
