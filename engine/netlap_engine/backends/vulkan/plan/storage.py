"""Decides how each tensor is held, and which build of its shader reads it.

In int8, what lies on a grid is held as codes. In fp16, squares, powers of e and sums over an axis are held as
floats up to the division or the norm that brings them back into range.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.layout import FLOATS, HALVES, Storage
from netlap_engine.backends.vulkan.plan.packing import LARGEST_HALF
from netlap_engine.graph import Graph, Node, Op, unused_name
from netlap_engine.passes.attention import Attention
from netlap_engine.passes.linear_attention import LinearAttention
from netlap_engine.passes.prologues import PreparedLinear
from netlap_engine.weights import Quantized, Shape, Values, Weight

_MOVES = (
    ops.Broadcast,
    ops.Concat,
    ops.Identity,
    ops.Pad,
    ops.Reshape,
    ops.Slice,
    ops.Transpose,
    ops.Upsample,
)
_READ_CODES = (ops.Activation, ops.Pool, ops.Quantize, ops.Reduce, ops.Softmax)


@dataclass(frozen=True)
class Convert(Op):
    """A copy in another storage."""

    is_elementwise = keeps_axes = True

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return inputs[0]

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return inputs[0]


@dataclass(frozen=True)
class Storages:
    graph: Graph  # in which each node's inputs, but for indices, are held as it reads them
    held: Mapping[str, Storage]
    read: Mapping[str, Storage]


def values_read(node: Node) -> tuple[str, ...]:
    """Its inputs, but for indices."""
    return node.inputs[:1] if isinstance(node.op, ops.Gather) else node.inputs


def choose_storages(graph: Graph, precision: str, grids: Mapping[str, ops.Grid]) -> Storages:
    usual = HALVES if precision == "fp16" else FLOATS
    large = _large_tensors(graph) if usual == HALVES else set()
    held, read = dict.fromkeys(graph.inputs, usual), dict[str, Storage]()
    nodes, tensors, copies = dict[str, Node](), dict(graph.tensors), dict[tuple[str, Storage], str]()

    def as_read(name: str, reader: Node) -> str:
        storage = read[reader.name]
        if held[name] != storage and (name, storage) not in copies:
            copy = copies[name, storage] = unused_name(f"{name}#{storage.precision}", tensors)
            tensors[copy], held[copy] = tensors[name], storage
            if name in nodes and isinstance(nodes[name].op, ops.Constant) and not storage.grid:
                nodes[copy], read[copy] = replace(nodes[name], name=copy), storage
            else:
                nodes[copy], read[copy] = (
                    Node(copy, Convert(), (name,), sources=reader.sources[:1]),
                    held[name],
                )
        return copies.get((name, storage), name)

    for node in graph.nodes:
        operands = values_read(node)
        floats = FLOATS if large.intersection(operands) else usual
        held[node.name] = (
            Storage("int8", grids[node.name])
            if node.name in grids
            else FLOATS
            if node.name in large
            else usual
        )
        if _only_moves(node):
            read[node.name] = held[node.name] = held[node.name] if node.name in grids else floats
        elif operands and held[operands[0]].grid and _reads_codes(node):
            read[node.name] = held[operands[0]]
        else:
            read[node.name] = floats
        inputs = (*(as_read(name, node) for name in operands), *node.inputs[len(operands) :])
        nodes[node.name] = replace(node, inputs=inputs)
    return Storages(replace(graph, nodes=tuple(nodes.values()), tensors=tensors), held, read)


def _only_moves(node: Node) -> bool:
    op = node.op
    return (
        isinstance(op, (*_MOVES, ops.Constant))
        or op == ops.Cast("float32")
        or (isinstance(op, ops.Resize) and op.keeps_grid)
    )


def _reads_codes(node: Node) -> bool:
    return isinstance(node.op, _READ_CODES) or isinstance(node.weights.get("weight"), Quantized)


def _large_tensors(graph: Graph) -> set[str]:
    """Those that may be far beyond their operands, unless only products with weights read them."""
    nodes, readers = {node.name: node for node in graph.nodes}, graph.readers()
    tamed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if any(
            _tames(each, nodes) or (each.name in tamed and not each.op.has_filters)
            for each in readers[node.name]
        ):
            tamed.add(node.name)
    large: set[str] = set()
    for node in graph.nodes:
        stays_large = large.intersection(node.inputs) and not (_tames(node, nodes) or node.op.has_filters)
        if (
            node.name in tamed
            and graph.dtype(node.name) == "float32"
            and (stays_large or _grows(node, nodes))
        ):
            large.add(node.name)
    return large


def _functions(node: Node) -> list[ops.Activation]:
    return [
        op
        for op in (node.op, node.epilogue.activation, node.epilogue.final)
        if isinstance(op, ops.Activation)
    ]


def _grows(node: Node, nodes: Mapping[str, Node]) -> bool:
    if any(op.kind == "exp" or (op.kind == "power" and op.alpha > 1) for op in _functions(node)):
        return True
    match node.op:
        case ops.Binary("mul"):
            return node.inputs[0] == node.inputs[1]
        case ops.MatMul():
            return not (node.inputs[0] in nodes and isinstance(nodes[node.inputs[0]].op, ops.Softmax))
    return isinstance(node.op, ops.Reduce) and node.op.kind == "sum"


def _tames(node: Node, nodes: Mapping[str, Node]) -> bool:
    """A reciprocal does not: it is as far below fp16's range as its operand is above."""
    if isinstance(node.op, ops.Softmax | ops.LayerNorm | Attention | LinearAttention):
        return True
    if isinstance(node.op, PreparedLinear):
        return node.op.norm is not None
    if node.op == ops.Binary("mul"):
        return any(_is_reciprocal(nodes[name], nodes) for name in node.inputs if name in nodes)
    if node.op == ops.Binary("div"):
        return not _is_reciprocal(node, nodes)
    match node.op:
        case ops.Activation("clip", low, high):
            return max(abs(low), abs(high)) <= LARGEST_HALF
    return isinstance(node.op, ops.Activation) and node.op.kind in ("log", "sigmoid", "tanh")


def _is_reciprocal(node: Node, nodes: Mapping[str, Node]) -> bool:
    if node.op == ops.Binary("div") and node.inputs[0] in nodes:
        return isinstance(nodes[node.inputs[0]].op, ops.Constant)
    return any(op.kind == "power" and op.alpha < 0 for op in _functions(node))
