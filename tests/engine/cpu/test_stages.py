"""Kernels made of several stages, and tensors made in the place of their copies."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from netlap_engine import calibration, ops
from netlap_engine.backends.cpu.lowering import elementwise, rows
from netlap_engine.errors import ModelError
from netlap_engine.formats import lowering
from netlap_engine.weights import Stored, Unset
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.cpu.test_kernels import (
    channels,
    convolution,
    examples,
    shuffled_input,
    targets,
    windows,
    with_epilogue,
)
from tests.engine.graphs import Sketch, compile_graph, signed_inputs

TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 5e-2, "int8": 5e-2}
fewer_examples = settings(max_examples=examples.max_examples // 2)


def joined_wherever_possible():
    return mock.patch.multiple(
        rows, _pays=lambda *_: True, costs=mock.Mock(tile_for_few_rows=lambda *a: a[1])
    )


@fewer_examples
@given(st.data(), st.sampled_from([3, 13]), st.sampled_from(["fp32", *TOLERANCES]), targets)
def test_layers_joined_row_by_row(data, depth, precision, target):
    graph = Sketch()
    x = shuffled_input(data.draw, graph, "x", (depth, data.draw(st.integers(9, 30)), 17))
    try:
        x = graph.conv(x, data.draw(channels), window=data.draw(windows) if depth == 3 else None)
        for is_depthwise in data.draw(st.lists(st.booleans(), min_size=2, max_size=3)):
            filters = graph.shape(x)[0] if is_depthwise else data.draw(channels)
            kind = {"groups": filters, "window": data.draw(windows)} if is_depthwise else {}
            x = graph.conv(graph.add(ops.Activation("leaky", 0.5), x), filters, **kind)
    except ModelError:
        assume(False)
    graph = graph.done(with_epilogue(data.draw, graph, x))
    if precision == "int8":
        graph = calibration.calibrated(graph, [signed_inputs(graph)])
    with joined_wherever_possible():
        kernels = check_on_cpu(graph, precision=precision, tolerance=TOLERANCES[precision], **target)
    assume(any(" > " in kernel for kernel in kernels))


@pytest.mark.parametrize(("side", "steps"), [(12, 3), (240, 1)])
def test_layers_are_joined_only_where_their_images_outgrow_the_cache(side, steps):
    graph = Sketch()
    x = graph.conv(graph.conv(graph.conv(graph.input("x", (3, side, side)), 16, 3), 16, 3, groups=16), 8)
    with compile_graph(graph.done(x), threads=1) as runner:
        convolutions = [step for step in runner.steps if step.type == "Conv"]
    assert len(convolutions) == steps
    assert sum(step.flops for step in convolutions) == 2 * side**2 * 16 * (27 + 9 + 8)


@fewer_examples
@given(
    st.data(),
    st.tuples(*[st.sampled_from([4, 5, 16, 37, 101])] * 3),
    st.sampled_from([1, 13, 64, 700]),
    targets,
)
def test_attention(data, sizes, length, target):
    graph, (count, depth, width), draw = Sketch(), sizes, data.draw

    def operand(name, *shape):
        shared = [draw(st.sampled_from([size, 1])) for size in (2, 3)]
        return shuffled_input(draw, graph, name, (*shared[draw(st.integers(0, 2)) :], *shape))

    def scaled(x):
        return lowering.scaled(graph, x, draw(st.sampled_from([1, 0.3])))

    queries = scaled(shuffled_input(draw, graph, "queries", (2, 3, count, depth)))
    x = scaled(graph.add(ops.MatMul(), queries, scaled(operand("keys", depth, length))))
    if draw(st.booleans()):
        mask = operand("mask", draw(st.sampled_from([1, count])), draw(st.sampled_from([length, 1])))
        x = graph.add(ops.Binary("add"), *draw(st.permutations([x, mask])))
    x = graph.add(ops.MatMul(), graph.add(ops.Softmax(3), x), operand("values", length, width))
    assert any("attention" in kernel for kernel in check_on_cpu(graph.done(x), **target))


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -100])
def test_attention_in_shifted_windows_whose_mask_hides_whole_blocks_of_keys(hidden):
    graph, scores = Sketch(), (6, 2, 9, 300)
    x = graph.add(ops.MatMul(), graph.input("q", (6, 2, 9, 8)), graph.input("k", (6, 2, 8, 300)))
    x = graph.add(ops.Binary("add"), x, graph.input("bias", (1, *scores[1:])))
    mask = np.zeros((1, 3, 1, 9, 300), np.float32)
    mask[0, 0, ..., :280], mask[0, 1, ..., 5:] = hidden, hidden
    x = graph.add(ops.Reshape((2, 3, *scores[1:])), x)
    x = graph.add(ops.Binary("add"), x, graph.add(ops.Constant(mask.shape), weights={"value": Stored(mask)}))
    x = graph.add(ops.Softmax(3), graph.add(ops.Reshape(scores), x))
    kernels = check_on_cpu(graph.done(graph.add(ops.MatMul(), x, graph.input("v", (6, 2, 300, 16)))))
    assert any("attention" in kernel for kernel in kernels) and "softmax" not in kernels


@fewer_examples
@given(st.data(), channels, st.sampled_from([2, 4]), windows, targets)
def test_depthwise_with_several_filters_for_a_channel(data, depth, multiplier, window, target):
    assume(depth > 1)
    graph = convolution(data.draw, depth, depth * multiplier, window, depth)
    assert any("depthwise" in kernel for kernel in check_on_cpu(graph, **target))


def test_a_residual_behind_a_transposition_is_added_by_the_product():
    graph = Sketch()
    x = graph.conv(graph.input("x", (8, 5, 6)), 16)
    y = graph.add(ops.Linear(16), graph.add(ops.Transpose((1, 2, 0)), x), weights={"weight": Unset((16, 16))})
    y = graph.add(ops.Binary("add"), x, graph.add(ops.Transpose((2, 0, 1)), y))
    kernels = check_on_cpu(graph.done(graph.conv(y, 8)))
    assert "add" not in kernels and any(kernel.endswith("+add") for kernel in kernels)


def copies(graph):
    return sum(kernel == "copy" for kernel in check_on_cpu(graph))


def test_heads_are_made_side_by_side():
    graph = Sketch()
    x = graph.add(ops.MatMul(), graph.input("a", (3, 5, 7)), graph.input("b", (3, 7, 6)))
    assert copies(graph.done(graph.add(ops.Reshape((5, 18)), graph.add(ops.Transpose((1, 0, 2)), x)))) == 0


def test_channel_last_outputs_are_made_in_the_callers_array():
    graph = Sketch()
    x = graph.input("x", (3, 6, 6))
    maps = [graph.add(ops.Transpose((1, 2, 0)), graph.conv(x, 8, stride=stride)) for stride in (1, 2)]
    boxes = [lowering.reshape(graph, each, (2 * graph.shape(each)[0] ** 2, 4)) for each in maps]
    whole = graph.add(ops.Concat(0), *boxes)
    assert copies(graph.done(whole)) == 0
    assert copies(graph.done(whole, maps[0])) > 0


def test_an_image_is_made_inside_its_padded_form():
    graph = Sketch()
    x = graph.conv(graph.input("x", (3, 6, 6)), 10)
    padded = graph.add(ops.Pad(((3, 2), (0, 0), (0, 0)), 0.5), x)
    graph = graph.done(graph.add(ops.Binary("add"), graph.conv(x, 15), padded))
    with mock.patch.object(elementwise, "apply", wraps=elementwise.apply) as apply:
        check_on_cpu(graph)
    assert sorted(call.args[1].shape[0] for call in apply.call_args_list) == [2, 3, 15]


def test_queries_keys_and_values_are_one_product():
    graph = Sketch()
    x, heads = graph.input("x", (9, 20)), []
    for order, bias in (((1, 0, 2), True), ((1, 2, 0), False), ((1, 0, 2), True)):
        weights = {"weight": Unset((32, 20))} | ({"bias": Unset((32,))} if bias else {})
        split = graph.add(ops.Reshape((9, 2, 16)), graph.add(ops.Linear(32), x, weights=weights))
        heads.append(graph.add(ops.Transpose(order), split))
    shares = graph.add(ops.Softmax(2), graph.add(ops.MatMul(), *heads[:2]))
    kernels = check_on_cpu(graph.done(graph.add(ops.MatMul(), shares, heads[2])))
    assert [kernel.partition("_")[0] for kernel in kernels] == ["gemm", "attention"]


def test_an_integer_product_is_not_made_inside_a_padded_tensor():
    graph, random = Sketch(), np.random.default_rng(0)
    x, step = graph.input("x", (2, 5, 8)), graph.input("step", ())
    codes, zero = (graph.add(ops.Cast("uint8"), each) for each in (graph.add(ops.Activation("abs"), x), step))
    weights = {"weight": Stored(random.integers(-128, 128, (8, 8)).astype(np.float32))}
    y = graph.add(ops.Cast("float32"), graph.add(ops.IntegerLinear(8), codes, zero, weights=weights))
    check_on_cpu(graph.done(graph.add(ops.Concat(1), graph.add(ops.Binary("mul"), y, step), x)))


def test_a_layer_in_a_branch_or_with_a_quantised_twin_joins_no_chain():
    graph = Sketch()
    x = graph.conv(graph.input("x", (8, 12, 12)), 8)
    codes = graph.conv(graph.add(ops.Quantize(ops.Grid(20)), x), 8)
    chosen = graph.add(
        ops.Where(), graph.input("if", (1, 1, 1), "bool"), graph.conv(codes, 8, 3, groups=8), codes
    )
    graph = graph.done(chosen, graph.conv(x, 8, 3, groups=8))
    with joined_wherever_possible():
        check_on_cpu(graph, inputs={"x": np.ones((8, 12, 12), np.float32), "if": np.ones((1, 1, 1), bool)})
