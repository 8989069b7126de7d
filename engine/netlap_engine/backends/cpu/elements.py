"""How values lie in memory: as floats of 32 or 16 bits, integers, truth values, or the codes of a grid."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.ops import Grid
from netlap_engine.rounding import ceil_div

LINE_BYTES = 64


@dataclass(frozen=True)
class Prescaled(Grid):
    """For a kernel whose results are counted in steps already, and stay within 2^31: storing only rounds."""

    scale: float = 1.0
    halves_away: bool = False


@dataclass(frozen=True)
class Element:
    """`name` is NumPy's for the type, or "bfloat16". Without a grid, integers stand for themselves."""

    name: str
    grid: Grid | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("uint16" if self.name == "bfloat16" else self.name)

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def per_line(self) -> int:
        return LINE_BYTES // self.size

    @property
    def is_integer(self) -> bool:
        return "int" in self.name

    @property
    def is_exact(self) -> bool:
        """Whether it is an integer or a truth value that stands for itself."""
        return self.grid is None and "float" not in self.name

    def words(self, count: int) -> int:
        """Memory is handed out in 4-byte words."""
        return ceil_div(count * self.size, 4)

    def stored(self, code: int) -> int:
        """Unsigned types hold a code plus 128, which is the form that x86's dot products take."""
        return code + 128 * self.name.startswith("u")

    @property
    def zero(self) -> int:
        """What is stored for the value 0."""
        return self.stored(self.grid.zero) if self.grid else 0

    def encoded(self, values: NDArray[Any]) -> NDArray[Any]:
        """Constants in this type, which has no grid."""
        if self.name == "bfloat16":
            bits = np.asarray(values, np.float32).view(np.uint32)
            return np.asarray((bits + (0x7FFF + (bits >> 16 & 1))) >> 16, np.uint16)  # halves to even
        with np.errstate(over="ignore"):  # an infinity, as on any fp16 device
            return values.astype(self.dtype, copy=False)


FLOAT32, FLOAT16, BFLOAT16 = Element("float32"), Element("float16"), Element("bfloat16")
INT8, INT16, INT32, INT64 = Element("int8"), Element("int16"), Element("int32"), Element("int64")
