"""Every operator without weights to multiply by."""

import numpy as np
import pytest

from netlap_engine import NetlapWarning, ops
from netlap_engine.backends.vulkan.plan.constants import ACTIVATIONS
from netlap_engine.weights import Stored
from tests.engine.graphs import reference_outputs, signed_inputs
from tests.vulkan.checks import (
    Drawing,
    check,
    each_precision,
    each_precision_when_slow,
    kernels,
    open_in_mode,
)


def test_every_activation_from_tiny_to_huge(gpu, monkeypatch):
    g = Drawing()
    x = g.input("x", (2, 41))
    for kind in filter(None, ACTIVATIONS):
        g.add(ops.Activation(kind, 0.3, 0.6), x)
    for exponent in (0.0, 2.0, 3.0, -2.0):
        g.add(ops.Activation("power", exponent), x)
    g.add(ops.Activation("clip", 0, 1e100), x)
    graph = g.leaves()
    sizes = np.array([0, *np.geomspace(1e-3, 80, 38), 500, 1e4], np.float32)
    inputs = {"x": np.stack([sizes, -sizes])}
    with open_in_mode(graph, gpu, monkeypatch, "board") as runner:
        got = runner.run(inputs)
    for node, (name, expected) in zip(graph.nodes, reference_outputs(graph, inputs).items(), strict=True):
        defined = np.isfinite(expected)
        np.testing.assert_allclose(got[name][defined], expected[defined], 2e-5, 2e-6, err_msg=str(node.op))
        assert not np.isfinite(got[name][~defined]).any(), node.op


@each_precision
def test_arithmetic_broadcasts_at_any_rank(gpu, monkeypatch, mode):
    g = Drawing()
    image = g.input("image", (1, 10, 3, 5))
    others = [(1, 10, 3, 5), (10, 1, 1), (1, 3, 5), (), (5,), (2, 1, 1, 3, 1)]
    for kind, shape in zip(("add", "sub", "mul", "div", "max", "min"), others, strict=True):
        other = g.input(kind, shape)
        g.add(ops.Binary(kind), image, other)
    g.relu(g.add(ops.Binary("sub"), g.constant((3, 1)), image))
    g.weighted(ops.Affine(1), image, scale=(10,), bias=(10,))
    g.weighted(ops.Affine(3), image, scale=(5,))
    g.add(ops.Binary("mul"), "div", g.constant(()))
    check(g.leaves(), gpu, monkeypatch, mode)


@each_precision
def test_pooling(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (1, 11, 9, 7))
    window = ops.Window((3, 2), (2, 1), (1, 0, 2, 1))
    for op in (
        ops.Pool("max", window),
        ops.Pool("mean", window),
        ops.Pool("mean", window, count_padding=True),
    ):
        g.add(op, x)
    g.add(ops.Pool("max", ops.Window((2, 2), (2, 2), dilation=(2, 1))), x)
    g.add(ops.Pool("mean", ops.Window((9, 7))), x)
    assert kernels(check(g.leaves(), gpu, monkeypatch, mode)) == [*["pool"] * 4, "reduce_rows"]


@each_precision_when_slow
def test_reductions_softmax_and_layer_norm(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (19, 6, 7))
    negative = g.add(ops.Activation("affine", 1.0, -9.0), x)  # the padding's zeros must not win
    for kind, axes in (("mean", (1, 2)), ("max", (0,)), ("sum", (2, 0)), ("mean", (0, 1, 2)), ("max", (1,))):
        g.add(ops.Reduce(kind, axes), negative)
    g.add(ops.Softmax(0), negative)
    g.add(ops.Softmax(1), x)
    g.add(ops.Softmax(0), g.input("long", (1003,)))
    g.weighted(ops.LayerNorm(1e-5), g.input("tokens", (2, 5, 77)), scale=(77,))
    check(g.leaves(), gpu, monkeypatch, mode)


@each_precision
def test_resizing(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (1, 9, 5, 6))
    g.add(ops.Resize((8, 4), "linear", (5 / 8, 1.5), (-0.19, 0.25)), x)
    g.relu(g.add(ops.Resize((7, 13), "round_up", (5 / 7, 6 / 13)), x))
    g.relu(g.add(ops.Upsample((2, 3)), x))
    check(g.leaves(), gpu, monkeypatch, mode)


