"""What the translation of one layer can see and do."""

import math
import struct
from collections.abc import Container, Mapping
from dataclasses import dataclass

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn import expression
from netlap_engine.formats.ncnn.param import Entry
from netlap_engine.formats.ncnn.weights_file import Cursor
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops import Constant, Grid
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.weights import Shape, Weight

AUTOMATIC = -233  # ncnn's word for "work it out", "the rest" or "absent"
_SMALLEST_FLOAT_BITS = 1 << 23  # below this, an integer's bits would be a denormal float


@dataclass(frozen=True)
class Parameters:
    entry: Entry

    def integer(self, key: int, default: int = 0) -> int:
        return _whole(key, self.entry.values.get(key, default))

    def positive(self, key: int, what: str, default: int = 0) -> int:
        if (value := self.integer(key, default)) < 1:
            raise ModelError(f"{what} (parameter {key}) is {value}; it must be 1 or more")
        return value

    def choice(self, key: int, what: str, supported: range | tuple[int, ...], default: int = 0) -> int:
        if (value := self.integer(key, default)) not in supported:
            raise UnsupportedError(f"{what} {value} (parameter {key}) is not supported")
        return value

    def number(self, key: int, default: float = 0.0) -> float:
        value = self.entry.values.get(key, float(default))
        if isinstance(value, str | tuple):
            raise ModelError(f"parameter {key} must be one number")
        return _real(key, value, bits=self.entry.untyped)

    def integers(self, key: int) -> list[int]:
        return [_whole(key, item) for item in self._array(key)]

    def numbers(self, key: int) -> list[float]:
        """ncnn's own tools print some arrays of floats as integer bit patterns."""
        return [_real(key, item, bits=abs(item) >= _SMALLEST_FLOAT_BITS) for item in self._array(key)]

    def stated_shape(self, absent: int = 0) -> Shape:
        """The channel-first shape in the parameters for w, h, d and c. Inner ones may not be left out."""
        w, h, d, c = (self.integer(key, absent) for key in (0, 1, 11, 2))
        sizes = (w, h, c) if d == absent else (w, h, d, c)
        return (sizes[: sizes.index(absent)] if absent in sizes else sizes)[::-1]

    def _array(self, key: int) -> tuple[int | float, ...]:
        value = self.entry.values.get(key, ())
        if isinstance(value, str):
            raise ModelError(f"parameter {key} must be a list of numbers")
        return value if isinstance(value, tuple) else (value,)


@dataclass(frozen=True)
class Context(Parameters):
    graph: GraphBuilder
    cursor: Cursor
    requantised: dict[str, Grid]  # the blobs so far that hold bytes
    token_ids: Container[str]  # the blobs that hold int32
    past: Mapping[str, int]  # for each cache that was given no shape, how many tokens it holds

    @property
    def x(self) -> str:
        return self.entry.inputs[0]

    @property
    def shape(self) -> Shape:
        return self.graph.shape(self.x)

    def image(self, index: int = 0) -> tuple[int, int, int]:
        """A layer whose name ends in 1D takes channels x width, which is an image of one row."""
        shape = self.graph.shape(self.entry.inputs[index])
        if len(shape) != 3 - self.is_1d:
            wanted = "channels x width" if self.is_1d else "channels x height x width"
            raise UnsupportedError(f"it needs {wanted}, not {format_shape(shape)}")
        return shape[0], 1 if self.is_1d else shape[1], shape[-1]

    @property
    def is_1d(self) -> bool:
        return self.entry.type.endswith("1D")

    def reshaped(self, x: str, shape: Shape) -> str:
        return lowering.reshape(self.graph, x, shape)

    def constant(self, value: Weight) -> str:
        return self.graph.add(Constant(value.shape, value.dtype), weights={"value": value})

    def axis(self, written: int, rank: int | None = None) -> int:
        rank = len(self.shape) if rank is None else rank
        if not -rank <= written < rank:
            raise ModelError(f"a blob of {rank} dimensions has no axis {written}")
        return written % rank

    def evaluated(self, key: int) -> list[int]:
        """The results of the expression in a parameter, if it has one."""
        if not isinstance(text := self.entry.values.get(key) or "", str):
            raise ModelError(f"parameter {key} must be an expression in quotes")
        return expression.evaluate(text, [self.graph.shape(name) for name in self.entry.inputs])


def _whole(key: int, value: object) -> int:
    if not isinstance(value, int | float) or not abs(value) <= 2**31 or value != int(value):
        raise ModelError(f"parameter {key} must be a whole number, not {str(value)[:40]}")
    return int(value)


def _real(key: int, value: int | float, bits: bool) -> float:
    if bits and isinstance(value, int):
        (value,) = struct.unpack("<f", struct.pack("<I", value % 2**32))
    if math.isnan(value):
        raise ModelError(f"parameter {key} is not a number")
    return min(max(float(value), LOWEST), -LOWEST)
