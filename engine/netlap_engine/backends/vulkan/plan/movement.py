"""Operators that need no arithmetic."""

from dataclasses import replace
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.registry import all_float
from netlap_engine.backends.vulkan.plan import copies, prepare
from netlap_engine.backends.vulkan.plan.layout import HOLE, Term, Value, merge_terms
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.backends.vulkan.plan.truth import is_held
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.weights import Shape, Stored


def _is_held(graph: Graph, node: Node) -> bool:
    return is_held(graph, node.name)


def _serves_others(graph: Graph, node: Node) -> bool:
    """An integer is here only for readers that have allowed for it."""
    return node.name not in graph.outputs or _is_held(graph, node)


@lowers(ops.Constant, when=_serves_others, only_moves=True)
def constant(planner: Planner, node: Node, op: ops.Constant) -> Value:
    return planner.builder.constant(node.weights["value"], op.shape)


def _picks_pixels(graph: Graph, node: Node) -> bool:
    return all_float(graph, node) and node.op.keeps_grid


@lowers(ops.Resize, when=_picks_pixels, only_moves=True)
@lowers(ops.Broadcast, ops.Identity, ops.Reshape, ops.Slice, ops.Transpose, when=_is_held, only_moves=True)
@lowers(ops.Upsample, only_moves=True)
def move(planner: Planner, node: Node, op: Op) -> Value:
    reference: Any = op.reference  # it moves addresses as well as it does values
    return planner.operand(node).moved(lambda addresses: reference([addresses], {}))


@lowers(ops.Pad, only_moves=True)
def pad(planner: Planner, node: Node, op: ops.Pad) -> Value:
    operand = planner.operand(node)
    padded = operand.moved(lambda addresses: np.pad(addresses, op.pads, constant_values=HOLE))
    if op.value == 0 or padded.shape == operand.shape:
        return padded
    value = Stored(np.full(1, op.value, np.float32), ("pad", op.value))
    (filler,) = planner.builder.constant(value, (1,)).terms
    border = np.pad(np.full(operand.shape, HOLE, np.int32), op.pads, constant_values=0)
    return replace(padded, terms=(*padded.terms, Term(filler.source, border)))


@lowers(ops.Concat, when=_is_held, only_moves=True)
def concat(planner: Planner, node: Node, op: ops.Concat) -> Value:
    if prepare.joins_channels(planner.graph, node, planner.builder.vector):
        return _join_in_place(planner, node)
    return _join(op.axis, [planner.values[name] for name in node.inputs], planner.graph.shape(node.name))


def _join_in_place(planner: Planner, node: Node) -> Value:
    whole = planner.homes[node.name]
    sources: list[str] = []
    for name, place in prepare.parts_of(planner.graph, node, whole):
        part = planner.values[name]
        if part.views.get(place.axis) != place:
            copies.copy(planner.builder, part, place)
        sources += part.take_sources()
    return Value(node.name, node.op.type, whole.shape, views={whole.axis: whole}, sources=tuple(sources))


def _join(axis: int, parts: list[Value], shape: Shape) -> Value:
    """Each part padded with holes to the whole's shape."""
    terms: list[Term] = []
    sources: list[str] = []
    start = 0
    for part in parts:
        pads = [(0, 0)] * len(shape)
        pads[axis] = (start, shape[axis] - start - part.shape[axis])
        start += part.shape[axis]
        terms += (
            Term(term.source, np.pad(term.addresses, pads, constant_values=HOLE)) for term in part.read()
        )
        sources += part.take_sources()
    return Value("", "", shape, merge_terms(terms), sources=tuple(sources))
