"""Keeps clear of a fault in ncnn 20261020 on x86: a grouped int8 convolution gives noise if each group has a
multiple of eight filters and the result is float. Such a layer is written as a convolution for each group."""

from collections.abc import Iterator
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.formats.ncnn.writing.int8 import requantising_readers
from netlap_engine.graph import Graph, Node, Tensor, unused_name
from netlap_engine.weights import Array, Quantized, Shape, Weight

_FAULTY_MULTIPLE = 8


class _Rows(Weight):
    def __init__(self, weight: Weight, kept: range) -> None:
        super().__init__((len(kept), *weight.shape[1:]), ("rows", weight.key, kept))
        self._weight = weight
        self._first = kept.start

    def rows(self, start: int, stop: int) -> Array:
        return self._weight.rows(self._first + start, self._first + stop)


def split_faulty_groups(graph: Graph) -> Graph:
    """For a graph in which each integer product has a Quantize of its own."""
    quantizers = {node.name: node for node in graph.nodes if isinstance(node.op, ops.Quantize)}
    readers, tensors, parts = graph.readers(), dict(graph.tensors), dict[str, list[Node]]()
    for node in reversed(graph.nodes):  # a layer that is split takes floats, so the one before gives them
        if isinstance(op := node.op, ops.Conv) and op.groups > 1 and node.inputs[0] in quantizers:
            taking_bytes = requantising_readers(graph, readers, node)
            gives_floats = not taking_bytes or any(reader.name in parts for reader in taking_bytes)
            if gives_floats and op.filters // op.groups % _FAULTY_MULTIPLE == 0:
                parts[node.name] = list(_by_group(node, op, quantizers[node.inputs[0]], tensors))
                parts[node.inputs[0]] = []
    nodes = (part for node in graph.nodes for part in parts.get(node.name, [node]))
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _by_group(node: Node, op: ops.Conv, quantizer: Node, tensors: dict[str, Tensor]) -> Iterator[Node]:
    given, made = tensors[quantizer.name].shape, tensors[node.name].shape
    channels, filters = given[-3] // op.groups, op.filters // op.groups

    def declared(name: str, shape: Shape, depth: int) -> str:
        name = unused_name(name, tensors)
        tensors[name] = Tensor((*shape[:-3], depth, *shape[-2:]))
        return name

    results = []
    for group in range(op.groups):
        cut, rounded = (declared(f"{node.name}#{role}{group}", given, channels) for role in ("in", "int8_"))
        results.append(declared(f"{node.name}#group{group}", made, filters))
        slice_ = ops.Slice.along(given, len(given) - 3, range(group * channels, (group + 1) * channels))
        kept = range(group * filters, (group + 1) * filters)
        weights = {role: _rows_of(weight, kept) for role, weight in node.weights.items()}
        yield replace(quantizer, name=cut, op=slice_)
        yield replace(quantizer, name=rounded, inputs=(cut,))
        yield replace(
            node, name=results[-1], op=ops.Conv(filters, op.window), inputs=(rounded,), weights=weights
        )
    yield Node(node.name, ops.Concat(len(made) - 3), tuple(results), sources=node.sources)


def _rows_of(weight: Weight, kept: range) -> Weight:
    if isinstance(weight, Quantized):
        return Quantized(_Rows(weight.codes, kept), _Rows(weight.steps, kept))
    return _Rows(weight, kept)
