"""What a tensor of the file has become.

The graph's images are channel-first. A tensor stays in the axis order that its maker left it in until a
reader needs another, so a run of image operators has no transposes, and those that the file has may cancel.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from netlap_engine.formats.constants import Coded, Known
from netlap_engine.weights import Shape

CHANNELS_FIRST = (0, 3, 1, 2)


@dataclass(frozen=True)
class Computed:
    """Axis i of the graph's tensor is axis `order[i]` of the file's. Quantised values are real numbers."""

    name: str
    order: Shape
    imaginary: str | None = None  # of a complex tensor, whose real part is `name`

    def file_shape(self, shape: Shape) -> Shape:
        return permuted(shape, inverse(self.order))


@dataclass(frozen=True)
class Constant:
    stored: Known | Coded
    key: Hashable

    @property
    def shape(self) -> Shape:
        return (self.stored.codes if isinstance(self.stored, Coded) else self.stored).shape


Value = Computed | Constant


def file_order(rank: int) -> Shape:
    return tuple(range(rank))


def permuted(items: Sequence[int], order: Sequence[int]) -> Shape:
    return tuple(items[axis] for axis in order)


def inverse(order: Shape) -> Shape:
    return tuple(map(order.index, range(len(order))))
