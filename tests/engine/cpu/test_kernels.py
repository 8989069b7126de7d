"""Each kernel against the reference, on awkward shapes, every instruction set the host has, and guards."""

import math
import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from netlap_engine import ops
from netlap_engine.backends.cpu import isa
from netlap_engine.backends.cpu.kernels import cook_toom
from netlap_engine.backends.cpu.kernels.gemm import Blocking
from netlap_engine.backends.cpu.lowering import costs, winograd
from netlap_engine.errors import ModelError
from netlap_engine.formats import lowering
from netlap_engine.ops.activation import FUNCTIONS
from netlap_engine.passes.pooling import PooledConv
from netlap_engine.weights import Unset
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.graphs import Sketch

ISAS = [each.name for each in isa.supported() if not each.extensions]
examples = settings(max_examples=int(os.environ.get("NETLAP_TEST_EXAMPLES", "25")))

targets = st.fixed_dictionaries({"isa": st.sampled_from(ISAS), "threads": st.integers(1, 5)})
channels = st.sampled_from([5, 7, 8, 12, 13, 16, 17, 24, 31, 33, 50, 64, 67])
sizes = st.integers(1, 23)
shapes = st.lists(st.sampled_from([1, 2, 3, 5, 8, 17, 35, 70]), min_size=1, max_size=4).filter(
    lambda shape: math.prod(shape) < 50_000
)
activations = st.sampled_from(
    [None, ops.Activation("relu"), ops.Activation("leaky", 0.1), ops.Activation("mish")]
)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


windows = st.builds(ops.Window, pairs(1, 5), pairs(1, 3), st.tuples(*[st.integers(0, 3)] * 4), pairs(1, 2))


def output_size(window, height, width):
    try:
        return window.output_size(height, width)
    except ModelError:
        return assume(False)


def shuffled_input(draw, graph, name, shape):
    """An input whose axes lie in any order in memory."""
    order = draw(st.permutations(range(len(shape))))
    stored = graph.input(name, [shape[order.index(axis)] for axis in range(len(shape))])
    return graph.add(ops.Transpose(tuple(order)), stored)


def with_epilogue(draw, graph, x, pool=False):
    if activation := draw(activations):
        x = graph.add(activation, x)
    if pool:
        return graph.add(ops.Pool("max", ops.Window((2, 2), (2, 2))), x)
    if draw(st.booleans()):
        x = graph.add(ops.Binary("add"), graph.input("residual", graph.shape(x)), x)
        if activation := draw(activations):
            x = graph.add(activation, x)
    return x


def convolution(draw, depth, filters, window, groups=1, may_pool=True):
    graph, height, width = Sketch(), draw(sizes), draw(sizes)
    pool = min(output_size(window, height, width)) > 1 and may_pool and draw(st.booleans())
    x = graph.conv(
        graph.input("x", (depth, height, width)),
        filters,
        groups=groups,
        window=window,
        bias=draw(st.booleans()),
    )
    return graph.done(with_epilogue(draw, graph, x, pool))


@examples
@given(
    st.data(), channels, channels, st.one_of(st.just(ops.Window((1, 1))), windows), st.integers(1, 3), targets
)
def test_direct_convolution_under_any_blocking(data, depth, filters, window, groups, target):
    def any_blocking(machine, *problem):
        tile = data.draw(st.sampled_from(costs.tiles(machine.arithmetic)))
        rows, columns, steps = (data.draw(st.integers(1, most)) for most in (6, 3, 40))
        return 0, Blocking(
            tile, rows * tile.rows, columns * tile.columns, 4 * steps, data.draw(st.booleans())
        )

    assume(groups == 1 or depth != filters)
    graph = convolution(data.draw, depth * groups, filters * groups, window, groups)
    with mock.patch.object(costs, "plan_gemm", any_blocking):
        assert any("gemm" in kernel for kernel in check_on_cpu(graph, **target))


@examples
@given(st.data(), st.integers(1, 4), channels, windows, targets)
def test_convolution_of_few_channels(data, depth, filters, window, target):
    assert any("stem" in k for k in check_on_cpu(convolution(data.draw, depth, filters, window), **target))


