"""Masks and choices. The GPU holds only floats, so a truth value is 0 or 1."""

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan.elementwise import dispatch
from netlap_engine.backends.vulkan.plan.layout import Value, View
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.graph import Graph, Node
from netlap_engine.ops.arithmetic import COMPARISONS

HELD_EXACTLY = ("float32", "bool")
_OPERATIONS = {"and": "min", "or": "max", "xor": "not_equal", **{kind: kind for kind in COMPARISONS}}


def is_held(graph: Graph, name: str) -> bool:
    """Whether floats can stand for the tensor. They can for integers that are only moved and then cast."""
    if graph.dtype(name) in HELD_EXACTLY:
        return True
    readers = [node for node in graph.nodes if name in node.reads]
    return name not in graph.outputs and all(
        (node.op.is_view and is_held(graph, node.name)) or _leaves_integers(graph, node) for node in readers
    )


def _leaves_integers(graph: Graph, node: Node) -> bool:
    return isinstance(node.op, ops.Cast) and node.op.dtype in HELD_EXACTLY


def _no_integers(graph: Graph, node: Node) -> bool:
    return all(graph.dtype(name) in HELD_EXACTLY for name in (*node.reads, node.name))


def _gives_truth(graph: Graph, node: Node) -> bool:
    return graph.dtype(node.name) == "bool" and _no_integers(graph, node)


@lowers(ops.Binary, when=_gives_truth)
def compare(planner: Planner, node: Node, op: ops.Binary) -> View:
    return dispatch(planner, node, _OPERATIONS[op.kind])


@lowers(ops.Where, when=_no_integers)
def where(planner: Planner, node: Node, op: ops.Where) -> View:
    return dispatch(planner, node, "where")


@lowers(ops.Cast, when=lambda graph, node: graph.dtype(node.name) == "float32", only_moves=True)
def to_float(planner: Planner, node: Node, op: ops.Cast) -> Value:
    return planner.operand(node).moved(lambda addresses: addresses)


@lowers(ops.Cast, when=lambda graph, node: graph.dtype(node.name) == "bool")
def to_truth(planner: Planner, node: Node, op: ops.Cast) -> View:
    return dispatch(planner, node, "not_equal")  # an absent operand is 0
