"""Launches bound to machine code and memory: the table that the scheduler walks."""

from collections.abc import Sequence

import numpy as np

from netlap_engine.backends.cpu.binding import Binding
from netlap_engine.backends.cpu.compiler import Library
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.lowering.plan import Launch
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.backends.cpu.threads.scheduler import MAX_LAUNCHES, MAX_TASKS
from netlap_engine.backends.cpu.views import Buffer, External, Faults, Packed
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.rounding import round_up


class Needs:
    """The memory that some launches need, known before any of it is taken."""

    def __init__(self, launches: Sequence[Launch], threads: int) -> None:
        self.lifetimes: dict[Buffer, Lifetime] = {}
        self.constants: list[Packed] = []
        for index, launch in enumerate(launches):
            for buffer in (view.buffer for view in launch.arguments if view is not None):
                if isinstance(buffer, Packed):
                    self.constants.append(buffer)
                elif not isinstance(buffer, External | Faults):
                    first = self.lifetimes[buffer].first if buffer in self.lifetimes else index
                    self.lifetimes[buffer] = Lifetime(4 * buffer.size, first, index)
        self.scratch = round_up(max(launch.kernel.scratch for launch in launches), 2 * LINE)
        self.weight_bytes = 4 * sum(
            {buffer.key: round_up(buffer.size, LINE) for buffer in self.constants}.values()
        )
        self.arena_bytes = plan_arena(self.lifetimes, 4 * LINE)[1]
        self.bytes = self.weight_bytes + self.arena_bytes + 4 * self.scratch * threads


class Executable:
    def __init__(
        self, graph: Graph, launches: Sequence[Launch], needs: Needs, machine: Machine, memory: Memory
    ) -> None:
        if len(launches) > MAX_LAUNCHES or any(launch.kernel.tasks > MAX_TASKS for launch in launches):
            raise UnsupportedError(
                "the network has more layers, or a larger one, than the scheduler can count"
            )
        self._library = Library(machine.isa, (launch.typed for launch in launches))
        self.was_cached = self._library.was_cached
        self._arrays = memory.arena(needs.lifetimes)
        for constant in needs.constants:
            self._arrays[constant] = memory.constant(constant, needs.weight_bytes // 4)
        self.packed = [self._arrays[constant] for constant in needs.constants]
        self._scratch = memory.block(needs.scratch * machine.threads)
        self.scratch = self._scratch.ctypes.data, 4 * needs.scratch

        views = [view for launch in launches for view in launch.arguments]
        self._pointers = np.zeros(len(views), np.int64)
        self.binding = Binding(graph, views, self._pointers, memory)
        for slot, view in enumerate(views):
            if view is not None and view.buffer in self._arrays:
                self._pointers[slot] = self._arrays[view.buffer].ctypes.data + view.element.size * view.offset

        rows, arguments = [], self._pointers.ctypes.data
        for launch in launches:
            rows.append((self._library.addresses[launch.typed], arguments, launch.kernel.tasks))
            arguments += 8 * len(launch.arguments)
        self._table = np.array(rows, np.int64)
        self.table = self._table.ctypes.data
