"""Keeping a batch's images apart from one convolution to the next.

Readers cut a batch up for each operator that takes one image, and join the results. Whatever lies between two
such operators is done here for each image too, so that it fuses as it does without a batch.
"""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, Op, Tensor, unused_name
from netlap_engine.passes.prune import remove_dead, remove_identities


def keep_images_apart(graph: Graph) -> Graph:
    if not any(_joins_images(graph, node) for node in graph.nodes):
        return graph
    tensors, nodes = dict(graph.tensors), list[Node]()
    images: dict[str, tuple[str, ...]] = {}  # of each batch that is at hand in pieces

    def add_for_image(node: Node, op: Op, inputs: tuple[str, ...], index: int, like: str) -> str:
        name = unused_name(f"{like}#{index}", tensors)
        tensors[name] = Tensor((1, *graph.shape(like)[1:]), graph.dtype(like))
        nodes.append(replace(node, name=name, op=op, inputs=inputs))
        return name

    def image(node: Node, name: str, index: int) -> str:
        if name in images:
            return images[name][index]
        shape = graph.shape(name)
        if len(shape) < len(graph.shape(node.name)) or shape[0] == 1:
            return name  # it is broadcast
        one = ops.Slice.along(shape, 0, range(index, index + 1))
        return add_for_image(replace(node, weights={}), one, (name,), index, name)

    for node in graph.nodes:
        pieces = next((images[name] for name in node.inputs if name in images), None)
        if _joins_images(graph, node):
            images[node.name] = node.inputs
        elif pieces and (index := _image_taken(graph, node)) is not None:
            node = replace(node, op=ops.Identity(), inputs=(pieces[index],))
        elif pieces and (op := _for_one_image(graph, node, len(pieces), images)):
            images[node.name] = tuple(
                add_for_image(
                    node, op, tuple(image(node, name, index) for name in node.inputs), index, node.name
                )
                for index in range(len(pieces))
            )
            node = Node(node.name, ops.Concat(0), images[node.name], sources=node.sources)
        nodes.append(node)
    return remove_dead(remove_identities(replace(graph, nodes=tuple(nodes), tensors=tensors)))


def _joins_images(graph: Graph, node: Node) -> bool:
    shapes = [graph.shape(name) for name in node.inputs]
    return (
        node.op == ops.Concat(0)
        and len(shapes) > 1
        and all(len(each) == 4 and each[0] == 1 for each in shapes)
    )


def _image_taken(graph: Graph, node: Node) -> int | None:
    if not isinstance(node.op, ops.Slice) or len(node.op.ranges[0]) > 1:
        return None
    return (
        node.op.ranges[0][0]
        if node.op.ranges[1:] == tuple(map(range, graph.shape(node.inputs[0])[1:]))
        else None
    )


def _for_one_image(graph: Graph, node: Node, count: int, images: dict[str, tuple[str, ...]]) -> Op | None:
    """The operator that does for one image what the node does for all, if they do not meet in it."""
    op, shape = node.op, graph.shape(node.name)
    if shape[:1] != (count,) or not 3 <= len(shape) <= 5:
        return None
    match op:
        case ops.Reshape() if len(images[node.inputs[0]]) == count:
            return ops.Reshape((1, *shape[1:]))
        case ops.Slice() if op.ranges[0] == range(len(images[node.inputs[0]])):
            return ops.Slice((range(1), *op.ranges[1:]))
        case ops.Affine(axis=0) | ops.BatchNorm(axis=0) | ops.Concat(axis=0):
            return None
        case ops.Concat() | ops.Transpose(order=(0, *_)) | ops.Pad(pads=((0, 0), *_)):
            return op
        case ops.Reduce() if 0 not in op.axes:
            return op
    alike = all(
        len(graph.shape(name)) == len(shape) and len(images[name]) == count
        for name in node.inputs
        if name in images
    )
    return op if op.is_elementwise and alike else None