@examples
@given(
    st.data(),
    channels,
    channels,
    st.sampled_from([(3, 1), (3, 1), (3, 2), (5, 1), (5, 2), (2, 1), (4, 3), (7, 1)]),
    st.sampled_from([(0, 1), (0, 1), (0,), (1,)]),
    targets,
)
def test_winograd_under_any_choice(data, depth, filters, form, axes, target):
    (taps, stride), groups = form, data.draw(st.sampled_from([1, 1, 3]))

    def any_choice(job, op, image, size):
        even = isinstance(op, PooledConv) and len(axes) == 2
        schemes = [scheme for scheme in cook_toom.schemes(op.window) if not (even and scheme.side % 2)]
        tiles = [t for t in costs.tiles(job.arithmetic) if groups == 1 or 16 % t.columns == 0]
        assume(schemes)  # on a tiny image the window loses taps
        scheme, tile = data.draw(st.sampled_from(schemes)), data.draw(st.sampled_from(tiles))
        (rows, columns), shared = data.draw(pairs(1, 3)), data.draw(st.booleans())
        return costs.WinogradChoice(scheme, tile, rows * tile.rows, columns * tile.columns, shared)

    kernel, strides = (tuple(value if axis in axes else 1 for axis in (0, 1)) for value in (taps, stride))
    window = ops.Window(kernel, strides, data.draw(st.tuples(*[st.integers(0, 3)] * 4)))
    graph = convolution(data.draw, depth * groups, filters if groups == 1 else 16 * groups, window, groups)
    with mock.patch.object(winograd, "choose", any_choice):
        kernels = check_on_cpu(graph, **target)
    assert any("winograd" in kernel or "groups_of" in kernel for kernel in kernels)


@examples
@given(st.data(), channels, st.sampled_from([1, 1, 2, 4]), windows, targets)
def test_depthwise_and_narrow_groups(data, groups, width, window, target):
    graph = convolution(data.draw, groups * width, groups * width, window, groups)
    assert any("depthwise" in k or "groups_of" in k for k in check_on_cpu(graph, **target))


@examples
@given(st.data(), channels, channels, channels, targets)
def test_the_planners_own_choices_for_a_chain_of_convolutions(data, first, second, third, target):
    graph = Sketch()
    x = graph.conv(
        graph.input("x", (3, data.draw(st.integers(1, 60)), data.draw(st.integers(1, 60)))), first, 3
    )
    y = graph.add(ops.Activation("relu"), graph.batch_norm(graph.conv(x, second, 3)))
    joined = graph.add(ops.Concat(0), y, graph.conv(y, third), x, y)
    part = graph.add(ops.Slice.along(graph.shape(joined), 0, range(3, second + third + 1)), joined)
    check_on_cpu(graph.done(graph.conv(part, third, 3, stride=data.draw(st.integers(1, 2))), x), **target)


@examples
@given(st.data(), shapes, channels, st.booleans(), targets)
def test_dense_and_linear(data, shape, outputs, dense, target):
    graph = Sketch()
    x = shuffled_input(data.draw, graph, "x", shape)
    weights = {"weight": Unset((outputs, shape[-1]))}
    x = graph.dense(x, outputs) if dense else graph.add(ops.Linear(outputs), x, weights=weights)
    check_on_cpu(graph.done(with_epilogue(data.draw, graph, x)), **target)


@examples
@given(st.data(), st.lists(st.integers(1, 3), max_size=2), sizes, channels, st.integers(1, 40), targets)
def test_matrix_products_with_broadcast_batches(data, batch, rows, depth, columns, target):
    graph = Sketch()
    other = [data.draw(st.sampled_from([1, size])) for size in batch][data.draw(st.integers(0, 1)) :]
    a = shuffled_input(data.draw, graph, "a", (*batch, rows, depth))
    b = shuffled_input(data.draw, graph, "b", (*other, depth, columns))
    check_on_cpu(graph.done(graph.add(ops.MatMul(), a, b)), **target)


@examples
@given(st.data(), st.sampled_from([1, 3, 17, 70, 140]), windows, st.sampled_from(["max", "mean"]), targets)
def test_pooling(data, depth, window, kind, target):
    graph, height, width = Sketch(), data.draw(sizes), data.draw(sizes)
    output_size(window, height, width)
    x = shuffled_input(data.draw, graph, "x", (depth, height, width))
    pooled = graph.add(ops.Pool(kind, window, data.draw(st.booleans())), x)
    check_on_cpu(graph.done(graph.add(ops.Activation("clip", -9, 9), pooled)), **target)


