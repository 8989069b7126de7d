"""Whole shapes for a model's inputs, from what its file declares and what the user adds."""

from collections.abc import Mapping, Sequence

from netlap.shapes import Shape, Shapes, format_shape, parse_shape
from netlap_engine import UsageError
from netlap_engine.internal import formats

_CHANNELS = (1, 3, 4)


class Unfit(UsageError):
    """One model cannot take what was asked for. The others of a sweep may."""


def parse_size(size: str) -> Shape:
    if not (numbers := parse_shape(size)):
        raise UsageError(f"bad size {size!r}; write 416, WIDTHxHEIGHT such as 640x480, or CxHxW in full")
    return numbers


def at_size(port: formats.Port, kind: formats.Format, numbers: Shape) -> Shape:
    """`416` is a square, `640x480` is width by height, and three or more numbers are the whole shape."""
    if len(numbers) > 2:
        if len(numbers) == 3 and _has_channels_last(port, kind) and numbers[0] in _CHANNELS:
            numbers = numbers if numbers[2] in _CHANNELS else (*numbers[1:], numbers[0])
        return with_own_rank(port, kind, numbers)
    declared = port.shape if port.shape is not None else (None,) * len(kind.picture_axes)
    if len(declared) < 3:
        if len(declared) == len(numbers):
            return numbers
        raise Unfit(f"{describe(port)}, so it is not a picture; give its whole shape with --shape")
    leading = tuple(axis if isinstance(axis, int) else 1 for axis in declared[:-3])
    last = _has_channels_last(port, kind)
    channels = declared[-1 if last else -3]
    channels, extent = channels if isinstance(channels, int) else 3, (numbers[-1], numbers[0])
    return (*leading, *extent, channels) if last else (*leading, channels, *extent)


def with_own_rank(port: formats.Port, kind: formats.Format, shape: Shape) -> Shape:
    """A batch of one may be written or left out, whatever the format."""
    rank = len(shape) if port.shape is None else len(port.shape)
    if not kind.has_batch:  # such a format's shapes are only suggestions
        return shape[1:] if len(shape) == rank + 1 and shape[0] == 1 else shape
    if port.shape and len(shape) == rank - 1 and not (isinstance(port.shape[0], int) and port.shape[0] > 1):
        return (1, *shape)
    if len(shape) != rank:
        raise Unfit(f"{describe(port)}, so not {format_shape(shape)}")
    return shape


def require_fixed_axes(port: formats.Port, shape: Shape) -> None:
    if any(isinstance(own, int) and own != axis for own, axis in zip(port.shape or (), shape, strict=False)):
        raise Unfit(f"{describe(port)}, so not {format_shape(shape)}")


def is_open(port: formats.Port) -> bool:
    """Beyond its first axis."""
    return port.shape is None or not all(isinstance(axis, int) for axis in port.shape[1:])


def completed(ports: Sequence[formats.Port], known: Mapping[str, Shape]) -> Shapes:
    """Axes of one name have one length, and an open first axis is 1."""
    lengths: dict[int | str | None, int] = {}
    for port in ports:
        for axis, length in zip(port.shape or (), known.get(port.name, ()), strict=False):
            if isinstance(axis, str):
                lengths.setdefault(axis, length)
    for port in ports:
        if port.shape and isinstance(port.shape[0], str):
            lengths.setdefault(port.shape[0], 1)
    return {
        port.name: known[port.name] if port.name in known else _filled(port, lengths, port is ports[0])
        for port in ports
    }


def batch_axes(ports: Sequence[formats.Port], kind: formats.Format) -> dict[str, int]:
    """The first input's first axis, and in each other input the axis that is declared alike."""
    if not kind.has_batch:
        raise Unfit(f"{kind.title} models have no batch axis; --batch needs one such as ONNX's or TFLite's")
    if not ports or ports[0].shape == ():
        raise Unfit("the model's first input has no axis for a batch")
    batch = (ports[0].shape or (None,))[0]
    axes = {ports[0].name: 0}
    for port in ports[1:]:
        alike = (port.shape or ())[: None if isinstance(batch, str) else 1]
        if batch in alike and (port.shape != (1,) or ports[0].shape == (1,)):
            axes[port.name] = alike.index(batch)
    return axes


def describe(port: formats.Port) -> str:
    shape = "no shape" if port.shape is None else f"the shape [{', '.join(map(_axis, port.shape))}]"
    return f"the input {port.name!r} has {shape}"


def _axis(axis: int | str | None) -> str:
    return "?" if axis is None else str(axis)


def _filled(port: formats.Port, lengths: Mapping[int | str | None, int], is_first: bool) -> Shape:
    axes = [
        axis if isinstance(axis, int) else lengths.get(axis, int(index == 0))
        for index, axis in enumerate(port.shape or ())
    ]
    if port.shape is None or not all(axes):
        example = "x".join(str(axis or "N") for axis in axes) or "CxHxW"
        size = "--size, " * (is_first and len(axes) not in (1, 2))
        raise Unfit(f"{describe(port)}; give {size}--shape {port.name}={example}, or its data with --input")
    return tuple(axes)


def _has_channels_last(port: formats.Port, kind: formats.Format) -> bool:
    """A network from Keras has, even as ONNX."""
    shape = port.shape or ()
    if len(shape) >= 3 and kind.has_batch and (shape[-1] in _CHANNELS) != (shape[-3] in _CHANNELS):
        return shape[-1] in _CHANNELS
    return kind.channels_last
