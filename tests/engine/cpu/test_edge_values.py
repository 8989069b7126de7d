"""The largest and smallest floats, infinities and NaN give what the reference gives."""

import numpy as np
import pytest

from netlap_engine import ops
from netlap_engine.ops.activation import FUNCTIONS
from tests.engine.cpu.guarded import run_on_cpu
from tests.engine.cpu.test_kernels import ISAS
from tests.engine.graphs import Sketch, reference_outputs

LARGEST = np.finfo(np.float32).max
MAGNITUDES = np.r_[
    0, np.geomspace(1e-36, 3e38, 2000), np.linspace(0, 100, 2001), 88.72, 2**22 + 0.5, LARGEST, np.inf, np.nan
]
WHOLE_RANGE = np.r_[MAGNITUDES, -MAGNITUDES].astype(np.float32)
# These cross zero away from the origin, or the reference's own formula cancels: only absolute errors count.
CANCELLING = {"affine", "hard_sigmoid", "hard_swish", "plse", "gelu", "gelu_tanh", "stair"}


def both(graph, inputs, isa):
    with np.errstate(all="ignore"):
        return run_on_cpu(graph, inputs, isa)[0], reference_outputs(graph, inputs)


@pytest.mark.parametrize("isa", ISAS)
def test_every_activation_over_the_whole_range(isa):
    graph = Sketch()
    x = graph.input("x", WHOLE_RANGE.shape)
    activations = [ops.Activation(kind, 0.3, 0.7) for kind in FUNCTIONS]
    activations += [ops.Activation("power", power) for power in (-2, -1, -0.3, 0, 1.5, 2, 3)]
    activations += [ops.Activation("leaky", slope) for slope in (0, -1, 3)]
    graph = graph.done(*(graph.add(each, x) for each in activations))
    got, expected = both(graph, {"x": WHOLE_RANGE}, isa)
    for name, each in zip(graph.outputs, activations, strict=True):
        if each.kind == "gelu":  # the reference multiplies minus infinity by zero
            expected[name][-np.inf == WHOLE_RANGE] = 0
        slack = 2e-6 if each.kind in CANCELLING else 1e-35
        np.testing.assert_allclose(got[name], expected[name], 2e-5, slack, err_msg=str(each))


@pytest.mark.parametrize("isa", ISAS)
def test_roots_of_the_largest_floats(isa):
    graph = Sketch()
    x = graph.input("x", MAGNITUDES.shape)
    graph = graph.done(*(graph.add(ops.Activation("power", p), x) for p in (-0.75, -0.5, 0.5, 0.75)))
    got, expected = both(graph, {"x": MAGNITUDES.astype(np.float32)}, isa)
    for name in graph.outputs:
        np.testing.assert_allclose(got[name], expected[name], 1e-6)


@pytest.mark.parametrize("isa", ISAS)
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_no_maximum_or_sum_loses_a_nan_or_an_infinity(isa, special):
    graph, random = Sketch(), np.random.default_rng(0)
    x, y, picture = graph.input("x", (19, 6, 37)), graph.input("y", (19, 6, 37)), graph.input("p", (3, 8, 38))
    halving, padded = ops.Window((2, 2), (2, 2)), ops.Window((3, 3), (2, 2), (1, 1, 1, 1))
    outputs = [graph.add(ops.Binary(kind), x, y) for kind in ("max", "min")]
    outputs += [graph.add(ops.Pool(kind, w), x) for kind in ("max", "mean") for w in (halving, padded)]
    outputs += [graph.add(ops.Reduce(kind, (axis,)), x) for kind in ("max", "sum") for axis in (0, 2)]
    outputs += [graph.add(ops.Softmax(axis), x) for axis in (0, 2)]
    outputs.append(graph.add(ops.Pool("max", halving), graph.conv(picture, 9)))
    graph = graph.done(*outputs)
    inputs = {name: random.standard_normal(graph.shape(name), np.float32) for name in graph.inputs}
    for values in inputs.values():
        values[random.random(values.shape) < 0.02] = special
        values[1, :4, :4] = special
    got, expected = both(graph, inputs, isa)
    for name in graph.outputs:
        np.testing.assert_allclose(got[name], expected[name], 1e-4, 1e-5, err_msg=name)
