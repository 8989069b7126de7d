"""The decorator by which any module of this package gives the CPU an operator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.views import View
from netlap_engine.backends.registry import Condition, Registry, all_float
from netlap_engine.graph import Graph, Node, Op

Launcher = Callable[[CpuPlan, Node, Any, View], None]
Function = TypeVar("Function", bound=Launcher)


@dataclass(frozen=True)
class Lowering:
    launch: Launcher
    writes_anywhere: bool


LOWERINGS = Registry[Lowering](__package__)


def any_type(graph: Graph, node: Node) -> bool:
    return True


def lowers(
    *kinds: type[Op], when: Condition = all_float, writes_anywhere: bool = False
) -> Callable[[Function], Function]:
    """The function launches the kernels for each node of these kinds for which `when` holds.

    One that `writes_anywhere` takes an output with any strides, and so fills a caller's array directly.
    """

    def register(function: Function) -> Function:
        LOWERINGS.add(kinds, when, Lowering(function, writes_anywhere))
        return function

    return register
