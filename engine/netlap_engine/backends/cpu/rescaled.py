"""An integer product with what follows it under dynamic quantisation, done before its sums are stored."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.graph import Epilogue, Graph, Node, Op
from netlap_engine.ops.integer import IntegerProduct
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.weights import Shape, Values, Weight


@dataclass(frozen=True)
class Rescaled(Op):
    """The product as floats, after its `steps`: "mul", "add" or both, in that order.

    Each has a further operand, with one value or one for each filter.
    """

    product: IntegerProduct
    steps: tuple[str, ...] = ()

    is_product = True

    @property
    def type(self) -> str:
        return self.product.type

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return self.product.infer(inputs[:2], weights)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return self.product.flops(inputs[:2], output)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        result = self.product.reference(inputs[:2], weights).astype("float32")
        for kind, operand in zip(self.steps, inputs[2:], strict=True):
            result = ops.Binary(kind).reference([result, operand], {})
        return result


class RescaledLinear(Rescaled):
    on_rows = True


class RescaledConv(Rescaled):
    on_images = True


def fuse_rescaling(graph: Graph) -> Graph:
    def fuse(producer: Node, node: Node) -> Node | None:
        op, shape = producer.op, graph.shape(producer.name)
        if isinstance(op, IntegerProduct) and node.op == ops.Cast("float32"):
            return replace(producer, op=RescaledConv(op) if op.on_images else RescaledLinear(op))
        if not (
            isinstance(op, Rescaled) and isinstance(node.op, ops.Binary) and graph.shape(node.name) == shape
        ):
            return None
        (other,) = (name for name in node.inputs if name != producer.name)
        steps, own = (*op.steps, node.op.kind), graph.shape(other)
        axis = op.product.in_float.filter_axis(shape) - len(shape)
        by_filter = math.prod(own) == math.prod(own[axis:][:1]) if len(own) >= -axis else math.prod(own) == 1
        if by_filter and steps in (("mul",), ("add",), ("mul", "add")) and producer.epilogue == Epilogue():
            return replace(
                producer,
                op=replace(op, steps=steps),
                inputs=(*producer.inputs, other),
                epilogue=node.epilogue,
            )
        is_open = producer.epilogue == Epilogue(producer.epilogue.activation) and node.epilogue.final is None
        if node.op.kind == "add" and own == shape and is_open:
            return replace(
                producer, epilogue=Epilogue(producer.epilogue.activation, other, node.epilogue.activation)
            )
        return None

    return merge_pairs(graph, fuse)
