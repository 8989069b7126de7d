"""The memory behind a program's buffers."""

import contextlib
import functools
import mmap
import threading
import weakref
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np

from netlap_engine import mapped
from netlap_engine.backends.cpu.crew import Crew
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.views import Buffer, Packed
from netlap_engine.graph import Tensor
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.rounding import round_up
from netlap_engine.weights import Array

HUGE_PAGE = 2 << 20
WORTH_A_HUGE_PAGE = 64 << 10  # small pages crowd some sets of L2, and other ones in every process
MOST_PACKERS = 4  # threads; each holds a few slabs of weights
CHUNK_ELEMENTS = 4 << 20  # small constants share 16 MiB mappings, so that they too get huge pages

_packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_packing = threading.Lock()


def allocate(elements: int) -> Array:
    """Zeros on a page boundary, in huge pages where the system gives them; untouched pages cost nothing."""
    large = 4 * elements >= WORTH_A_HUGE_PAGE
    size = round_up(4 * elements, HUGE_PAGE) + HUGE_PAGE if large else 4 * max(elements, 1)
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


def _fill(buffer: Packed, array: Array) -> None:
    buffer.fill(array)
    if array.nbytes >= HUGE_PAGE // 4:
        mapped.release_pages()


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

    def constants(self, buffers: Sequence[Packed], elements: int) -> dict[Buffer, Array]:
        """Packed now, or shared with a living program that has packed the same. `elements` is of them all."""
        with _packing:
            arrays = {each.key: array for each in buffers if (array := _packed.get(each.key)) is not None}
            with Crew(MOST_PACKERS) as crew:
                for buffer in buffers:
                    if buffer.key not in arrays:
                        arrays[buffer.key] = self._room(buffer.size, elements)
                        crew.add(functools.partial(_fill, buffer, arrays[buffer.key]))
            _packed.update(arrays)
        return {buffer: arrays[buffer.key] for buffer in buffers}

    def _room(self, size: int, all_constants: int) -> Array:
        if size > len(self._free):
            self._free = self.block(max(size, min(all_constants, CHUNK_ELEMENTS)))
        array, self._free = self._free[:size], self._free[round_up(size, LINE) :]
        return array
