"""Seeded graphs in which products meet views, concatenations and float operators in any order."""

import math
import random

import numpy as np

from netlap_engine import ops
from netlap_engine.weights import Stored, Unset
from tests.engine.cpu.narrow_cases import any_grid, any_operator, with_int8_weights
from tests.engine.graphs import Sketch

_MOST_VALUES = 20_000  # in a tensor


def _any_part(draw, size):
    whole = range(size)
    return draw.choice([whole, whole, whole[size // 3 :], whole[::2], whole[::-1]])


def _any_view(draw, graph, x):
    if draw.random() < 0.3:
        return graph.add(ops.Transpose(tuple(draw.sample(range(3), 3))), x)
    return graph.add(ops.Slice(tuple(_any_part(draw, size) for size in graph.shape(x))), x)


def _any_product(draw, graph, x):
    channels, _, width = graph.shape(x)
    filters = draw.choice([3, 16, 17, 40])
    match draw.choice(["plain", "grouped", "depthwise", "linear"]):
        case "plain":
            return graph.conv(x, filters, draw.choice([1, 3]))
        case "grouped":
            groups = [count for count in (1, 2, 3) if channels % count == 0][-1]
            return graph.conv(x, groups * filters, draw.choice([1, 3]), groups=groups)
        case "depthwise":
            return graph.conv(x, channels, 3, groups=channels)
    return graph.add(ops.Linear(filters), x, weights={"weight": Unset((filters, width))})


def _any_layer(draw, graph, tensors, rounded):
    x = tensors[-1]
    channels, _, width = shape = graph.shape(x)
    match draw.choice(["product"] * 4 + ["other"] * 2 + ["residual", "scale", "norm", "matmul"]):
        case "product":
            x = rounded(x)
            return _any_product(draw, graph, _any_view(draw, graph, x) if draw.random() < 0.5 else x)
        case "residual":
            other = draw.choice([each for each in tensors if graph.shape(each) == shape])
            return graph.add(ops.Binary("add"), graph.conv(rounded(x), channels), other)
        case "scale":  # folding it makes negative and zero steps
            scale = np.resize(np.float32([0.7, -1.3, 0]), channels)
            return graph.add(ops.Affine(), x, weights={"scale": Stored(scale), "bias": Unset((channels,))})
        case "norm":
            return graph.add(ops.LayerNorm(0.1), x, weights={"scale": Unset((width,))})
        case "matmul":
            squares = graph.add(ops.MatMul(), x, graph.add(ops.Transpose((0, 2, 1)), x))
            return graph.add(ops.Activation("affine", 1 / width, 0), squares)
    return any_operator(draw, graph, tensors)


def random_graph(seed, quantized):
    """Its outputs are its last tensor and an inner one."""
    draw, graph = random.Random(seed), Sketch()
    grids = [any_grid(draw, extent) for extent in (3, 4)]

    def rounded(x):
        return graph.add(ops.Quantize(draw.choice(grids)), x) if quantized else x

    tensors = [graph.input("x", (draw.choice([3, 12, 26, 58]), draw.choice([4, 7]), draw.choice([5, 27])))]
    while len(tensors) < 7:
        x = _any_layer(draw, graph, tensors, rounded)
        if math.prod(graph.shape(x)) <= _MOST_VALUES:
            tensors.append(x)
    graph = graph.done(tensors[-1], draw.choice(tensors[1:-1]))
    return with_int8_weights(graph) if quantized else graph
