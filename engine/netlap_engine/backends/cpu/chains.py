"""Element-wise operators that feed only one another, made into one pass over memory."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu.kernels.maps import Term
from netlap_engine.graph import Graph, Node, Op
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


def fused_activations(node: Node) -> list[ops.Activation]:
    return [
        each for each in (node.epilogue.activation, node.epilogue.final) if isinstance(each, ops.Activation)
    ]


def fuse_chains(graph: Graph, stored: Container[str]) -> Graph:
    """Every one of the TERMS ends up in a Chain. A tensor that must be `stored` ends its own."""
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
        for op in (node.op, *fused_activations(node)):
            terms.append(Term(op, operands))
            operands = (len(inputs) + len(terms) - 1,)
        numbers[node.name] = operands[0]
    sources = tuple(dict.fromkeys(source for node in nodes for source in node.sources))
    return Node(nodes[-1].name, Chain(tuple(terms)), inputs, sources=sources)
