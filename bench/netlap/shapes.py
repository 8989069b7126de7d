"""Shapes as users write them, and as result files hold them."""

from collections.abc import Mapping, Sequence

Shape = tuple[int, ...]
Shapes = dict[str, Shape]


def format_shape(shape: Sequence[int | str | None]) -> str:
    """An axis that a model leaves open shows as its name, or as `?`."""
    return "x".join("?" if axis is None else str(axis) for axis in shape) or "scalar"


def describe_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """`3x416x416`, with `+` between the shapes of several tensors."""
    return "+".join(map(format_shape, shapes.values()))
