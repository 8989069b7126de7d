"""Which function lowers which operator, for one back end. Each function is registered where it is written."""

import importlib
import pkgutil
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from netlap_engine.graph import Graph, Node, Op

Lowering = TypeVar("Lowering")
Condition = Callable[[Graph, Node], bool]


def all_float(graph: Graph, node: Node) -> bool:
    return all(graph.tensors[name].dtype == "float32" for name in (*node.reads, node.name))


class Registry(Generic[Lowering]):
    """It imports every module of `package` before its first answer, so no list names them."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._complete = False
        self._entries: dict[type, list[tuple[Condition, Lowering]]] = defaultdict(list)

    def add(self, kinds: Iterable[type[Op]], when: Condition, lowering: Lowering) -> None:
        for kind in kinds:
            self._entries[kind].append((when, lowering))

    def find(self, graph: Graph, node: Node) -> Lowering | None:
        """The one whose condition holds. A subclass's own come before those of its base."""
        return next((lowering for when, lowering in self._of(type(node.op)) if when(graph, node)), None)

    def __contains__(self, kind: type[Op]) -> bool:
        return bool(self._of(kind))

    def _of(self, kind: type[Op]) -> list[tuple[Condition, Lowering]]:
        if not self._complete:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
            self._complete = True
        return [entry for base in kind.__mro__ for entry in self._entries.get(base, ())]
