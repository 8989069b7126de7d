"""Layers that several formats have, built from the operators that every back end has kernels for.

A function that takes `graph` appends nodes to it, and returns the tensor that holds the result.
"""

import functools
import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine import ops
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import image, require
from netlap_engine.ops.reduction import LOWEST
from netlap_engine.ops.window import MAX_EXTENT
from netlap_engine.weights import Array, Computed, Shape, Stored, Unset, Weight, as_weight

MAX_NEIGHBOURS = 1024  # that a local response normalisation sums: each becomes two nodes


def filled(count: int, value: float) -> Weight:
    """A vector of one repeated value."""
    return Stored(np.broadcast_to(np.float32(value), count), ("filled", count, value))


def derived(weight: Weight, shape: Shape, label: Hashable, function: Callable[[Array], Array]) -> Weight:
    """A rearranged weight. One without values stays so, to be given synthetic ones."""
    return Unset(shape) if isinstance(weight, Unset) else Computed(shape, label, function, weight)


def constant(graph: GraphBuilder, values: ArrayLike, dtype: str = "float32") -> str:
    """For small tensors, which are told apart by their bytes."""
    array = np.asarray(values, dtype)
    weight = as_weight(array, ("constant", dtype, array.shape, array.tobytes()))
    return graph.add(ops.Constant(array.shape, dtype), weights={"value": weight})


def cast(graph: GraphBuilder, x: str, dtype: str) -> str:
    return x if graph.dtype(x) == dtype else graph.add(ops.Cast(dtype), x)


def transpose(graph: GraphBuilder, x: str, order: Sequence[int]) -> str:
    return x if list(order) == list(range(len(graph.shape(x)))) else graph.add(ops.Transpose(tuple(order)), x)


def broadcast(graph: GraphBuilder, x: str, shape: Shape) -> str:
    return x if graph.shape(x) == shape else graph.add(ops.Broadcast(shape), x)


def tile(graph: GraphBuilder, x: str, repeats: Sequence[int]) -> str:
    """The whole tensor again and again, as often along each axis as `repeats` says."""
    shape = list(graph.shape(x))
    require(
        len(repeats) == len(shape) and min(repeats, default=1) >= 1,
        f"cannot repeat {format_shape(shape)} by {list(repeats)}",
    )
    for axis, count in enumerate(repeats):
        if count > 1:
            outer, inner = math.prod(shape[:axis]), math.prod(shape[axis:])
            x = broadcast(graph, reshape(graph, x, (outer, 1, inner)), (outer, count, inner))
            shape[axis] *= count
    return reshape(graph, x, tuple(shape))


def reshape(graph: GraphBuilder, x: str, shape: Shape) -> str:
    return x if graph.shape(x) == shape else graph.add(ops.Reshape(shape), x)


def cut(graph: GraphBuilder, x: str, axis: int, kept: range) -> str:
    shape = graph.shape(x)
    return x if kept == range(shape[axis]) else graph.add(ops.Slice.along(shape, axis, kept), x)


def scaled(graph: GraphBuilder, x: str, factor: float, shift: float = 0.0) -> str:
    return x if (factor, shift) == (1, 0) else graph.add(ops.Activation("affine", factor, shift), x)


def combine(graph: GraphBuilder, kind: str, *terms: str) -> str:
    """One or more tensors, joined from the left by a kind of `Binary`."""
    return functools.reduce(lambda a, b: graph.add(ops.Binary(kind), a, b), terms)


def swap_last_two(graph: GraphBuilder, x: str) -> str:
    rank = len(graph.shape(x))
    return graph.add(ops.Transpose((*range(rank - 2), rank - 1, rank - 2)), x)


def mat_mul(graph: GraphBuilder, a: str, b: str, scalar: Shape = ()) -> str:
    """As NumPy's: a vector is a row on the left and a column on the right. Two give the shape `scalar`."""
    left, right = graph.shape(a), graph.shape(b)
    a = reshape(graph, a, left if len(left) > 1 else (1, *left))
    b = reshape(graph, b, right if len(right) > 1 else (*right, 1))
    product = graph.add(ops.MatMul(), a, b)
    kept = (*left[-2:-1], *(right[-1:] if len(right) > 1 else ()))  # a vector's added axis goes again
    return reshape(graph, product, (*graph.shape(product)[:-2], *kept) or scalar)


