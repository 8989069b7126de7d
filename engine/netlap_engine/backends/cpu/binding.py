"""The caller's arrays and the kernels' complaints. This is all the Python in a run, so it is kept short."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.backends.cpu.views import External, Faults, RowCount, View
from netlap_engine.graph import Graph, Tensor
from netlap_engine.weights import Array


class Binding:
    """Looks after those of the kernels' `pointers` whose views are External, Faults or a RowCount.

    A small input or output is copied through an array that stays in place. For a large one, they move.
    """

    def __init__(
        self, graph: Graph, views: Sequence[View | None], pointers: NDArray[np.int64], memory: Memory
    ) -> None:
        self._pointers = pointers
        self._inputs, self._outputs = (
            {
                name: _aligned(graph.tensors[name], memory)
                for name in names
                if graph.tensors[name].nbytes <= memory.copies_up_to
            }
            for names in (graph.inputs, graph.outputs)
        )
        self._makers = {
            name: functools.partial(memory.output, graph.tensors[name])
            for name in graph.outputs
            if name not in self._outputs
        }
        self._order = graph.outputs
        self._moving: dict[tuple[str, bool], list[tuple[int, int]]] = {}  # (slot, bytes into the array)
        self._errors: list[Callable[[int], Exception]] = []
        self._row_counts: dict[str, NDArray[np.int32]] = {}
        fault_slots = {}
        for slot, view in enumerate(views):
            if view and isinstance(view.buffer, External):
                self._bind(slot, view.buffer, view.element.size * view.offset)
            elif view and isinstance(view.buffer, Faults):
                fault_slots[slot] = 8 * len(self._errors)
                self._errors += view.buffer.errors
            elif view and isinstance(view.buffer, RowCount):
                count = self._row_counts[view.buffer.output] = np.zeros(1, np.int32)
                pointers[slot] = count.ctypes.data
        self._faults, self._no_faults = bytearray(8 * len(self._errors)), bytes(8 * len(self._errors))
        for slot, offset in fault_slots.items():
            pointers[slot] = np.frombuffer(self._faults, np.int64).ctypes.data + offset

    def begin(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the large outputs, which like the inputs must live until the `end` of the run."""
        for name, kept in self._inputs.items():
            kept[...] = inputs[name]
        if not self._moving:
            return {}
        large = {name: make() for name, make in self._makers.items()}
        for (name, is_output), slots in self._moving.items():
            address = (large if is_output else inputs)[name].ctypes.data
            for slot, offset in slots:
                self._pointers[slot] = address + offset
        return large

    def end(self, large: dict[str, Array]) -> dict[str, Array]:
        if self._faults != self._no_faults:
            values = np.frombuffer(self._faults, np.int64).tolist()
            self._faults[:] = self._no_faults
            raise next(error(value) for error, value in zip(self._errors, values, strict=True) if value)
        outputs = {name: large[name] if name in large else self._outputs[name].copy() for name in self._order}
        for name, count in self._row_counts.items():
            outputs[name] = outputs[name][: count[0]].copy()
        return outputs

    def _bind(self, slot: int, buffer: External, offset: int) -> None:
        kept = (self._outputs if buffer.is_output else self._inputs).get(buffer.name)
        if kept is None:
            self._moving.setdefault((buffer.name, buffer.is_output), []).append((slot, offset))
        else:
            self._pointers[slot] = kept.ctypes.data + offset


def _aligned(tensor: Tensor, memory: Memory) -> Array:
    return np.ndarray(tensor.shape, tensor.dtype, memory.block(tensor.nbytes // 4 + 1))
