"""Convolutions and matrix products, at sizes that reach every tail."""

import random

import numpy as np
import pytest

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan import costs
from netlap_engine.passes.pooling import HALVING
from tests.engine.graphs import signed_inputs
from tests.vulkan.checks import (
    Drawing,
    check,
    each_mode,
    each_path,
    each_precision,
    each_precision_when_slow,
    kernels,
    open_in_mode,
)


def choose_by(monkeypatch, pick):
    """Among all tilings, whatever they cost."""
    monkeypatch.setattr(costs, "choose", lambda *given: (pick([each for each, _ in costs.ranked(*given)]), 0))


SHADER = {"board": "conv_tiled", "portable": "conv_tiled", "matrices": "conv_matrices"}


@each_mode
def test_convolutions_of_every_geometry(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (1, 13, 9, 11))
    g.conv(x, 21, 1, bias=False)
    g.conv(g.input("picture", (3, 17, 15)), 16, 7, stride=2)
    g.conv(x, 35, window=ops.Window((2, 3), (2, 1), (0, 3, 1, 2), (3, 2)))
    g.conv(x, 8, 1, stride=2)
    runner = check(g.leaves(), gpu, monkeypatch, mode)
    assert [kernel.startswith(SHADER[mode]) for kernel in kernels(runner)] == [True] * 4


@each_path
def test_a_residual_block_is_one_step_a_convolution(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (12, 7, 5))
    y = g.add(ops.Activation("sigmoid"), g.batch_norm(g.conv(x, 10, 3, bias=False)))  # not 0 in the padding
    y = g.add(ops.Activation("leaky", 0.1), g.conv(y, 12))
    g.relu(g.add(ops.Binary("add"), y, x))
    assert len(check(g.leaves(), gpu, monkeypatch, mode).steps) == 2


@each_path
def test_a_convolution_takes_a_halving_max_pooling_along(gpu, monkeypatch, mode):
    g = Drawing()
    g.add(HALVING, g.add(ops.Activation("leaky", 0.1), g.conv(g.input("odd", (5, 11, 7)), 13, 3)))
    g.add(HALVING, g.add(ops.Activation("sigmoid"), g.conv(g.input("even", (3, 4, 6)), 5, 1)))
    g.add(HALVING, g.add(ops.Activation("tanh"), g.conv(g.input("more", (3, 4, 6)), 5, 1)))
    assert len(check(g.leaves(), gpu, monkeypatch, mode).steps) == 3


@pytest.mark.slow
@each_mode
@pytest.mark.parametrize("trait", ["one slice", "slices", "tall", "split", "passes"])
def test_pooling_is_right_however_the_sums_are_joined(gpu, monkeypatch, mode, trait):
    def has_trait(each):
        plain = each.slices == 1 and each.rows <= 64
        return {
            "one slice": plain,
            "slices": each.slices > 1,
            "tall": plain and each.unit_rows > 4,
            "split": each.split > 1,
            "passes": each.passes > 1 and each.areas > 1,
        }[trait]

    choose_by(monkeypatch, lambda tilings: max(tilings, key=has_trait))
    g = Drawing()
    g.add(HALVING, g.relu(g.conv(g.input("x", (20, 21, 18)), 21, 3, stride=2)))
    g.add(HALVING, g.conv(g.input("y", (40, 6, 10)), 9, 1))
    assert len(check(g.leaves(), gpu, monkeypatch, mode, "cores=32").steps) == 2


@each_mode
def test_grouped_convolutions(gpu, monkeypatch, mode):
    g = Drawing()
    g.conv(g.input("resnext", (32, 5, 7)), 32, 3, groups=8)
    g.conv(g.input("uneven", (15, 6, 5)), 21, 3, stride=2, groups=3)
    g.conv(g.input("multiplier", (5, 4, 4)), 10, 3, groups=5)
    g.conv(g.input("wide", (20, 3, 5)), 32, 1, groups=2)
    runner = check(g.leaves(), gpu, monkeypatch, mode, "cores=1")
    assert kernels(runner).count("conv_grouped") == (0 if mode == "matrices" else 3)


@each_precision
def test_depthwise_convolutions(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (22, 24, 24))
    g.add(ops.Binary("add"), g.add(ops.Activation("swish"), g.conv(x, 22, 3, groups=22)), x)
    g.conv(g.input("large", (30, 41, 36)), 30, 3, stride=2, groups=30)
    g.conv(x, 22, groups=22, window=ops.Window((2, 3), (1, 2), (1, 0, 0, 2), (2, 3)), bias=False)
    g.conv(x, 22, 1, groups=22)
    assert set(kernels(check(g.leaves(), gpu, monkeypatch, mode, "cores=1"))) == {"conv_depthwise"}