@pytest.mark.parametrize("kind", ["max", "mean"])
def test_pooling_windows_that_lie_wholly_in_the_padding(kind):
    graph = Sketch()
    pooled = graph.add(ops.Pool(kind, ops.Window((1, 1), pads=(2, 2, 3, 0))), graph.input("x", (70, 1, 21)))
    check_on_cpu(graph.done(graph.add(ops.Activation("clip", -9, 9), pooled)))


@examples
@given(
    st.data(), channels, pairs(1, 12), pairs(1, 30), st.sampled_from(["linear", "floor", "round_up"]), targets
)
def test_resizing(data, depth, before, after, mode, target):
    graph = Sketch()
    x = shuffled_input(data.draw, graph, "x", (1, depth, *before))
    resize = ops.Resize(after, mode, (before[0] / after[0], before[1] / after[1]), (-0.25, 0.0))
    check_on_cpu(
        graph.done(graph.add(resize, x), graph.add(ops.Upsample(data.draw(pairs(1, 3))), x)), **target
    )


@examples
@given(st.data(), shapes, st.sampled_from(["add", "sub", "mul", "div", "max", "min"]), targets)
def test_broadcast_arithmetic(data, shape, kind, target):
    graph = Sketch()
    narrow = [data.draw(st.sampled_from([1, size])) for size in shape][data.draw(st.integers(0, 1)) :]
    operands = [shuffled_input(data.draw, graph, "a", shape), graph.input("b", narrow)]
    x = graph.add(ops.Binary(kind), *data.draw(st.permutations(operands)))
    axis = data.draw(st.integers(0, len(shape) - 1))
    x = graph.add(ops.Affine(axis), x, weights={role: Unset((shape[axis],)) for role in ("scale", "bias")})
    check_on_cpu(graph.done(with_epilogue(data.draw, graph, x)), **target)


@examples
@given(st.data(), shapes, targets)
def test_a_chain_of_arithmetic_in_any_order(data, shape, target):
    graph = Sketch()
    x, other = graph.input("x", shape), graph.input("y", shape[-1:])
    for _ in range(data.draw(st.integers(2, 10))):
        kind, operands = data.draw(st.sampled_from(["add", "sub", "mul", "max"])), [x, other]
        x = graph.add(ops.Binary(kind), *data.draw(st.permutations(operands)))
        if activation := data.draw(activations):
            x = graph.add(activation, x)
    check_on_cpu(graph.done(x), **target)