def depth_to_space(graph: GraphBuilder, x: str, block: tuple[int, int], *, blocks_first: bool = False) -> str:
    """Channels (channel, dy, dx) become pixels, as in PixelShuffle; (dy, dx, channel) if `blocks_first`."""
    depth, height, width = image(graph.shape(x))
    require(
        min(block) >= 1 and depth % math.prod(block) == 0, f"{block} blocks do not divide {depth} channels"
    )
    channels = depth // math.prod(block)
    shape = (*graph.shape(x)[:-3], channels, height * block[0], width * block[1])
    if block == (1, 1):
        return x
    split, order = (
        ((*block, channels), (2, 3, 0, 4, 1)) if blocks_first else ((channels, *block), (0, 3, 1, 4, 2))
    )
    x = graph.add(ops.Transpose(order), reshape(graph, x, (*split, height, width)))
    return reshape(graph, x, shape)


def space_to_depth(graph: GraphBuilder, x: str, block: int, *, blocks_first: bool = False) -> str:
    """The inverse of `depth_to_space`."""
    channels, height, width = image(graph.shape(x))
    require(
        block >= 1 and height % block == width % block == 0,
        f"blocks of {block} do not divide the {height}x{width} input",
    )
    shape = (*graph.shape(x)[:-3], channels * block**2, height // block, width // block)
    x = reshape(graph, x, (channels, height // block, block, width // block, block))
    x = graph.add(ops.Transpose((2, 4, 0, 1, 3) if blocks_first else (0, 2, 4, 1, 3)), x)
    return reshape(graph, x, shape)


def pad_from_inside(graph: GraphBuilder, x: str, axis: int, before: int, after: int, mode: str) -> str:
    """Pad one axis with its own values: the "edge" repeated, a mirror image ("reflect"), or "wrap"."""
    size = graph.shape(x)[axis]
    most = {"edge": MAX_EXTENT, "reflect": size - 1, "wrap": size}[mode]
    require(
        0 <= min(before, after) <= max(before, after) <= most,
        f"{mode} padding of {size} values must be within 0..{most}, not {before} and {after}",
    )
    if not before and not after:
        return x
    head, tail = {
        "edge": (range(min(before, 1)), range(size - min(after, 1), size)),
        "reflect": (range(before, 0, -1), range(size - 2, size - 2 - after, -1)),
        "wrap": (range(size - before, size), range(after)),
    }[mode]

    def side(kept: range, count: int) -> list[str]:
        return [cut(graph, x, axis, kept)] * (count // len(kept)) if count else []

    return graph.add(ops.Concat(axis), *side(head, before), x, *side(tail, after))


def prelu(graph: GraphBuilder, x: str, slopes: Weight, axis: int) -> str:
    """A leaky rectifier with a slope for each position along `axis`."""
    below = graph.add(ops.Activation("clip", LOWEST, 0.0), x)
    below = graph.add(ops.Affine(axis), below, weights={"scale": slopes})
    return graph.add(ops.Binary("add"), graph.add(ops.Activation("relu"), x), below)


def standardise(graph: GraphBuilder, x: str, rows: int, epsilon: float) -> str:
    """Zero mean and unit variance within each of `rows` equal runs: the heart of group and instance norm."""
    shape = graph.shape(x)
    require(rows >= 1 and math.prod(shape) % rows == 0, f"{rows} groups do not divide the input")
    width = math.prod(shape) // rows
    x = reshape(graph, x, (rows, width))
    x = graph.add(ops.LayerNorm(epsilon), x, weights={"scale": filled(width, 1.0)})
    return reshape(graph, x, shape)


def rms_norm(graph: GraphBuilder, x: str, axes: tuple[int, ...], epsilon: float) -> str:
    """x / sqrt(mean(x * x) + epsilon), to which the caller applies any scale."""
    power = graph.add(ops.Reduce("mean", axes), combine(graph, "mul", x, x))
    return combine(graph, "div", x, graph.add(ops.Activation("sqrt"), scaled(graph, power, 1.0, epsilon)))


def local_response_norm(
    graph: GraphBuilder, x: str, axis: int, size: int, alpha: float, beta: float, bias: float
) -> str:
    """x * (bias + alpha * the mean square of `size` neighbours along `axis`) ^ -beta"""
    shape = graph.shape(x)
    require(1 <= size <= MAX_NEIGHBOURS, f"size is {size}, not in 1..{MAX_NEIGHBOURS}")
    pads = tuple(((size - 1) // 2, size // 2) if index == axis else (0, 0) for index in range(len(shape)))
    squares = graph.add(ops.Pad(pads), graph.add(ops.Binary("mul"), x, x))
    shifted = [cut(graph, squares, axis, range(first, first + shape[axis])) for first in range(size)]
    norm = graph.add(ops.Activation("affine", alpha / size, bias), combine(graph, "add", *shifted))
    return graph.add(ops.Binary("mul"), x, graph.add(ops.Activation("power", -beta), norm))
