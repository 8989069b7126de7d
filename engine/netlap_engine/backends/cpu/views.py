"""Where a tensor's values lie. Slices, transposes and most reshapes are just other views of one buffer."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

from netlap_engine.backends.cpu.elements import FLOAT32, INT64, Element
from netlap_engine.backends.cpu.kernels.base import Image, pitch_for
from netlap_engine.ops import Grid
from netlap_engine.weights import Array, Shape


@dataclass(eq=False)
class Buffer:
    """`size` 4-byte words in the arena, unless a subclass says otherwise."""

    size: int


@dataclass(eq=False)
class External(Buffer):
    """The caller's array for an input or output, which is another one in every run."""

    name: str
    is_output: bool


@dataclass(eq=False)
class Packed(Buffer):
    """Constant data that `fill` writes into zeroed memory, once for all programs that use the same key."""

    key: Hashable
    fill: Callable[[Array], None]


@dataclass(eq=False)
class Faults(Buffer):
    """64-bit words in which a kernel leaves a value that is out of range. Zero never is.

    Each has a function that makes the error out of that value.
    """

    errors: Sequence[Callable[[int], Exception]]


@dataclass(eq=False)
class RowCount(Buffer):
    """A 32-bit word in which a kernel says how many rows of an output it has filled."""

    output: str


@dataclass(frozen=True)
class View:
    buffer: Buffer
    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0
    element: Element = FLOAT32

    @classmethod
    def contiguous(cls, buffer: Buffer, shape: Shape, element: Element = FLOAT32) -> View:
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return cls(buffer, shape, strides, 0, element)

    @classmethod
    def of_faults(cls, *errors: Callable[[int], Exception]) -> View:
        return cls.contiguous(Faults(INT64.words(len(errors)), errors), (len(errors),), INT64)

    @classmethod
    def fresh(
        cls, shape: Shape, order: Sequence[int] | None = None, padded: bool = True, element: Element = FLOAT32
    ) -> View:
        """In a new buffer, with its axes in `order` from outermost to innermost (by default, as listed)."""
        strides, size = [0] * len(shape), 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = size
            size *= pitch_for(shape[axis], element) if padded else shape[axis]
            padded = False  # only the innermost axis, so that pixels and rows stay evenly spaced
        return cls(Buffer(element.words(size)), shape, tuple(strides), 0, element)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def order(self) -> tuple[int, ...]:
        """The axes from outermost to innermost. Those of size 1 come first."""
        return tuple(sorted(range(len(self.shape)), key=lambda a: (self.shape[a] > 1, -abs(self.strides[a]))))

    @property
    def image(self) -> Image:
        (channels, height, width), (channel, row, pixel) = self.shape[-3:], self.strides[-3:]
        pixel = pixel if width > 1 else row if height > 1 else channels
        return Image(
            channels,
            height,
            width,
            row if height > 1 else width * pixel,
            pixel,
            channel if channels > 1 else 1,
        )

    @property
    def is_in_arena(self) -> bool:
        return type(self.buffer) is Buffer

    def on(self, grid: Grid) -> View:
        """The same codes, standing for other values."""
        return replace(self, element=replace(self.element, grid=grid))

    @property
    def unscaled(self) -> View:
        """For a kernel that has no use for the scale: layers that differ only in it then share their code."""
        return self.on(replace(grid, scale=1.0)) if (grid := self.element.grid) else self

    def reserve(self, reach: int) -> None:
        """Make the buffer long enough for a kernel that reads `reach` elements, some beyond the view."""
        assert self.is_in_arena
        self.buffer.size = max(self.buffer.size, self.element.words(self.offset + reach))

    def sliced(self, ranges: Sequence[range]) -> View:
        offset = self.offset + sum(
            kept.start * stride for kept, stride in zip(ranges, self.strides, strict=True)
        )
        strides = tuple(kept.step * stride for kept, stride in zip(ranges, self.strides, strict=True))
        return replace(self, shape=tuple(map(len, ranges)), strides=strides, offset=offset)

    def part(self, axis: int, kept: range) -> View:
        return self.sliced([kept if index == axis else range(size) for index, size in enumerate(self.shape)])

    def transposed(self, order: Sequence[int]) -> View:
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return replace(self, shape=shape, strides=strides)

    def broadcast(self, shape: Shape) -> View:
        kept = tuple(stride if size > 1 else 0 for size, stride in zip(self.shape, self.strides, strict=True))
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(kept)) + kept)

    def reshaped(self, shape: Shape) -> View | None:
        """The same values in row-major order under another shape, if strides can express that."""
        runs: list[list[int]] = []  # [size, stride] of each evenly spaced run of axes, innermost last
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size > 1 and runs and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            elif size > 1:
                runs.append([size, stride])
        strides = []
        for size in reversed(shape):
            strides.append(runs[-1][1] if size > 1 else 1)
            if size > 1:
                left, remainder = divmod(runs[-1][0], size)
                if remainder:
                    return None
                runs[-1:] = [[left, runs[-1][1] * size]] if left > 1 else []
        return replace(self, shape=shape, strides=tuple(reversed(strides)))

    def split(self, shape: Shape) -> View:
        """`reshaped`, where that is known to work, as when axes are only split."""
        view = self.reshaped(shape)
        assert view is not None
        return view


def channels_last(rank: int) -> tuple[int, ...]:
    return (*range(rank - 3), rank - 2, rank - 1, rank - 3)
