"""Checks that shape rules share. Generated code trusts whatever passes them."""

from collections.abc import Mapping, Sequence

import numpy as np

from netlap_engine.errors import ModelError
from netlap_engine.graph import format_shape
from netlap_engine.weights import Shape


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ModelError(message)


def image(shape: Shape) -> tuple[int, int, int]:
    """Channels, height and width of a tensor that must be one image."""
    require(
        len(shape) >= 3 and all(size == 1 for size in shape[:-3]),
        f"expected one image (channels x height x width), got {format_shape(shape)}",
    )
    return shape[-3], shape[-2], shape[-1]


def require_axis(axis: int, shape: Shape) -> None:
    require(0 <= axis < len(shape), f"a tensor of shape {format_shape(shape)} has no axis {axis}")


def require_groups(groups: int, channels: int, filters: int) -> None:
    require(
        groups >= 1 and channels % groups == 0 and filters % groups == 0,
        f"{groups} groups do not divide {channels} channels and {filters} filters",
    )


def require_weights(given: Mapping[str, Shape], **wanted: Shape) -> None:
    """Every wanted weight is there with its shape, except that a bias may be absent."""
    for role, shape in wanted.items():
        if role in given:
            require(
                given[role] == shape,
                f"its {role} has shape {format_shape(given[role])}, expected {format_shape(shape)}",
            )
        else:
            require(role == "bias", f"it has no {role}")


def broadcast(shapes: Sequence[Shape], action: str) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ModelError(
            f"cannot {action} tensors of shapes {' and '.join(map(format_shape, shapes))}"
        ) from None


def common_type(dtypes: Sequence[str]) -> str:
    require(len(set(dtypes)) == 1, f"its operands differ in type: {' and '.join(dtypes)}")
    return dtypes[0]


def number_type(dtypes: Sequence[str]) -> str:
    require("bool" not in dtypes, "it computes on numbers, not on bool")
    return common_type(dtypes)