@each_precision
def test_chains_of_moves_are_one_copy(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (12, 4, 6))
    pool = ops.Pool("mean", ops.Window((2, 1)))
    shuffled = g.add(ops.Transpose((1, 0, 2, 3)), g.add(ops.Reshape((3, 4, 4, 6)), x))
    g.add(pool, g.add(ops.Reshape((12, 4, 6)), shuffled))
    g.add(pool, g.add(ops.Reshape((9, 16, 2)), x))  # no pair of small tables describes this
    cut = g.add(ops.Slice((range(9, 0, -2), range(1, 4), range(0, 6, 2))), x)
    g.add(pool, g.add(ops.Pad(((1, 2), (0, 1), (2, 0)), -1.5), cut))
    g.add(ops.Transpose((5, 0, 3, 1, 4, 2)), g.add(ops.Reshape((2, 3, 2, 4, 3, 2)), x))
    only_padding = ops.Slice.along((14, 4, 6), 0, range(12, 14))
    g.add(ops.Activation("exp"), g.add(only_padding, g.add(ops.Pad(((0, 2), (0, 0), (0, 0))), x)))
    assert kernels(check(g.leaves(), gpu, monkeypatch, mode)).count("elementwise") == 4


@each_precision
def test_joins_and_slices_by_channel_need_no_copy(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (16, 5, 4))
    pool = ops.Pool("max", ops.Window((3, 3), pads=(1, 1, 1, 1)))
    inner = g.add(ops.Concat(0), g.add(pool, g.add(ops.Slice.along((16, 5, 4), 0, range(8, 16)), x)), x)
    outer = g.add(ops.Concat(0), g.relu(inner), inner, g.add(pool, g.input("odd", (3, 5, 4))))
    g.add(pool, g.add(ops.Slice.along(g.shape(outer), 0, range(16, 51)), outer))
    runner = check(g.leaves(), gpu, monkeypatch, mode)
    assert sorted(step.type for step in runner.steps) == ["Activation", "Pool", "Pool", "Pool"]


@each_precision
def test_other_joins(gpu, monkeypatch, mode):
    g = Drawing()
    parts = [g.input(f"part{i}", (i + 2, 3, 4)) for i in range(5)]
    g.add(ops.Softmax(0), g.add(ops.Concat(0), *parts))
    g.add(ops.Concat(0), *parts[::-1])
    g.add(ops.Binary("mul"), g.add(ops.Concat(2), parts[0], parts[0]), g.constant((8,)))
    eight = g.input("eight", (8, 3, 4))
    g.relu(g.add(ops.Concat(0), eight, eight, g.constant((8, 3, 4))))
    g.add(ops.Concat(0), eight, parts[1])
    check(g.leaves(), gpu, monkeypatch, mode)


def test_a_slice_does_not_take_its_neighbours_for_padding(gpu, monkeypatch):
    g = Drawing()
    g.conv(g.add(ops.Slice.along((8, 3, 3), 0, range(5)), g.input("x", (8, 3, 3))), 4)
    graph = g.leaves()
    inputs = signed_inputs(graph)
    inputs["x"][5:] = np.inf
    check(graph, gpu, monkeypatch, "board", inputs=inputs)


@each_precision_when_slow
def test_detection_heads(gpu, monkeypatch, mode):
    g = Drawing()
    x, anchors = g.input("x", (22, 3, 4)), ((1.0, 1.0), (2.0, 2.0))
    g.add(ops.YoloHead(6, anchors, scale_xy=1.2), x)
    g.add(ops.YoloHead(6, anchors, class_softmax=True), x)
    g.add(ops.YoloHead(6, anchors, new_coords=True), x)
    check(g.leaves(), gpu, monkeypatch, mode)


def test_inputs_and_constants_can_be_outputs(gpu, monkeypatch):
    g = Drawing()
    g.input("unread", (4,))
    x = g.input("x", (3, 5))
    check(g.done(g.constant((2, 3)), x, g.add(ops.Identity(), x)), gpu, monkeypatch, "board")


def test_constants_beyond_fp16_are_limited_with_a_warning(gpu, monkeypatch):
    g = Drawing()
    mask = g.add(ops.Constant((4,)), weights={"value": Stored(np.float32([0, -1e9, 0, -np.inf]))})
    g.add(ops.Softmax(0), g.add(ops.Binary("add"), g.input("x", (4,)), mask))
    with pytest.warns(NetlapWarning, match="beyond fp16's range"):
        check(g.leaves(), gpu, monkeypatch, "portable")
