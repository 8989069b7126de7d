"""The values of a model's constant tensors: views of the file, unless they are sparse or packed."""

import math
from collections.abc import Hashable

import numpy as np

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.constants import Budget, Coded, Known
from netlap_engine.formats.tflite.model import Level, Sparsity, Tensor
from netlap_engine.formats.tflite.values import Constant
from netlap_engine.graph import MAX_TENSOR_ELEMENTS, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape

_PLAIN_TYPES = (
    *("float16", "float32", "float64", "bool"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
)
_PACKED_TYPES = {"int4": "uint8", "bfloat16": "uint16"}


def read(tensor: Tensor, key: Hashable, budget: Budget) -> Constant:
    if tensor.is_variable:
        budget.spend(tensor.shape)
        return Constant(np.zeros(tensor.shape, np.float32), key)
    require(bool(tensor.data or tensor.sparsity) or 0 in tensor.shape, "no earlier operator makes it")
    return constant(tensor, _stored_values(tensor, budget), key)


def constant(tensor: Tensor, stored: Known, key: Hashable) -> Constant:
    return Constant(coded(tensor, stored) if tensor.is_quantized else stored, key)


def _stored_values(tensor: Tensor, budget: Budget) -> Known:
    if math.prod(size or 1 for size in tensor.shape) > MAX_TENSOR_ELEMENTS:
        raise ModelError(
            f"its shape {format_shape(tensor.shape)} is over the limit of {MAX_TENSOR_ELEMENTS:,} values"
        )
    if tensor.type not in (*_PLAIN_TYPES, *_PACKED_TYPES):
        raise UnsupportedError(f"constants of type {tensor.type} are not supported")
    if tensor.sparsity is None:
        return _flat_values(tensor, math.prod(tensor.shape)).reshape(tensor.shape)
    budget.spend(tensor.shape)
    places = _places(tensor.sparsity, tensor.shape)
    values = _flat_values(tensor, len(places[0]))
    dense = np.zeros(tensor.shape, values.dtype)
    dense[tuple(places)] = values
    return dense


def coded(tensor: Tensor, codes: Known) -> Coded:
    assert tensor.quantization
    scales, zeros, axis = (
        tensor.quantization.scales,
        tensor.quantization.zero_points,
        tensor.quantization.axis,
    )
    axis = 0 if codes.ndim == 1 else axis
    require(
        (len(scales) == 1 or codes.shape[axis:][:1] == (len(scales),)) and len(zeros) in (1, len(scales)),
        f"{len(scales)} scales and {len(zeros)} zero points do not fit {format_shape(codes.shape)}",
    )
    shape = [len(scales) if index == axis % max(codes.ndim, 1) else 1 for index in range(codes.ndim)]
    return Coded(codes, scales.reshape(shape), np.resize(zeros, len(scales)).reshape(shape))


def _flat_values(tensor: Tensor, count: int) -> Known:
    data, dtype = tensor.data or b"", np.dtype(_PACKED_TYPES.get(tensor.type, tensor.type))
    needed = (count + 1) // 2 if tensor.type == "int4" else count * dtype.itemsize
    require(len(data) >= needed, f"it has {len(data):,} bytes, but its {count:,} values need {needed:,}")
    values = np.frombuffer(data[:needed], dtype.newbyteorder("<"))
    if tensor.type == "int4":  # two in a byte, the first in its low half
        return np.stack([values << 4, values], -1).view(np.int8).ravel()[:count] >> 4
    return (values.astype(np.uint32) << 16).view(np.float32) if tensor.type == "bfloat16" else values


def _places(sparsity: Sparsity, shape: Shape) -> list[Known]:
    """For each axis, where each stored value lies along it."""
    rank, order, blocked = len(shape), sparsity.order, sparsity.blocked_axes
    require(
        rank > 0
        and sorted(order) == list(range(len(sparsity.levels))) == list(range(rank + len(blocked)))
        and len(set(blocked) & set(range(rank))) == len(blocked),
        "the levels of its sparse form do not fit its axes",
    )
    along: list[Known] = []  # for each level so far
    for level in sparsity.levels:
        parents, positions = _children(level, len(along[0]) if along else 1, math.prod(shape))
        along = [*(each[parents] for each in along), positions]
    places = [along[order.index(axis)] for axis in range(rank)]
    for index, axis in enumerate(blocked):
        inner = order.index(rank + index)
        places[axis] = places[axis] * sparsity.levels[inner].dense_size + along[inner]
    require(
        all(((each >= 0) & (each < size)).all() for each, size in zip(places, shape, strict=True)),
        "its sparse form has a value outside its shape",
    )
    return places


def _children(level: Level, count: int, most: int) -> tuple[Known, Known]:
    """For each entry of a level: which of the `count` entries above it belongs to, and its position."""
    if level.segments is None or level.indices is None:
        require(0 < level.dense_size * max(count, 1) <= most, "its sparse form is larger than its shape")
        return np.divmod(np.arange(count * level.dense_size), level.dense_size)
    lengths: Known = np.diff(level.segments.astype(np.int64))
    require(
        len(lengths) == count and lengths.min(initial=0) >= 0 and lengths.sum() == len(level.indices),
        "the segments of its sparse form do not fit its indices",
    )
    return np.arange(count).repeat(lengths), level.indices.astype(np.int64)