@each_precision_when_slow
def test_dense_layers_read_any_layout(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (14, 3, 5))
    g.dense(g.relu(g.dense(x, 37)), 5)
    g.conv(x, 9, window=ops.Window((3, 5)))
    g.dense(g.add(ops.Transpose((1, 2, 0)), x), 1)
    g.dense(g.add(ops.Softmax(1), g.input("middle", (3, 16, 2))), 6)
    g.linear(g.input("row", (1, 300)), 10)
    assert kernels(check(g.leaves(), gpu, monkeypatch, mode)).count("dense") == 6


@each_path
def test_attention(gpu, monkeypatch, mode):
    g = Drawing()
    tokens, heads, width = 13, 3, 12
    x = g.input("x", (1, tokens, heads * width))
    normal = g.weighted(ops.LayerNorm(1e-5), x, scale=(heads * width,), bias=(heads * width,))
    qkv = g.add(ops.Reshape((tokens, 3, heads, width)), g.linear(normal, 3 * heads * width))
    qkv = g.add(ops.Transpose((1, 2, 0, 3)), qkv)
    q, k, v = (g.add(ops.Slice.along(g.shape(qkv), 0, range(i, i + 1)), qkv) for i in range(3))
    scores = g.add(ops.MatMul(), q, g.add(ops.Transpose((0, 1, 3, 2)), k))
    shares = g.add(ops.Softmax(3), g.add(ops.Activation("affine", 0.05), scores))
    mixed = g.add(ops.Transpose((0, 2, 1, 3)), g.add(ops.MatMul(), shares, v))
    g.add(ops.Binary("add"), g.linear(g.add(ops.Reshape(g.shape(x)), mixed), heads * width), x)
    check(g.leaves(), gpu, monkeypatch, mode)


@each_path
def test_matrix_products_broadcast(gpu, monkeypatch, mode):
    g = Drawing()
    left = g.input("left", (2, 1, 5, 9))
    g.add(ops.MatMul(), left, g.input("right", (3, 9, 7)))
    g.add(ops.MatMul(), left, g.constant((9, 18)))
    check(g.leaves(), gpu, monkeypatch, mode)


@each_path
def test_weights_too_large_to_bind_are_cut_by_filter(gpu, monkeypatch, mode):
    g = Drawing()
    x = g.input("x", (40, 3, 3))
    g.dense(x, 70)
    g.add(ops.Binary("add"), g.conv(x, 40, 3), x)
    runner = check(g.leaves(), gpu, monkeypatch, mode, "binding_bytes=24000")
    assert kernels(runner).count("dense") > 1
    assert sum(step.type == "Conv" for step in runner.steps) > 1
    assert len({step.name for step in runner.steps}) == len(runner.steps)
    assert not runner.settings.fallbacks


def one_convolution():
    g = Drawing()
    x = g.input("x", (44, 11, 13))
    g.relu(g.add(ops.Binary("add"), g.conv(x, 44, 3), x))
    return g.leaves()


@each_mode
@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 30))])
def test_any_allowed_tiling_is_right(gpu, monkeypatch, mode, seed):
    choose_by(monkeypatch, random.Random(seed).choice)
    check(one_convolution(), gpu, monkeypatch, mode, "cores=16")


def test_a_tile_that_is_finished_in_passes(gpu, monkeypatch):
    choose_by(
        monkeypatch,
        lambda tilings: next(t for t in tilings if t.passes > 1 and t.areas > 1),
    )
    check(one_convolution(), gpu, monkeypatch, "matrices", "cores=16,shared_bytes=12288")


def test_depth_split_among_workgroups_gives_the_same_bits_every_run(gpu, monkeypatch):
    choose_by(
        monkeypatch, lambda tilings: next(each for each in tilings if each.split == 3 and each.slices > 1)
    )
    graph = one_convolution()
    assert "split3" in kernels(check(graph, gpu, monkeypatch, "matrices", "cores=100"))[0]
    with open_in_mode(graph, gpu, monkeypatch, "matrices", "cores=100,groups=7") as runner:
        first, *others = (runner.run(signed_inputs(graph))[graph.outputs[0]] for _ in range(5))
    assert all(np.array_equal(first, other) for other in others)
