"""Copies floats as halves, for a GPU's input. NumPy takes ten times as long as the bus does."""

import ctypes
from collections.abc import Callable

import numpy as np

from netlap_engine.backends.cpu import isa
from netlap_engine.backends.cpu.compiler import Library
from netlap_engine.backends.cpu.elements import FLOAT16, FLOAT32
from netlap_engine.backends.cpu.kernels.base import LINE, Typed
from netlap_engine.backends.cpu.kernels.maps import Map
from netlap_engine.backends.cpu.kernels.strided import Axis
from netlap_engine.rounding import round_up
from netlap_engine.weights import Array, Values

_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_void_p)


def can_halve() -> bool:
    return bool(isa.supported()) and isa.choose().converts_fp16


def halving_into(target: Values) -> Callable[[Array], None]:
    """It fills the target, which it does not keep alive, from a contiguous array of that size."""
    kernel = Map((), Axis(target.size, (1, 1)), round_up(target.size, 4 * LINE), 0, 1, ())
    function = Typed(kernel, (FLOAT16, FLOAT32))
    library, table = Library(isa.choose(), [function]), np.array([target.ctypes.data, 0], np.int64)
    call, address = _CALL(library.addresses[function]), table.ctypes.data

    def fill(values: Array, _code: Library = library) -> None:
        table[1] = values.ctypes.data
        call(address, 0, None)

    return fill
