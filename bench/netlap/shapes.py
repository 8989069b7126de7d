"""Shapes as users write them, and as result files hold them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Shapes = dict[str, Shape]


def parse_shape(text: str) -> Shape | None:
    """`1x128`, or `scalar`. None if it is neither."""
    text = text.strip().lower()
    if re.fullmatch(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*", text):
        return tuple(map(int, text.split("x")))
    return () if text == "scalar" else None


def format_shape(shape: Sequence[int | str | None]) -> str:
    """An axis that a model leaves open shows as its name, or as `?`."""
    return "x".join("?" if axis is None else str(axis) for axis in shape) or "scalar"


def describe_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """`3x416x416`, with `+` between the shapes of several tensors."""
    return "+".join(map(format_shape, shapes.values()))
