"""The list of kernel launches that a graph becomes."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import FLOAT32, Element
from netlap_engine.backends.cpu.kernels.base import Kernel, Typed
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    arguments: tuple[View | None, ...]  # None for one that this kernel does not read

    @property
    def typed(self) -> Typed:
        return Typed(self.kernel, tuple(view.element if view else FLOAT32 for view in self.arguments))


class CpuPlan:
    def __init__(self, machine: Machine, views: dict[str, View]) -> None:
        self.machine = machine
        self.views = views
        self.launches: list[Launch] = []
        self.rearranged: dict[tuple[View, tuple[int, ...], Element], View] = {}  # copies for later nodes too
        self.twins: dict[str, View] = {}  # quantised copies that a tensor's producer writes as well

    def operand(self, node: Node, index: int = 0) -> View:
        return self.views[node.inputs[index]]

    def launch(self, kernel: Kernel, **arguments: View | None) -> None:
        self.launches.append(Launch(kernel, tuple(arguments[name] for name in kernel.arguments)))
