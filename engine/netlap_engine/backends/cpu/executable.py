"""An image loaded into this process: the table that the scheduler walks."""

import numpy as np

from netlap_engine.backends.cpu.binding import Binding
from netlap_engine.backends.cpu.compiler import Library
from netlap_engine.backends.cpu.image import ProgramImage
from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.graph import Graph


class Executable:
    def __init__(self, graph: Graph, image: ProgramImage, memory: Memory) -> None:
        self._arrays = memory.arena(image.lifetimes)

        def pack() -> None:
            self._arrays.update(memory.constants(image.constants, image.weight_bytes // 4))

        self._library = Library(image.machine.isa, (function for function, _, _ in image.rows), pack)
        self.was_cached = self._library.was_cached
        self.packed = [self._arrays[constant] for constant in image.constants]
        self._scratch = memory.block(image.scratch * image.machine.threads)
        self.scratch = self._scratch.ctypes.data, 4 * image.scratch

        self._pointers = np.zeros(len(image.slots), np.int64)
        self.binding = Binding(graph, image.slots, self._pointers, memory)
        for slot, view in enumerate(image.slots):
            if view is not None and view.buffer in self._arrays:
                self._pointers[slot] = self._arrays[view.buffer].ctypes.data + view.element.size * view.offset

        addresses, slots = self._library.addresses, self._pointers.ctypes.data
        rows = [(addresses[function], slots + 8 * first, tasks) for function, first, tasks in image.rows]
        self._table = np.array(rows, np.int64)
        self.table = self._table.ctypes.data
