"""Graphs that both back ends fuse, as exporters spell them."""

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.weights import Stored, Unset
from tests.engine.graphs import Sketch

NORMS = ("layer", "rms by division", "rms by a power", "rms by a reciprocal")


def linear(graph, x, outputs, bias=True):
    weights = {"weight": Unset((outputs, graph.shape(x)[-1]))} | ({"bias": Unset((outputs,))} if bias else {})
    return graph.add(ops.Linear(outputs), x, weights=weights)


def normalised(graph, x, kind):
    width, last = graph.shape(x)[-1], len(graph.shape(x)) - 1
    scale, bias = (Stored(each) for each in np.random.default_rng(0).uniform(0.5, 2, (2, width)))
    if kind == "layer":
        return graph.add(ops.LayerNorm(1e-5), x, weights={"scale": scale, "bias": bias})
    if kind == "rms by division":
        x = lowering.rms_norm(graph, x, (last,), 1e-5)
    else:
        power = graph.add(ops.Reduce("mean", (last,)), graph.add(ops.Binary("mul"), x, x))
        factor = graph.add(ops.Activation("affine", 1, 1e-5), power)
        if kind == "rms by a power":
            factor = graph.add(ops.Activation("power", -0.5), factor)
        else:
            one = graph.add(ops.Constant(()), weights={"value": Stored(np.ones(1))})
            factor = graph.add(ops.Binary("div"), one, graph.add(ops.Activation("sqrt"), factor))
        x = graph.add(ops.Binary("mul"), factor, x)
    return graph.add(ops.Affine(last), x, weights={"scale": scale})


def normalised_product(kind, rows, width, outputs, bias=True):
    graph = Sketch()
    x = linear(graph, normalised(graph, graph.input("x", (rows, width)), kind), outputs, bias)
    return graph.done(graph.add(ops.Activation("gelu"), x))


def rolled(graph, x, shift):
    for axis in (0, 1):
        size = graph.shape(x)[axis]
        parts = (
            lowering.cut(graph, x, axis, each) for each in (range(shift % size, size), range(shift % size))
        )
        x = graph.add(ops.Concat(axis), *parts)
    return x


def shifted_windows(width, norm="layer"):
    """Swin's block, with a softmax over each window in the place of its attention."""
    graph = Sketch()
    image = linear(graph, graph.input("x", (6, 9, 8)), width)
    x = rolled(graph, normalised(graph, image, norm) if norm else image, 1)
    x = graph.add(ops.Transpose((0, 2, 1, 3, 4)), graph.add(ops.Reshape((2, 3, 3, 3, width)), x))
    x = graph.add(ops.Softmax(2), linear(graph, graph.add(ops.Reshape((6, 9, width)), x), 24))
    x = graph.add(ops.Reshape((2, 3, 3, 3, width)), linear(graph, x, width))
    x = graph.add(ops.Reshape((6, 9, width)), graph.add(ops.Transpose((0, 2, 1, 3, 4)), x))
    return graph.done(graph.add(ops.Binary("add"), image, rolled(graph, x, -1)))


def linear_attention(heads, tokens, depth, width, by_columns=False, feature="relu"):
    graph, swap = Sketch(), ops.Transpose((0, 2, 1))
    axis, step = (1, -1) if by_columns else (2, 1)
    queries, keys, values = (
        graph.input(name, (heads, *(tokens, size)[::step]))
        for name, size in zip("qkv", (depth, depth, width), strict=True)
    )
    queries, keys = (graph.add(ops.Activation(feature), x) for x in (queries, keys))
    values = graph.add(ops.Pad(tuple((0, int(each == axis)) for each in range(3)), 1.0), values)
    summed = graph.add(ops.MatMul(), *(graph.add(swap, keys), values)[::step])
    mixed = graph.add(ops.MatMul(), *(queries, summed)[::step])
    head, tail = (lowering.cut(graph, mixed, axis, each) for each in (range(width), range(width, width + 1)))
    return graph.done(graph.add(ops.Binary("div"), head, graph.add(ops.Activation("affine", 1, 1e-5), tail)))


def squeeze_and_excite(channels, side, filters, before=None):
    graph = Sketch()
    x = graph.conv(graph.input("x", (channels, side, side + 1)), channels, 3, groups=channels)
    gate = graph.conv(
        graph.add(ops.Activation("relu"), graph.conv(graph.add(ops.Reduce("mean", (1, 2)), x), 6)), channels
    )
    x = graph.add(ops.Binary("mul"), graph.add(ops.Activation("sigmoid"), gate), x)
    return graph.done(graph.conv(graph.add(ops.Activation(before), x) if before else x, filters))


def one_of_each():
    return [
        normalised_product("rms by division", 9, 13, 17),
        shifted_windows(12),
        linear_attention(2, 50, 5, 7),
        squeeze_and_excite(13, 5, 9, "swish"),
    ]
