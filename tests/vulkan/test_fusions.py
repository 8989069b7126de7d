"""Attention, products that prepare their rows, and values beyond fp16's range."""

import numpy as np
import pytest

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan import attention_tiling
from netlap_engine.formats import lowering
from netlap_engine.weights import Stored
from tests.engine import fusions
from tests.engine.graphs import signed_inputs
from tests.vulkan.checks import Drawing, check, each_mode, each_path, kernels


def attend(g, queries, keys, values, *masks):
    x = lowering.scaled(g, g.add(ops.MatMul(), queries, keys), 0.3)
    for mask in masks:
        x = g.add(ops.Binary("add"), x, mask)
    return g.add(ops.MatMul(), g.add(ops.Softmax(len(g.shape(x)) - 1), x), values)


def heads_of_one_product(tokens, heads, depth):
    g = Drawing()
    x = g.add(ops.Reshape((tokens, 3, heads, depth)), g.linear(g.input("x", (tokens, 16)), 3 * heads * depth))
    x = g.add(ops.Transpose((1, 2, 0, 3)), x)
    queries, keys, values = (lowering.cut(g, x, 0, range(i, i + 1)) for i in range(3))
    x = g.add(ops.Transpose((0, 2, 1, 3)), attend(g, queries, lowering.swap_last_two(g, keys), values))
    g.linear(g.add(ops.Reshape((tokens, heads * depth)), x), 9)
    return g.leaves()


@each_path
def test_heads_are_read_and_written_where_the_products_have_them(gpu, monkeypatch, mode):
    runner = check(heads_of_one_product(37, 2, 16), gpu, monkeypatch, mode)
    assert [kernel.split("_")[0] for kernel in kernels(runner)] == ["conv", "attention", "conv"]
    assert ("attention_matrices" in kernels(runner)[1]) == (mode == "matrices")


@each_path
@pytest.mark.parametrize("hidden", [-np.inf, pytest.param(-100, marks=pytest.mark.slow)])
def test_attention_with_odd_sizes_shared_keys_and_masks_that_hide_whole_blocks(
    gpu, monkeypatch, mode, hidden
):
    g, mask = Drawing(), np.zeros((2, 1, 9, 150), np.float32)
    mask[0, ..., :140], mask[1, ..., 5:] = hidden, hidden
    masks = g.add(ops.Constant(mask.shape), weights={"value": Stored(mask)}), g.input("bias", (3, 1, 150))
    attend(g, g.input("q", (2, 3, 9, 5)), g.input("k", (2, 1, 5, 150)), g.input("v", (3, 150, 11)), *masks)
    assert "attention" in kernels(check(g.leaves(), gpu, monkeypatch, mode))[-1]


@pytest.mark.slow
@each_mode
@pytest.mark.parametrize("rank", [3, 9, 17, 30, 45])
def test_attention_under_other_tilings(gpu, monkeypatch, mode, rank):
    ranked = attention_tiling.ranked
    monkeypatch.setattr(attention_tiling, "ranked", lambda *given: (ranked(*given) * rank)[rank - 1 :])
    check(heads_of_one_product(70, 2, 24), gpu, monkeypatch, mode)


def test_heads_too_wide_for_shared_memory_are_not_fused(gpu, monkeypatch):
    g = Drawing()
    attend(g, g.input("q", (5, 600)), g.input("k", (600, 7)), g.input("v", (7, 4)))
    assert "along_lanes" in kernels(check(g.leaves(), gpu, monkeypatch, "board"))


@each_path
@pytest.mark.parametrize(
    ("kind", "rows", "width"),
    [("layer", 37, 72), ("rms by a power", 5, 200), ("layer", 9, 13), ("rms by division", 1, 16)],
)
def test_a_norm_is_part_of_its_product_where_rows_are_whole_vectors(
    gpu, monkeypatch, mode, kind, rows, width
):
    runner = check(fusions.normalised_product(kind, rows, width, 21), gpu, monkeypatch, mode)
    assert len(runner.steps) == (1 if width > 16 else 2)


