"""Element-wise operators that feed only one another, made into one pass over memory."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu.kernels.maps import Term
from netlap_engine.backends.registry import all_float
from netlap_engine.graph import Epilogue, Graph, Node, Op
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.passes.pooling import PooledConv
from netlap_engine.passes.rewrite import Rewriter, rewrite
from netlap_engine.weights import Array, Shape, Weight

MOST_OPERANDS = 10  # each has a pointer in a register
MOST_TERMS = 32  # longer code gains nothing, and is slow to generate
TERMS = (ops.Activation, ops.Binary, ops.Cast, ops.Where)


@dataclass(frozen=True)
class Chain(Op):
    terms: tuple[Term, ...]

    is_elementwise = keeps_axes = True

    @property
    def type(self) -> str:
        return next((term.op for term in self.terms if len(term.operands) > 1), self.terms[0].op).type

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return np.broadcast_shapes(*inputs)

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return sum(term.op.flops([output] * len(term.operands), output) for term in self.terms)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        values = list(inputs)
        for term in self.terms:
            values.append(term.op.reference([values[number] for number in term.operands], {}))
        return values[-1]


def _fused_activations(node: Node) -> list[ops.Activation]:
    return [
        each for each in (node.epilogue.activation, node.epilogue.final) if isinstance(each, ops.Activation)
    ]


def fuse_chains(graph: Graph, stored: Container[str]) -> Graph:
    """Every Affine and each of the TERMS ends up in a Chain. A `stored` tensor ends its own."""
    graph = rewrite(graph, _spell_affine)
    readers = graph.readers()
    members: dict[str, list[Node]] = {}  # by the name of each chain's last
    last_of: dict[str, str | None] = {}
    for node in reversed(graph.nodes):
        if not isinstance(node.op, TERMS):
            continue
        last, *others = {last_of.get(reader.name) for reader in readers[node.name]} or {None}
        is_private = not others and node.name not in stored and node.name not in graph.outputs
        if not (last and is_private and _can_join(graph, node, members[last])):
            last = node.name
        last_of[node.name] = last
        members.setdefault(last, []).insert(0, node)
    kept = (node for node in graph.nodes if node.name in members or node.name not in last_of)
    return graph.with_nodes(_chain(members[node.name]) if node.name in members else node for node in kept)


def _spell_affine(rewriter: Rewriter, node: Node) -> Node | None:
    if not isinstance(node.op, ops.Affine):
        return None
    shape = rewriter.shape(node.name)[node.op.axis :]
    vector = ops.Constant((shape[0], *[1] * (len(shape) - 1)))
    scale, *bias = (
        rewriter.add(Node(node.name, vector, (), {"value": node.weights[role]}))
        for role in ("scale", "bias")
        if role in node.weights
    )
    scaled = replace(node, op=ops.Binary("mul"), inputs=(*node.inputs, scale), weights={})
    if not bias:
        return scaled
    return replace(
        scaled, op=ops.Binary("add"), inputs=(rewriter.add(replace(scaled, epilogue=Epilogue())), *bias)
    )


def finish_with_chains(graph: Graph, stored: Container[str]) -> Graph:
    """A chain that alone reads a product becomes the end of its epilogue."""

    def fuse(producer: Node, node: Node) -> Node | None:
        op, epilogue, shape = producer.op, producer.epilogue, graph.shape(node.name)
        if not isinstance(node.op, Chain) or not op.has_filters or isinstance(op, PooledConv):
            return None
        operands = tuple(name for name in node.inputs if name != producer.name)
        if (
            producer.name in stored
            or isinstance(epilogue.final, Chain)
            or graph.shape(producer.name) != shape
            or not all_float(graph, node)
            or not all(_moves_evenly(graph.shape(name), shape, op) for name in operands)
        ):
            return None
        first = [Term(epilogue.final, (0,))] if epilogue.final else []
        start = len(node.inputs)
        numbers = [
            1 + operands.index(name) if name in operands else start * len(first) for name in node.inputs
        ]
        numbers += range(start + len(first), start + len(first) + len(node.op.terms))
        terms = (Term(term.op, tuple(numbers[each] for each in term.operands)) for term in node.op.terms)
        return replace(producer, epilogue=replace(epilogue, final=Chain((*first, *terms)), operands=operands))

    return merge_pairs(graph, fuse)


def _moves_evenly(operand: Shape, shape: Shape, op: Op) -> bool:
    """Whether it has a value for each of a product's results, each filter, each pixel or all."""
    operand, axis = (1,) * (len(shape) - len(operand)) + operand, op.filter_axis(shape)
    pixels = math.prod(operand) // operand[axis]
    moves_with_groups = operand[axis] == shape[axis] or not isinstance(op, ops.Conv) or op.groups == 1
    return pixels in (1, math.prod(shape) // shape[axis]) and moves_with_groups


def _can_join(graph: Graph, node: Node, later: list[Node]) -> bool:
    """What is broadcast stays apart, or it would be computed many times over."""
    sizes = {math.prod(graph.shape(each.name)) for each in (node, later[-1])}
    return len(sizes) == 1 and len(later) < MOST_TERMS and len(_operands([node, *later])) <= MOST_OPERANDS


def _operands(nodes: Sequence[Node]) -> tuple[str, ...]:
    inner = {node.name for node in nodes}
    return tuple(dict.fromkeys(name for node in nodes for name in node.inputs if name not in inner))


def _chain(nodes: Sequence[Node]) -> Node:
    inputs, terms = _operands(nodes), []
    numbers = {name: number for number, name in enumerate(inputs)}
    for node in nodes:
        operands = tuple(numbers[name] for name in node.inputs)
        for op in (node.op, *_fused_activations(node)):
            terms.append(Term(op, operands))
            operands = (len(inputs) + len(terms) - 1,)
        numbers[node.name] = operands[0]
    sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources))
    return Node(nodes[-1].name, Chain(tuple(terms)), inputs, sources=sources)
