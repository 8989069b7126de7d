"""Grids, the passes that place and follow them, and calibration."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import netlap_engine
from netlap_engine import ModelError, UnsupportedError, UsageError, ops, passes
from netlap_engine.calibration import Magnitudes
from netlap_engine.ops import Grid, Quantize
from netlap_engine.passes.grids import known_grids, share_quantizers, storage_grids
from netlap_engine.passes.quantize import dequantize, is_quantized, quantize, tensors_to_quantize
from netlap_engine.weights import Quantized, Stored
from tests.engine.cpu.narrow_cases import with_int8_weights
from tests.engine.graphs import Sketch, assert_close, compile_graph, cosine, reference_outputs, signed_inputs

COARSE, FINE, OFF_CENTRE = Grid(4.0), Grid(50.0), Grid(50.0, -100, -128, 127, halves_away=False)
RELU = ops.Activation("relu")
POOL = ops.Pool("max", ops.Window((3, 3), (2, 2), (1, 1, 1, 1)))
PARAM = b"""7767517
4 4
Input x 0 1 x 0=6 1=6 2=3
Convolution a 1 1 x a 0=8 1=3 6=216
BatchNorm n 1 1 a n 0=8
Convolution y 1 1 n y 0=4 1=1 6=32
"""


def sketch():
    graph = Sketch()
    return graph, graph.input("x", (4, 6, 6))


def test_a_half_rounds_away_from_zero_or_to_the_even_code():
    values = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, 0.49999997])
    assert Grid(1.0).steps(values).tolist() == [1, 2, 3, -1, -3, 0]
    assert Grid(1.0, halves_away=False).steps(values).tolist() == [0, 2, 2, 0, -2, 0]


def test_values_beyond_a_grid_get_its_ends():
    values = np.float32([-np.inf, -3e38, 3e38, np.inf])
    assert FINE.steps(values).tolist() == [-127, -127, 127, 127]
    assert OFF_CENTRE.steps(values).tolist() == [-28, -28, 227, 227]


@given(st.floats(1e-30, 1e30), st.integers(-128, 127))
def test_every_point_of_a_grid_keeps_its_code(scale, zero):
    grid, steps = Grid(scale, zero, -128, 127), np.arange(-128, 128, dtype=np.float32) - zero
    points = Quantize(grid).reference([steps / np.float32(scale)], {})
    assert np.array_equal(grid.steps(points), steps)


@pytest.mark.parametrize("grid", [Grid(0.0), Grid(-1.0), Grid(np.nan), Grid(1.0, 128), Grid(1.0, 0, -129)])
def test_an_impossible_grid_is_refused(grid):
    with pytest.raises(ModelError, match=r"scale|eight bits"):
        Quantize(grid).infer([(1,)], {})


def test_each_filter_is_rounded_to_its_own_largest_value():
    weight = Quantized.of(Stored(np.float32([[1.27, -0.304], [0, 0], [-254, 3.2]])))
    assert weight.codes.load().tolist() == [[127, -30], [0, 0], [-127, 2]]
    assert np.allclose(weight.load(), [[1.27, -0.3], [0, 0], [-254, 4]])
    folded = weight.scaled(Stored(np.float32([-2, 1, 1])))
    assert folded.codes is weight.codes and np.allclose(folded.load()[0], [-2.54, 0.6])


@pytest.mark.parametrize("grid", [FINE, OFF_CENTRE])
@pytest.mark.parametrize(
    ("op", "keeps"),
    [
        (RELU, True),
        (POOL, True),
        (ops.Upsample((2, 2)), True),
        (ops.Transpose((2, 0, 1)), True),
        (ops.Pad(((0, 0), (1, 1), (1, 1))), True),
        (ops.Resize((9, 9), "floor", (0.6, 0.6)), True),
        (ops.Activation("leaky", 0.1), False),
        (ops.Pool("mean", POOL.window), False),
        (ops.Pool("max", ops.Window((2, 2), (1, 1), (2, 2, 2, 2))), False),
        (ops.Pad(((0, 0), (1, 1), (1, 1)), 0.013), False),
        (ops.Resize((9, 9), "linear", (0.6, 0.6)), False),
    ],
)
def test_an_operator_keeps_a_grid_just_if_it_commutes_with_rounding(op, keeps, grid):
    graph, x = sketch()
    graph = graph.done(graph.add(op, x))
    values, rounding = signed_inputs(graph)["x"], Quantize(grid)
    early = op.reference([rounding.reference([values], {})], {})
    late = rounding.reference([op.reference([values], {})], {})
    assert graph.nodes[0].op.keeps_grid == np.array_equal(early, late) == keeps


def test_a_grid_is_known_until_something_leaves_it_or_mixes_it_with_another():
    graph, x = sketch()
    fine, coarse = graph.add(Quantize(FINE), x), graph.add(Quantize(COARSE), x)
    rectified = graph.add(RELU, fine)
    same, *others = (graph.add(ops.Concat(0), rectified, other) for other in (fine, coarse, x))
    grids = known_grids(graph.done(graph.conv(same, 4), *others))
    assert grids == {fine: FINE, coarse: COARSE, rectified: FINE, same: FINE}


@pytest.mark.parametrize(
    ("second_reader", "is_output", "early"),
    [
        (Quantize(FINE), False, True),
        (Quantize(FINE), True, False),
        (Quantize(COARSE), False, False),
        (RELU, False, False),
    ],
)
def test_a_tensor_is_stored_in_bytes_only_if_all_its_readers_round_it_alike(second_reader, is_output, early):
    graph, x = sketch()
    made = graph.conv(x, 4)
    pooled = graph.add(POOL, made)
    ends = graph.add(Quantize(FINE), pooled), graph.add(second_reader, made)
    grids = storage_grids(graph.done(*ends, *[made] * is_output))
    assert (grids[pooled], grids.get(made)) == (FINE, FINE if early else None)


def test_equal_quantizers_of_a_tensor_become_one():
    graph, x = sketch()
    graph = graph.done(*(graph.conv(graph.add(Quantize(grid), x), 2) for grid in (FINE, COARSE, FINE)))
    shared = share_quantizers(graph)
    assert [node.op.grid for node in shared.nodes if isinstance(node.op, Quantize)] == [FINE, COARSE]
    before, after = (reference_outputs(each, signed_inputs(graph)) for each in (graph, shared))
    assert all(np.array_equal(before[name], after[name]) for name in before)


def residual_network():
    graph, x = sketch()
    trunk = graph.add(RELU, graph.conv(x, 8, 3), name="trunk")
    total = graph.add(ops.Binary("add"), graph.conv(trunk, 8), trunk, name="sum")
    joined = graph.add(ops.Concat(0), total, graph.add(RELU, graph.conv(x, 8), name="side"), name="joined")
    last = graph.dense(graph.add(POOL, joined, name="pooled"), 5)
    return passes.simplify(graph.done(graph.add(ops.Activation("tanh"), last, name="y")))


def test_what_fusion_hides_and_what_follows_the_last_product_stay_float():
    assert tensors_to_quantize(residual_network()) == {"x", "trunk", "sum", "side", "pooled"}


def test_tensors_that_meet_share_the_widest_grid():
    graph = residual_network()
    rounded = quantize(graph, {"x": 4, "trunk": 8, "sum": 10, "side": 12.7, "pooled": 9})
    scales = {name: grid.scale for name, grid in known_grids(rounded).items() if name.endswith("#int8")}
    shared = dict.fromkeys(("sum#int8", "side#int8", "pooled#int8"), 10)
    assert scales == {"x#int8": 127 / 4, "trunk#int8": 127 / 8, **shared}
    assert all(isinstance(node.weights["weight"], Quantized) for node in rounded.nodes if node.weights)
    exact, got = (reference_outputs(each, signed_inputs(graph))["y"] for each in (graph, rounded))
    assert 0.999 < cosine(got, exact) < 1 - 1e-7


def test_dequantising_leaves_only_the_clip_of_a_grid_that_is_off_centre():
    graph, x = sketch()
    graph = graph.done(graph.add(Quantize(FINE), x, name="a"), graph.add(Quantize(OFF_CENTRE), x, name="b"))
    assert is_quantized(graph) and not is_quantized(dequantize(graph))
    inputs = {"x": 4 * signed_inputs(graph)["x"]}
    got = reference_outputs(dequantize(graph), inputs)
    assert np.array_equal(got["a"], inputs["x"])
    assert_close(got["b"], inputs["x"].clip(-28 / 50, 227 / 50), 1e-6)


@pytest.mark.parametrize("percentile", [50, 99, 99.99, 100])
def test_a_range_is_just_above_the_percentile_of_all_that_is_not_zero(percentile):
    batches = np.random.default_rng(0).standard_cauchy((5, 20000)).astype(np.float32)
    magnitudes = Magnitudes("x", percentile)
    for batch in (*batches, np.zeros(50000, np.float32)):
        magnitudes.add(batch)
    exact = np.percentile(np.abs(batches), percentile, method="inverted_cdf")
    assert exact <= magnitudes.extent() <= exact * (1 + 1 / 64)


def input_scale(network):
    return known_grids(network.graph())["x#int8"].scale


def test_a_network_is_quantised_on_samples_and_then_runs_in_int8():
    network, samples = netlap_engine.load(PARAM), np.random.default_rng(0).uniform(-1, 1, (20, 3, 6, 6))
    samples[7, 0, 0, 0] = 64
    assert input_scale(network.quantize(samples)) == 127 / 64
    quantized = network.quantize(({"x": x} for x in samples), percentile=99.9)
    assert input_scale(quantized) == 127
    with quantized.compile("reference") as rounded, network.compile("reference") as exact:
        assert (rounded.settings.precision, exact.settings.precision) == ("int8", "fp32")
        assert cosine(rounded.run(samples[0])["y"], exact.run(samples[0])["y"]) > 0.995
    with pytest.raises(UsageError, match="no tensor 'a'"):  # folded into its batch norm
        quantized.graph(outputs=["a"])
    with pytest.raises(UsageError, match="quantised with 'x' of shape 3x6x6"):
        quantized.graph(input_shapes={"x": (3, 8, 8)})


def products_in_int8(runner):
    return ["int8" in step.kernel for step in runner.steps if step.type == "Conv"]


def test_products_stay_integer_ones_between_callbacks():
    x = np.random.default_rng(0).uniform(-1, 1, (3, 6, 6))
    network = netlap_engine.load(PARAM).quantize([x])
    with network.compile(after_layer=lambda event: None) as runner, network.compile("reference") as exact:
        assert products_in_int8(runner) == [True, True]
        assert_close(runner.run(x)["y"], exact.run(x)["y"])


def test_a_product_stays_an_integer_one_when_its_operand_passes_a_host_operator_by():
    class Negate(ops.HostOp):
        def infer(self, inputs, weights):
            return inputs[0]

        def reference(self, inputs, weights):
            return -inputs[0]

    graph, x = sketch()
    rounding = Quantize(Grid(30))
    joined = graph.add(ops.Concat(0), graph.add(rounding, x), graph.add(rounding, graph.add(Negate(), x)))
    graph = with_int8_weights(graph.done(graph.conv(joined, 8)))
    inputs, (y,) = signed_inputs(graph), graph.outputs
    with compile_graph(graph, precision="int8") as runner:
        assert products_in_int8(runner) == [True]
        assert_close(runner.run(inputs)[y], reference_outputs(graph, inputs)[y])


def test_samples_of_zeros_give_a_model_that_runs():
    with netlap_engine.load(PARAM).quantize([np.zeros((3, 6, 6))]).compile("reference") as runner:
        assert np.isfinite(runner.run(np.ones((3, 6, 6)))["y"]).all()


def test_memory_does_not_grow_with_the_samples():
    network, shape = netlap_engine.load(PARAM), (3, 64, 64)

    def peak(count):
        tracemalloc.start()
        network.quantize((np.ones(shape) for _ in range(count)), input_shapes={"x": shape}, percentile=99)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(60) < 1.2 * peak(3)


@pytest.mark.parametrize(
    ("samples", "percentile", "error", "message"),
    [
        ([], 100, UsageError, "without a sample"),
        (np.ones((3, 6, 6)), 100, UsageError, "must have shape 3x6x6, not 6x6"),
        ({"x": np.ones((3, 6, 6))}, 100, UsageError, "iterable of inputs"),
        ("pictures/", 100, UsageError, "iterable of inputs"),
        ([np.full((3, 6, 6), np.nan)], 100, ModelError, "'x' holds NaN"),
        ([], 0.9999, UsageError, "from 50 to 100"),
        ([], "max", UsageError, "from 50 to 100"),
    ],
)
def test_bad_samples_are_named(samples, percentile, error, message):
    with pytest.raises(error, match=message):
        netlap_engine.load(PARAM).quantize(samples, percentile=percentile)


def test_a_network_without_weights_cannot_be_quantised():
    with pytest.raises(UnsupportedError, match="no convolution or dense layer"):
        netlap_engine.load(b"7767517\n2 2\nInput x 0 1 x 0=4\nReLU y 1 1 x y\n").quantize([np.ones(4)])
