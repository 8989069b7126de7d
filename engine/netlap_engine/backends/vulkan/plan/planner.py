"""What an operator's lowering works with, and the decorator by which any module here registers one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.registry import Condition, Registry, all_float
from netlap_engine.backends.vulkan.plan import prepare
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Indices
from netlap_engine.backends.vulkan.plan.layout import Value, View
from netlap_engine.backends.vulkan.plan.storage import Storages
from netlap_engine.graph import Node, Op


class Planner:
    def __init__(self, storages: Storages, builder: Builder) -> None:
        self.graph = graph = storages.graph
        self.builder = builder  # for the node that is being lowered
        self.held = storages.held
        self.homes = prepare.homes_in_joins(graph, builder, self.held)
        self.values: dict[str, Value] = {}
        self.constants = {n.name: n.weights["value"] for n in graph.nodes if isinstance(n.op, ops.Constant)}
        self.indices: list[Indices] = []
        self._wanted_axes = prepare.wanted_axes(graph)

    def operand(self, node: Node, index: int = 0) -> Value:
        return self.values[node.inputs[index]]

    def result(self, name: str, axis: int) -> View:
        """Where to write a tensor that has `axis` along the lanes. A negative one counts from the end."""
        shape, home = self.graph.shape(name), self.homes.get(name)
        axis += len(shape) if axis < 0 else 0
        return home if home and home.axis == axis else self.builder.new_view(shape, axis, self.held[name])

    def free_axis(self, name: str) -> int:
        """The lane axis for a tensor whose maker does not mind."""
        if name in self.homes:
            return self.homes[name].axis
        return self._wanted_axes.get(name, prepare.thrifty_axis(self.graph.shape(name)))

    def step(self, node: Node) -> Step:
        step = Step.of(self.graph, node, "")
        return replace(step, bytes=step.bytes * self.builder.value_bytes // 4)


Dispatcher = Callable[[Planner, Node, Any], View | Value]
Function = TypeVar("Function", bound=Dispatcher)


@dataclass(frozen=True)
class Lowering:
    function: Dispatcher
    only_moves: bool


LOWERINGS = Registry[Lowering](__package__)


def lowers(
    *kinds: type[Op], when: Condition = all_float, only_moves: bool = False
) -> Callable[[Function], Function]:
    """The function gives the result of each node of these kinds for which `when` holds.

    One that `only_moves` is no step of its own: it changes where its readers find their values.
    """

    def register(function: Function) -> Function:
        LOWERINGS.add(kinds, when, Lowering(function, only_moves))
        return function

    return register
