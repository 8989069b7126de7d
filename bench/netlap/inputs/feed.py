"""What one model is fed: a shape for every input, and data for some."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from netlap.inputs import sizing
from netlap.inputs.constants import constants_among
from netlap.inputs.sizing import Unfit
from netlap.inputs.wishes import Number, Wishes
from netlap.shapes import Array, Shape, Shapes, format_shape
from netlap_engine.internal import formats

if TYPE_CHECKING:
    from PIL.Image import Image

T = TypeVar("T")

_MAX_ELEMENTS = 2**31 - 1
_TEXT = "object"


@dataclass(frozen=True)
class Feed:
    shapes: Shapes  # of every input, in the model's order
    types: dict[str, str] = field(default_factory=dict)
    given: dict[str, Array] = field(default_factory=dict)  # the others are synthetic
    batch: int | None = None

    @property
    def constants(self) -> dict[str, Array]:
        return constants_among(self.given, self.shapes)

    @cached_property
    def digest(self) -> str | None:
        """Of the given values, whatever file they came from."""
        digest = hashlib.sha256()
        for name, array in self.given.items():
            digest.update(repr((name, array.dtype.name, array.shape)).encode() + array.tobytes())
        return digest.hexdigest()[:12] if self.given else None


def feed_for(
    ports: Sequence[formats.Port],
    kind: formats.Format,
    wishes: Wishes,
    size: str | None = None,
    batch: int | None = None,
) -> Feed:
    """Wishes for inputs that the model lacks are passed over."""
    ports = [port for port in ports if not port.optional or port.name in (*wishes.shapes, *wishes.data)]
    known, data = _asked_shapes(ports, kind, wishes, size), _by_port(ports, wishes.data)
    for port, value in data.items():
        if isinstance(value, np.ndarray):
            known[port.name] = _shape_of_array(port, kind, value, known.get(port.name))
        elif not isinstance(value, Number) and port.name not in known and sizing.is_open(port):
            known[port.name] = _shape_of_picture(port, kind, value)
    shapes = sizing.completed(ports, known)
    for port in ports:
        _require_within_limit(port.name, shapes[port.name], batch)
        if port.dtype == _TEXT and port not in data:
            raise Unfit(f"the input {port.name!r} is no tensor of numbers, so give its data with --input")
    given = {port.name: _values(port, data[port], shapes[port.name]) for port in ports if port in data}
    if batch is not None and (batch > 1 or kind.has_batch):
        for name, axis in sizing.batch_axes(ports, kind).items():
            if name in given:  # its items in turn
                given[name] = given[name].take(range(batch), axis, mode="wrap")
            shapes[name] = (*shapes[name][:axis], batch, *shapes[name][axis + 1 :])
    return Feed(shapes, {port.name: port.dtype for port in ports}, given, batch)


def _by_port(ports: Sequence[formats.Port], wishes: Mapping[str | None, T]) -> dict[formats.Port, T]:
    named: dict[str | None, formats.Port] = {port.name: port for port in ports}
    if ports and ports[0].name not in wishes:
        named[None] = ports[0]
    return {named[name]: value for name, value in wishes.items() if name in named}


def _asked_shapes(
    ports: Sequence[formats.Port], kind: formats.Format, wishes: Wishes, size: str | None
) -> Shapes:
    known = {}
    for port, shape in _by_port(ports, wishes.shapes).items():
        known[port.name] = sizing.with_own_rank(port, kind, shape)
        if sizing.is_open(port):  # a file that fixes every axis may still run at another size
            sizing.require_fixed_axes(port, known[port.name])
    if size is not None and ports:
        if ports[0].name in known:
            raise Unfit(f"--size and --shape both size the input {ports[0].name!r}; give one of them")
        known[ports[0].name] = sizing.at_size(ports[0], kind, sizing.parse_size(size))
    return known


def _shape_of_array(port: formats.Port, kind: formats.Format, array: Array, asked: Shape | None) -> Shape:
    if array.size == 0:
        raise Unfit(f"the data for the input {port.name!r} is empty")
    shape = () if array.size == 1 and port.shape == () else sizing.with_own_rank(port, kind, array.shape)
    if asked is None and kind.has_batch:
        sizing.require_fixed_axes(port, shape)
    if asked not in (None, shape):
        has, wanted = format_shape(shape), format_shape(asked or ())
        raise Unfit(f"the data for the input {port.name!r} has the shape {has}, but {wanted} was asked for")
    return shape


def _shape_of_picture(port: formats.Port, kind: formats.Format, picture: "Image") -> Shape:
    """Its own size, on the axes that the file leaves open."""
    if port.shape is not None and len(port.shape) < 3:
        raise Unfit(f"{sizing.describe(port)}, so it is not a picture")
    shape = sizing.at_size(port, kind, picture.size)
    return tuple(
        own if isinstance(own, int) else axis for own, axis in zip(port.shape or shape, shape, strict=True)
    )


def _require_within_limit(name: str, shape: Shape, batch: int | None) -> None:
    if math.prod(shape) * (batch or 1) > _MAX_ELEMENTS:
        raise Unfit(
            f"the input {name!r} of {format_shape(shape)} is over the limit of {_MAX_ELEMENTS:,} values"
        )


def _values(port: formats.Port, value: "Array | Number | Image", shape: Shape) -> Array:
    if isinstance(value, Number):
        whole = isinstance(value, float) and value.is_integer() and abs(value) < 2**63
        return np.full(shape, _in_type(port, np.array(int(value) if whole else value)))
    return _in_type(port, value if isinstance(value, np.ndarray) else _pixels(port, value, shape)).reshape(
        shape
    )


def _in_type(port: formats.Port, array: Array) -> Array:
    """A float input takes any real numbers, and another takes the integers that it can hold."""
    kinds = "U" if port.dtype == _TEXT else "iub" if np.dtype(port.dtype).kind in "iub" else "fiub"
    if array.dtype.kind not in kinds and array.dtype.name != port.dtype:
        wanted = "text" if port.dtype == _TEXT else port.dtype
        raise Unfit(f"the input {port.name!r} takes {wanted}, but its data is {array.dtype.name}")
    with np.errstate(over="ignore"):
        result = array.astype(array.dtype if kinds == "U" else port.dtype, order="C")
    is_lost = result != array if kinds != "fiub" else np.isfinite(array) & ~np.isfinite(result)
    if (lost := array[is_lost]).size:
        raise Unfit(f"the input {port.name!r} takes {port.dtype}, which cannot hold {lost[0]}")
    return result


def _pixels(port: formats.Port, picture: "Image", shape: Shape) -> Array:
    """Stretched to the input: from 0 to 1 in floats, and over a byte's range in integers."""
    from netlap.vision.preparation import Preprocessing, prepare

    if len(shape) < 3 or not {shape[-3], shape[-1]} & {1, 3}:
        raise Unfit(f"the input {port.name!r} has the shape {format_shape(shape)}, so it is not a picture")
    pixels = np.broadcast_to(prepare(picture, shape[-3:], Preprocessing("stretch")).tensor, shape)
    if np.dtype(port.dtype).kind not in "iu":
        return pixels
    return np.asarray(np.rint(255 * pixels) - 128 * (port.dtype == "int8"), np.int16)
