"""The list of kernel launches that a graph becomes."""

from collections.abc import Hashable
from dataclasses import dataclass

from netlap_engine.backends.cpu.branches import Guard
from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.kernels.base import Kernel, Typed
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    arguments: tuple[View | None, ...]  # None for one that this kernel does not read
    wanted: tuple[bool, ...] = ()  # of the conditions that follow the kernel's own arguments

    @property
    def typed(self) -> Typed:
        return Typed(
            self.kernel, tuple(view.element if view else FLOAT32 for view in self.arguments), self.wanted
        )


class CpuPlan:
    def __init__(self, machine: Machine, views: dict[str, View]) -> None:
        self.machine = machine
        self.views = views
        self.launches: list[Launch] = []
        self.rearranged: dict[Hashable, View] = {}  # copies for later nodes too
        self.twins: dict[str, View] = {}  # quantised copies that a tensor's producer writes as well
        self.read_instead: dict[str, View] = {}  # by the node that does not read its operand
        self.guards: tuple[Guard, ...] = ()  # of the node that is being lowered

    def operand(self, node: Node, index: int = 0) -> View:
        return self.views[node.inputs[index]]

    def launch(self, kernel: Kernel, **arguments: View | None) -> None:
        views = [arguments[name] for name in kernel.arguments]
        views += [self.views[guard.condition] for guard in self.guards]
        self.launches.append(Launch(kernel, tuple(views), tuple(guard.wanted for guard in self.guards)))