def test_a_large_mean_costs_a_fused_norm_no_digits(gpu, monkeypatch):
    graph = fusions.normalised_product("layer", 9, 64, 16)
    check(graph, gpu, monkeypatch, "board", inputs={"x": signed_inputs(graph)["x"] + np.float32(3000)})


@pytest.mark.parametrize("mode", ["matrices", "portable"])
@pytest.mark.parametrize("width", [16, 256])
def test_a_flat_row_leaves_a_fused_norm_only_its_bias(gpu, monkeypatch, mode, width):
    graph = fusions.normalised_product("layer", 9, width, 16)
    check(graph, gpu, monkeypatch, mode, inputs={"x": np.full_like(signed_inputs(graph)["x"], 3)})


@each_path
@pytest.mark.parametrize("norm", [None, "layer"])
def test_windows_are_shifted_cut_and_joined_by_the_products(gpu, monkeypatch, mode, norm):
    assert len(check(fusions.shifted_windows(16, norm), gpu, monkeypatch, mode).steps) == 4


@pytest.mark.parametrize("mode", ["board", "portable"])
@pytest.mark.parametrize(
    ("sizes", "by_columns", "feature"), [((2, 150, 16, 16), False, "relu"), ((3, 7, 5, 21), True, "sigmoid")]
)
def test_linear_attention(gpu, monkeypatch, mode, sizes, by_columns, feature):
    assert "linear_attention" in kernels(
        check(fusions.linear_attention(*sizes, by_columns, feature), gpu, monkeypatch, mode)
    )


def of_one_input(function):
    g = Drawing()
    x = g.input("x", (6, 320))
    return g.done(g.linear(function(g, x), 8))


def total(g, x):
    return g.add(ops.Reduce("sum", (1,)), x)


def unit_length(g, x):
    return g.add(
        ops.Binary("div"), x, g.add(ops.Activation("sqrt"), total(g, g.add(ops.Binary("mul"), x, x)))
    )


def at_most_unit_length(g, x):
    squares = g.add(ops.Activation("clip", 1e-12, np.inf), total(g, g.add(ops.Binary("mul"), x, x)))
    return g.add(ops.Binary("div"), x, g.add(ops.Activation("sqrt"), squares))


def by_inverse_variance(g, x):
    variance = g.add(ops.Reduce("mean", (0,)), g.add(ops.Activation("power", 2), x))
    return g.add(ops.Binary("mul"), x, g.add(ops.Activation("power", -0.5), variance))


def spelled_softmax(g, x):
    powers = g.add(ops.Activation("exp"), g.add(ops.Activation("clip", -20, 20), x))
    return g.add(ops.Binary("div"), powers, total(g, powers))


def shares(g, x):
    sizes = g.add(ops.Activation("abs"), x)
    return g.add(ops.Binary("div"), sizes, total(g, sizes))


def normalised_gram_matrix(g, x):
    return fusions.normalised(g, g.add(ops.MatMul(), x, lowering.swap_last_two(g, x)), "layer")


LARGE = {
    **{
        each.__name__: of_one_input(each)
        for each in (unit_length, by_inverse_variance, spelled_softmax, shares, normalised_gram_matrix)
    },
    "a clip on one side": of_one_input(at_most_unit_length),
    "rms norm": fusions.normalised_product("rms by a reciprocal", 6, 320, 8),
    "linear attention": fusions.linear_attention(2, 150, 16, 16),
    "linear attention too wide to fuse": fusions.linear_attention(1, 150, 40, 40),
}


@pytest.mark.parametrize("mode", ["matrices", pytest.param("portable", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LARGE)
def test_sums_norms_and_their_divisions_survive_large_activations(gpu, monkeypatch, mode, name):
    inputs = {
        key: (700 * x).astype(np.float16).astype(np.float32) for key, x in signed_inputs(LARGE[name]).items()
    }
    check(LARGE[name], gpu, monkeypatch, mode, inputs=inputs)
