"""Cuts a graph into segments that take turns between a device and the host."""

from collections import defaultdict
from collections.abc import Container
from dataclasses import dataclass, replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.grids import known_grids, with_integer_products


@dataclass(frozen=True)
class Segment:
    """Its graph's inputs and outputs are the tensors that must be copied across the cut."""

    graph: Graph
    on_host: bool


def partition(graph: Graph, on_host: Container[str]) -> list[Segment]:
    """Segments in running order, the nodes named by `on_host` apart from the others.

    Each node joins the earliest segment that it can, so parallel branches share their crossings.
    A constant never crosses: every segment that reads it has its own.
    """
    constants = {
        node.name: node
        for node in graph.nodes
        if isinstance(node.op, ops.Constant) and node.name not in graph.outputs
    }
    turn_of: dict[str, int] = {}  # the device has the even turns
    turns: dict[int, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        if node.name not in constants:
            turn = max((turn_of.get(name, 0) for name in node.reads), default=0)
            if turn % 2 != (node.name in on_host):
                turn += 1
            turn_of[node.name] = turn
            turns[turn].append(node)

    segments, grids = [], known_grids(graph)
    wanted_later = set(graph.outputs)
    for turn, nodes in sorted(turns.items(), reverse=True):
        outside = dict.fromkeys(name for node in nodes for name in node.reads if turn_of.get(name) != turn)
        part = replace(
            graph,
            inputs=tuple(name for name in outside if name not in constants),
            nodes=(*(constants[name] for name in outside if name in constants), *nodes),
            outputs=tuple(node.name for node in nodes if node.name in wanted_later),
        )
        wanted_later.update(part.inputs)
        segments.append(Segment(with_integer_products(part, grids), on_host=turn % 2 == 1))
    return segments[::-1]
