"""What is decided about a whole graph before any node is lowered."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.layout import Storage, View
from netlap_engine.graph import Graph, Node, Op, Tensor
from netlap_engine.rounding import round_up
from netlap_engine.weights import Shape


def channel_axis(shape: Shape) -> int | None:
    """None unless the shape could be an image's."""
    return len(shape) - 3 if len(shape) >= 3 and all(size == 1 for size in shape[:-3]) else None


def thrifty_axis(shape: Shape) -> int:
    """The first of an image's channels, the last axis and the others that wastes little on padding."""
    axes = [axis for axis in (channel_axis(shape), *reversed(range(len(shape)))) if axis is not None]
    return min(axes, key=lambda axis: max(round_up(shape[axis], 8) / shape[axis], 1.5), default=0)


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


def wanted_axes(graph: Graph) -> dict[str, int]:
    """For tensors whose first reader has a wish, the axis that it wants along the lanes."""
    wanted: dict[str, int] = {}
    for node in reversed(graph.nodes):
        rank = len(graph.shape(node.name))
        match node.op:
            case ops.MatMul():
                left, right = node.inputs
                wanted.update({right: len(graph.shape(right)) - 2, left: len(graph.shape(left)) - 1})
            case ops.Softmax(axis=axis):
                wanted[node.inputs[0]] = axis
            case ops.Dense():  # it takes its operand as it lies
                pass
            case op if op.on_images or isinstance(op, ops.Upsample):
                wanted.update(dict.fromkeys(node.reads, rank - 3))
            case op if op.on_rows:
                wanted.update({name: max(len(graph.shape(name)) - 1, 0) for name in node.reads})
            case op if (op.keeps_axes or isinstance(op, ops.Reduce)) and node.name in wanted:
                alike = (name for name in node.reads if len(graph.shape(name)) == rank)
                wanted.update(dict.fromkeys(alike, wanted[node.name]))
    return wanted


def homes_in_joins(graph: Graph, builder: Builder, held: Mapping[str, Storage]) -> dict[str, View]:
    """Places for images joined by channel, and for their parts, which are then written there directly.

    A tensor has one home, in the last join that wants it; joins of joins nest.
    """
    homes: dict[str, View] = {}
    for node in filter(
        lambda node: joins_channels(graph, node, held[node.name].vector), reversed(graph.nodes)
    ):
        shape = graph.shape(node.name)
        whole = homes.setdefault(node.name, builder.new_view(shape, len(shape) - 3, held[node.name]))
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