@pytest.mark.parametrize(("groups", "channels"), [(2, 116), (3, 39), (4, 20)])
def test_local_response_norm_and_a_channel_shuffle_take_few_passes(groups, channels):
    graph = Sketch()
    x = lowering.local_response_norm(
        graph, graph.conv(graph.input("x", (8, 3, 5)), channels), 0, 5, 1, 0.75, 1
    )
    x = graph.add(ops.Transpose((1, 0, 2, 3)), graph.add(ops.Reshape((groups, channels // groups, 3, 5)), x))
    kernels = check_on_cpu(graph.done(graph.conv(graph.add(ops.Reshape((channels, 3, 5)), x), 8)))
    assert kernels[1:5] == ["mul", "copy", "add+add+add+add+affine+power+mul", "interleave"]


@examples
@given(st.data(), shapes, st.sampled_from(["sum", "mean", "max"]), targets)
def test_reductions_and_normalisations(data, shape, kind, target):
    graph, any_axis = Sketch(), st.integers(0, len(shape) - 1)
    x = shuffled_input(data.draw, graph, "x", shape)
    reduced = graph.add(ops.Reduce(kind, tuple(data.draw(st.sets(any_axis)))), x)
    normed = graph.add(ops.LayerNorm(1e-2), x, weights={r: Unset((shape[-1],)) for r in ("scale", "bias")})
    check_on_cpu(graph.done(reduced, graph.add(ops.Softmax(data.draw(any_axis)), x), normed), **target)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_one_channel_results_with_rows_long_enough_to_be_padded(axis):
    graph = Sketch()
    x = graph.input("x", (16, 4, 189))
    parts = [graph.add(ops.Reduce("max", (0,)), x), graph.conv(x, 1), graph.conv(x, 1, 3)]
    column = graph.add(ops.Linear(1), graph.input("y", (4, 70, 8)), weights={"weight": Unset((1, 8))})
    check_on_cpu(graph.done(graph.add(ops.Concat(axis), *parts), column))


@pytest.mark.parametrize("shape", [(3, 700, 700), (700, 700, 3)])
def test_the_mean_of_a_large_flat_image_does_not_drift(shape):
    graph = Sketch()
    mean = graph.add(ops.Reduce("mean", tuple(a for a in range(3) if shape[a] > 3)), graph.input("x", shape))
    check_on_cpu(graph.done(mean), inputs={"x": np.full(shape, 0.7, np.float32)}, tolerance=2e-5)


def any_movement(draw, graph, tensors):
    x = draw(st.sampled_from(tensors))
    shape = graph.shape(x)
    axis = draw(st.integers(0, len(shape) - 1))
    match draw(st.sampled_from(["slice", "transpose", "reshape", "pad", "concat", "concat", "tanh", "conv"])):
        case "slice":
            kept = range(draw(st.integers(0, shape[axis] - 1)), shape[axis], draw(st.integers(1, 2)))
            return graph.add(ops.Slice.along(shape, axis, kept[:: draw(st.sampled_from([1, 1, -1]))]), x)
        case "transpose":
            return graph.add(ops.Transpose(tuple(draw(st.permutations(range(len(shape)))))), x)
        case "reshape":
            return graph.add(
                ops.Reshape(draw(st.sampled_from([shape[::-1], (math.prod(shape[:2]), 1, shape[2])]))), x
            )
        case "pad":
            return graph.add(ops.Pad(tuple(draw(pairs(0, 2)) for _ in shape), 1.5), x)
        case "concat":
            rest = shape[:axis] + shape[axis + 1 :]
            alike = [t for t in tensors if graph.shape(t)[:axis] + graph.shape(t)[axis + 1 :] == rest]
            return graph.add(ops.Concat(axis), x, *draw(st.lists(st.sampled_from(alike), max_size=2)))
        case "tanh":
            return graph.add(ops.Activation("tanh"), x)
    return graph.conv(x, draw(st.sampled_from([1, shape[0], 9])), draw(st.sampled_from([1, 3])))


@settings(examples, max_examples=2 * examples.max_examples)
@given(
    st.data(), st.sampled_from([1, 2, 6, 17, 50]), st.sampled_from([(1, 1), (3, 1), (2, 50), (5, 6)]), targets
)
def test_any_mix_of_views_copies_and_concatenations(data, depth, size, target):
    graph = Sketch()
    tensors = [graph.input("x", (depth, *size))]
    for _ in range(8):
        tensors.append(any_movement(data.draw, graph, tensors[-4:]))
    outputs = dict.fromkeys([tensors[-1], *data.draw(st.lists(st.sampled_from(tensors), max_size=3))])
    check_on_cpu(graph.done(*outputs), **target)


@examples
@given(st.integers(1, 3), st.integers(1, 20), pairs(1, 13), st.booleans(), st.booleans(), targets)
def test_detection_heads(anchors, classes, size, softmax, new_coords, target):
    graph = Sketch()
    x = graph.conv(graph.input("x", (8, *size)), anchors * (classes + 5))
    head = ops.YoloHead(
        classes, ((1, 1),) * anchors, class_softmax=softmax, scale_xy=1.1, new_coords=new_coords
    )
    check_on_cpu(graph.done(graph.add(head, x)), **target)


@pytest.mark.parametrize("name", ISAS)
@pytest.mark.parametrize("scale", [0.5, 5, 80])
def test_every_activation(name, scale):
    graph = Sketch()
    x = graph.input("x", (1001,))
    positive = graph.add(ops.Activation("affine", 1, 0.01), graph.add(ops.Activation("abs"), x))
    outputs = [
        graph.add(
            ops.Activation(kind, 0.3, 0.7), positive if kind in ("log", "sqrt", "power") else x, name=kind
        )
        for kind in FUNCTIONS
        if kind not in ("asin", "acos", "acosh", "atanh", "log1p")  # their domains are narrower
    ]
    outputs += [graph.add(ops.Activation("power", power), positive) for power in (-1, -0.75, -0.5, 0, 0.5)]
    outputs += [graph.add(ops.Activation(kind, 3), x) for kind in ("power", "leaky")]
    inputs = {"x": np.linspace(-scale, scale, 1001, dtype=np.float32)}
    check_on_cpu(graph.done(*outputs), name, inputs=inputs, tolerance=3e-6)
