"""Weights in the order in which kernels read them. Packing reads a slab of filters at a time."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.cpu.elements import FLOAT32, INT32, Element
from netlap_engine.backends.cpu.kernels import cook_toom
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.stem import steps_across
from netlap_engine.backends.cpu.views import Packed, View, channels_last
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Array, Computed, Shape, Weight

Memory = NDArray[Any]


def _packed(size: int, key: Hashable, fill: Callable[[Memory], None], element: Element = FLOAT32) -> View:
    """`fill` is given `size` zeroed elements."""
    key = (size, element.name, key)
    buffer = Packed(element.words(size), key, lambda words: fill(words.view(element.dtype)[:size]))
    return View(buffer, (size,), (1,), 0, element)


def zeros(size: int, element: Element = FLOAT32) -> View:
    def fill(memory: Memory) -> None:
        if element.zero:  # otherwise its pages need not be touched
            memory[:] = element.zero

    return _packed(1 << (size + LINE).bit_length(), ("zeros", element.zero), fill, element)


def table(values: Memory) -> View:
    """In 32-bit words, bit for bit."""

    def fill(memory: Array) -> None:
        memory.view(values.dtype)[: values.size] = values.ravel()

    return _packed(ceil_div(values.nbytes, 4), ("table", values.tobytes()), fill)


def vector(weight: Weight | None, size: int) -> View:
    """A value for each channel (zero without a weight), and enough after them to read whole vectors."""
    if weight is None:
        return zeros(size)

    def fill(memory: Array) -> None:
        memory[:size] = weight.load()

    return _packed(size + LINE, ("vector", weight.key), fill)


def compensation(codes: Weight, zero: int) -> View:
    """For each filter, minus what it makes of an input that is `zero` throughout. Sums wrap around alike."""

    def fill(memory: Memory) -> None:
        for start, slab in codes.slabs() if zero else ():
            sums = slab.reshape(len(slab), -1).sum(1, dtype=np.float64).astype(np.int64)
            memory[start : start + len(slab)] = (-zero * sums).astype(np.int32)

    return _packed(codes.shape[0] + LINE, ("compensation", codes.key, zero), fill, INT32)


def as_stored(weight: Weight, shape: Shape, as_image: bool) -> View:
    order = channels_last(len(shape)) if as_image else tuple(range(len(shape)))

    def fill(memory: Array) -> None:
        memory[:] = weight.load().reshape(shape).transpose(order).ravel()

    element = Element(weight.dtype)
    buffer = _packed(weight.size, ("constant", weight.key, shape, order), fill, element).buffer
    return View(buffer, shape, View.fresh(shape, order, padded=False).strides, 0, element)


def copied(source: View, like: View) -> View:
    """A constant's values, laid out as a fresh view is."""
    original = source.buffer
    assert isinstance(original, Packed)

    def values(memory: Array, view: View) -> Array:
        return np.lib.stride_tricks.as_strided(
            memory[view.offset :], view.shape, [4 * s for s in view.strides]
        )

    def fill(memory: Array) -> None:
        original.fill(whole := np.zeros(original.size, np.float32))
        values(memory, like)[...] = values(whole, source)

    key = "copied", original.key, source.offset, source.shape, source.strides, like.strides
    return replace(like, buffer=_packed(like.buffer.size, key, fill).buffer)


def _padded(values: Memory, axis: int, size: int) -> Memory:
    if values.shape[axis] == size:
        return values
    return np.pad(values, [(0, (size - values.shape[axis]) * (each == axis)) for each in range(values.ndim)])


def _in_panels(filters: Memory, width: int) -> Memory:
    """(filters, ...) as (panels, width, ...), the last panel filled up with zeros."""
    return _padded(filters, 0, round_up(len(filters), width)).reshape(-1, width, *filters.shape[1:])


def _in_steps(values: Memory, arithmetic: Arithmetic) -> Memory:
    """With the weights of one step, which are adjacent along the last axis, as one item."""
    return np.ascontiguousarray(values).view(f"u{arithmetic.pack * arithmetic.weights.size}")


