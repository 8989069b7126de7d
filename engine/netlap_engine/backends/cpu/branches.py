"""Finds the nodes whose results are thrown away unless a computed condition has one value."""

import math
from typing import NamedTuple

from netlap_engine import ops
from netlap_engine.graph import Graph


class Guard(NamedTuple):
    condition: str  # a tensor of one truth value
    wanted: bool


def find_guards(graph: Graph) -> dict[str, tuple[Guard, ...]]:
    """A node is needed only if all its guards hold. Each one's condition is known before the node runs."""
    needed_if: dict[str, frozenset[Guard]] = dict.fromkeys(graph.outputs, frozenset())
    for node in reversed(graph.nodes):
        branches = isinstance(node.op, ops.Where) and math.prod(graph.shape(node.inputs[0])) == 1
        for slot, name in enumerate(node.reads):
            guards = needed_if[node.name] | (
                {Guard(node.inputs[0], slot == 1)} if branches and slot else set()
            )
            needed_if[name] = guards & needed_if.get(name, guards)
    known, found = set(graph.inputs), {}
    for node in graph.nodes:
        found[node.name] = tuple(sorted(guard for guard in needed_if[node.name] if guard.condition in known))
        known.add(node.name)
    return found
