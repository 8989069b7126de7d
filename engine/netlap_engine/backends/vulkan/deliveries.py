"""Large outputs that the GPU writes straight into the arrays that a run returns.

Those are ordinary pages of the process, which the driver has been shown. They serve a later run once the
caller has dropped every array on them.
"""

import mmap
import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

from netlap_engine.backends.vulkan import memory
from netlap_engine.backends.vulkan.commands import Submit
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.memory import Buffer, Location, Use
from netlap_engine.backends.vulkan.plan.layout import Block
from netlap_engine.errors import DeviceError
from netlap_engine.rounding import round_up
from netlap_engine.weights import Array, Shape

_LEAST_BYTES = 256 << 10  # fewer are copied in microseconds
_MOST = 2  # a loop still holds one run's outputs during the next

Record = Callable[[Mapping[Block, Location]], list[Submit]]


@dataclass
class _Delivery:
    pages: mmap.mmap
    submits: list[Submit]
    in_use: Callable[[], object] = lambda: None


class Deliveries:
    def __init__(
        self, device: Device, outputs: Mapping[str, tuple[Block, Shape]], record: Record, closer: ExitStack
    ) -> None:
        self._device, self._outputs, self._record, self._closer = device, outputs, record, closer
        self._offsets, self._nbytes = {}, 0
        for block, _ in outputs.values():
            self._offsets[block] = self._nbytes
            self._nbytes += round_up(block.nbytes, memory.alignment(device))
        self._made: list[_Delivery] = []
        if device.limits.imports_memory and self._nbytes >= _LEAST_BYTES and hasattr(os, "register_at_fork"):
            try:
                self._made = [self._make() for _ in range(_MOST)]
            except (
                DeviceError
            ):  # a limit on locked memory, say; the settings then tell that outputs are copied
                return
            _living.add(self)

    @property
    def are_direct(self) -> bool:
        return bool(self._made)

    def take(self) -> tuple[list[Submit], dict[str, Array]] | None:
        """What to submit, and the arrays that it fills. None if the caller holds them all."""
        free = next((each for each in self._made if each.in_use() is None), None)
        if free is None:
            return None
        whole = np.frombuffer(free.pages, np.uint8)  # the base of every view, however it is made
        free.in_use = weakref.ref(whole)
        parts = (
            (name, whole[self._offsets[block] :][: block.nbytes], shape)
            for name, (block, shape) in self._outputs.items()
        )
        return free.submits, {name: part.view(np.float32).reshape(shape) for name, part, shape in parts}

    def stop(self) -> None:
        self._made = []

    def _make(self) -> _Delivery:
        pages = mmap.mmap(-1, round_up(self._nbytes, mmap.PAGESIZE), flags=mmap.MAP_PRIVATE)
        np.frombuffer(pages, np.uint8).fill(0)
        buffer = Buffer(self._device, self._nbytes, Use.HOST_READS, self._closer, pages)
        return _Delivery(
            pages, self._record({block: Location(buffer, at) for block, at in self._offsets.items()})
        )


def _stop_all() -> None:
    """After a fork, the process may get copies of pages, while the GPU keeps the originals."""
    for each in list(_living):
        each.stop()


_living: weakref.WeakSet[Deliveries] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_all)