def panels(
    weight: Weight, channels: int, groups: int, width: int, arithmetic: Arithmetic, steps: int
) -> View:
    """[group][panel][step][filter of the panel][weight of the step], from filters that are (channels, taps).

    The steps go through the taps and, within each, the channels; zeros follow.
    """
    filters, element, depth = weight.shape[0] // groups, arithmetic.weights, steps * arithmetic.pack

    def fill(memory: Memory) -> None:
        target = _in_steps(memory, arithmetic).reshape(groups, -1, steps, width)
        for start, slab in weight.slabs(width if groups == 1 else filters):
            by_tap = element.encoded(slab).reshape(len(slab), channels, -1).transpose(0, 2, 1)
            in_order = _in_steps(_padded(by_tap.reshape(len(slab), -1), 1, depth), arithmetic)
            for index, rows in enumerate(in_order.reshape(-1, min(len(slab), filters), steps)):
                group, first = divmod(start + index * filters, filters)
                packed = _in_panels(rows, width).transpose(0, 2, 1)
                target[group, first // width :][: len(packed)] = packed

    key = "panels", weight.key, channels, groups, width, arithmetic.pack
    return _packed(groups * round_up(filters, width) * depth, key, fill, element)


def winograd_panels(weight: Weight, scheme: cook_toom.Scheme, width: int, arithmetic: Arithmetic) -> View:
    """[position][panel][step of channels][filter of the panel][weight of the step], transformed."""
    (filters, channels), element, pack = weight.shape[:2], arithmetic.weights, arithmetic.pack
    matrix = np.array(scheme.transforms.filter)
    transform = (np.kron(matrix, matrix) if scheme.is_square else matrix).astype(np.float32)
    positions, taps = transform.shape

    def fill(memory: Memory) -> None:
        target = memory.reshape(positions, -1)
        for start, slab in weight.slabs(width):
            by_tap = _in_panels(slab.reshape(-1, channels // pack, pack, taps), width)
            by_tap = by_tap.transpose(0, 2, 1, 3, 4).reshape(-1, taps)
            part = target[:, start * channels :][:, : len(by_tap)]
            if element == FLOAT32:
                np.matmul(transform, by_tap.T, out=part)
            else:
                part[:] = element.encoded(transform @ by_tap.T)

    size = positions * round_up(filters, width) * channels
    return _packed(size, ("winograd", weight.key, scheme, width, pack), fill, element)


def rotations(weight: Weight, arithmetic: Arithmetic) -> View:
    """As `Depthwise` reads them. Lane c of turn t is what channel c gives to the one t further on."""
    (filters, group, height, width), lanes, pack = weight.shape, arithmetic.lanes, arithmetic.pack
    steps = ceil_div(height, pack)

    def fill(memory: Memory) -> None:
        values = _padded(arithmetic.weights.encoded(weight.load()), 2, steps * pack)
        channel, turn = np.indices((filters, group))
        receiver = channel - channel % group + (channel + turn) % group
        turned = values[receiver, channel % group].reshape(filters, group, steps, pack, width)
        memory[:] = _in_panels(turned, lanes).transpose(0, 3, 5, 2, 1, 4).ravel()

    size = round_up(filters, lanes) * group * steps * pack * width
    return _packed(size, ("rotations", weight.key, lanes, pack), fill, arithmetic.weights)


def stem_panels(weight: Weight, window: Window, width: int, arithmetic: Arithmetic) -> View:
    """`panels` in the order of `Stem.offsets`."""
    (filters, channels, height, _), pack = weight.shape, arithmetic.pack
    across, gap = steps_across(window, pack), window.dilation[1] if pack > 1 else 1

    def in_order(values: Array) -> Array:
        spread = np.zeros((filters, channels, height, across * pack), np.float32)
        spread[..., : window.kernel[1] * gap : gap] = values
        return spread.reshape(filters, channels, height, across, pack).transpose(0, 2, 3, 1, 4)

    steps = height * across * channels
    ordered = Computed((filters, steps * pack), ("stem", pack, gap), in_order, weight)
    return panels(ordered, steps * pack, 1, width, arithmetic, steps)
