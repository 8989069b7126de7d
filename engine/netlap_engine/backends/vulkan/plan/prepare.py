"""What is decided about a whole graph before any node is lowered."""

from collections.abc import Iterator
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.layout import View
from netlap_engine.graph import Graph, Node, Op, Tensor
from netlap_engine.passes.pooling import may_pool_first
from netlap_engine.weights import Shape


def channel_axis(shape: Shape) -> int | None:
    """None unless the shape could be an image's."""
    return len(shape) - 3 if len(shape) >= 3 and all(size == 1 for size in shape[:-3]) else None


def expand_heads(graph: Graph) -> Graph:
    """Each YoloHead as slices, activations and a join. Only the activations will be dispatches."""
    tensors = dict(graph.tensors)
    nodes: list[Node] = []
    for node in graph.nodes:
        if isinstance(node.op, ops.YoloHead):
            nodes.extend(_head_parts(node, node.op, tensors))
        else:
            nodes.append(node)
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _head_parts(node: Node, head: ops.YoloHead, tensors: dict[str, Tensor]) -> Iterator[Node]:
    nodes: list[Node] = []

    def add(op: Op, *inputs: str) -> str:
        name = f"{node.name}#part{len(nodes)}"
        tensors[name] = Tensor(op.infer([tensors[operand].shape for operand in inputs], {}))
        nodes.append(Node(name, op, inputs, sources=node.sources))
        return name

    shape = tensors[node.name].shape
    by_anchor = (len(head.anchors), head.fields, *shape[-2:])
    whole = add(ops.Reshape(by_anchor), *node.inputs)
    parts = []
    for fields, functions in head.parts():
        part = add(ops.Slice.along(by_anchor, 1, fields), whole)
        for function in functions:
            part = add(function, part)
        parts.append(part)
    joined = add(ops.Concat(1), *parts)
    yield from nodes
    yield replace(node, op=ops.Reshape(shape), inputs=(joined,))


def poolings_taken_along(graph: Graph) -> dict[str, Node]:
    """By the name of a convolution, the 2x2 max pooling that its shader can compute too."""
    readers = graph.readers()
    found = {}
    for node in graph.nodes:
        its_readers = readers.get(node.name, ())
        if (
            isinstance(node.op, ops.Conv)
            and node.op.groups == 1
            and node.name not in graph.outputs
            and len(its_readers) == 1
            and may_pool_first(graph, node, its_readers[0])
        ):
            found[node.name] = its_readers[0]
    return found


def wanted_axes(graph: Graph) -> dict[str, int]:
    """For tensors whose first reader has a wish, the axis that it wants along the lanes."""
    wanted: dict[str, int] = {}
    for node in reversed(graph.nodes):
        rank = len(graph.shape(node.name))
        match node.op:
            case ops.Conv() | ops.Pool() | ops.Resize() | ops.Upsample():
                wanted.update(dict.fromkeys(node.reads, rank - 3))
            case ops.Linear() | ops.LayerNorm():
                wanted.update(dict.fromkeys(node.reads, rank - 1))
            case ops.MatMul():
                left, right = node.inputs
                wanted.update({right: len(graph.shape(right)) - 2, left: len(graph.shape(left)) - 1})
            case ops.Softmax(axis=axis):
                wanted[node.inputs[0]] = axis
            case ops.Reshape() | ops.Transpose() | ops.Dense():
                pass
            case _ if node.name in wanted:
                alike = (name for name in node.reads if len(graph.shape(name)) == rank)
                wanted.update(dict.fromkeys(alike, wanted[node.name]))
    return wanted


def homes_in_joins(graph: Graph, builder: Builder) -> dict[str, View]:
    """Places for images joined by channel, and for their parts, which are then written there directly.

    A tensor has one home, in the last join that wants it; joins of joins nest.
    """
    homes: dict[str, View] = {}
    for node in filter(lambda node: joins_channels(graph, node, builder.vector), reversed(graph.nodes)):
        shape = graph.shape(node.name)
        whole = homes.setdefault(node.name, builder.new_view(shape, len(shape) - 3))
        for name, view in parts_of(graph, node, whole):
            homes.setdefault(name, view)
    return homes


def joins_channels(graph: Graph, node: Node, vector: int) -> bool:
    """Whether the node is a Concat of images in which every part starts at a whole vector."""
    if not isinstance(node.op, ops.Concat) or node.op.axis != channel_axis(graph.shape(node.name)):
        return False
    return all(graph.shape(name)[-3] % vector == 0 for name in node.inputs[:-1])


def parts_of(graph: Graph, node: Node, whole: View) -> Iterator[tuple[str, View]]:
    start = 0
    for name in node.inputs:
        channels = graph.shape(name)[-3]
        yield name, whole.lane_slice(start, channels)
        start += channels
