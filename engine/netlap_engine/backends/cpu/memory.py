"""The memory behind a program's buffers."""

import contextlib
import mmap
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.views import Buffer, Packed
from netlap_engine.graph import Tensor
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.rounding import round_up
from netlap_engine.weights import Array

HUGE_PAGE = 2 << 20
CHUNK_ELEMENTS = 4 << 20  # small constants share 16 MiB mappings, so that they too get huge pages

_packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_packing = threading.Lock()


def allocate(elements: int) -> Array:
    """Zeros on a page boundary, in huge pages where the system gives them; untouched pages cost nothing."""
    large = 4 * elements >= HUGE_PAGE
    size = 4 * max(elements, 1) + (HUGE_PAGE if large else 0)
    try:
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        mapping = mmap.mmap(-1, size, **private)
    except OSError as error:
        raise MemoryError(f"cannot allocate {size / 2**20:,.0f} MiB: {error.strerror}") from None
    if large and hasattr(mmap, "MADV_HUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel built without them
            mapping.madvise(mmap.MADV_HUGEPAGE)
    memory = np.frombuffer(mapping, np.float32)
    return memory[-memory.ctypes.data % HUGE_PAGE // 4 if large else 0 :][:elements]


def already_packed(constants: Iterable[Packed]) -> int:
    """Bytes of these that some living program holds."""
    return 4 * sum({buffer.key: buffer.size for buffer in constants if buffer.key in _packed}.values())


class Memory:
    """Hands out the arrays of one program. Tests put guards around them by overriding its methods."""

    copies_up_to = 16 << 10  # bytes; copying so few takes less time than asking NumPy for an address

    def __init__(self) -> None:
        self._free = np.empty(0, np.float32)

    def block(self, elements: int) -> Array:
        return allocate(elements)

    def output(self, tensor: Tensor) -> Array:
        return np.empty(tensor.shape, tensor.dtype)

    def arena(self, lifetimes: Mapping[Buffer, Lifetime]) -> dict[Buffer, Array]:
        offsets, size = plan_arena(lifetimes, 4 * LINE)
        arena = self.block(size // 4)
        return {buffer: arena[offset // 4 :][: buffer.size] for buffer, offset in offsets.items()}

    def constant(self, buffer: Packed, all_constants: int) -> Array:
        """Packed now, or shared with a living program that has packed the same."""
        with _packing:
            array = _packed.get(buffer.key)
            if array is None:
                if buffer.size > len(self._free):
                    self._free = self.block(max(buffer.size, min(all_constants, CHUNK_ELEMENTS)))
                array, self._free = self._free[: buffer.size], self._free[round_up(buffer.size, LINE) :]
                buffer.fill(array)
                _packed[buffer.key] = array
            return array
