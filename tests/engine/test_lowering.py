import itertools

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from netlap_engine import ModelError, ops
from netlap_engine.formats import lowering
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.weights import Stored, Unset
from tests.engine.graphs import Sketch, assert_close, reference_outputs, signed_inputs


def lowered(shape, build):
    """The graph that `build` makes of one input, that input, and the result."""
    sketch = Sketch()
    graph = sketch.done(build(sketch, sketch.input("x", shape)))
    inputs = signed_inputs(graph)
    return graph, inputs["x"], *reference_outputs(graph, inputs).values()


def scattered(x, weight, window, groups, output_padding, margin=16):
    """A deconvolution by its definition."""
    filters, depth, *kernel = weight.shape
    full = [(n - 1) * s + span for n, s, span in zip(x.shape[1:], window.stride, window.span, strict=True)]
    canvas = np.zeros((filters, full[0] + 2 * margin, full[1] + 2 * margin))
    for f, ky, kx in itertools.product(range(filters), *map(range, kernel)):
        plane = np.tensordot(weight[f, :, ky, kx], x[f // (filters // groups) * depth :][:depth], 1)
        top, left = margin + ky * window.dilation[0], margin + kx * window.dilation[1]
        canvas[f, top :: window.stride[0], left :: window.stride[1]][: x.shape[1], : x.shape[2]] += plane
    rows, columns = (
        slice(margin + window.pads[a], max(margin + full[a] - window.pads[a + 2] + output_padding[a], 0))
        for a in (0, 1)
    )
    return canvas[:, rows, columns]


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


@settings(max_examples=200)
@given(
    window=st.builds(ops.Window, pairs(1, 5), pairs(1, 4), st.tuples(*[st.integers(-2, 5)] * 4), pairs(1, 4)),
    size=pairs(1, 6),
    groups=st.sampled_from([1, 2, 4]),
    output_padding=pairs(0, 3),
)
def test_a_deconvolution_matches_its_definition(window, size, groups, output_padding):
    random = np.random.default_rng(0)
    weight, bias = random.standard_normal((8, 4 // groups, *window.kernel)), random.standard_normal(8)
    assume(scattered(np.zeros((4, *size)), weight, window, groups, output_padding).size)
    graph, x, got = lowered(
        (4, *size),
        lambda g, x: deconvolve(
            g, x, Stored(weight), Stored(bias), window, groups=groups, output_padding=output_padding
        ),
    )
    assert_close(got, scattered(x, weight, window, groups, output_padding) + bias[:, None, None])
    phased = graph.nodes[0].weights["weight"]
    assert np.array_equal(phased.rows(3, 7), phased.load()[3:7])


def test_the_usual_deconvolution_multiplies_by_no_zeros_and_takes_synthetic_weights():
    window, relu = ops.Window((4, 4), (2, 2), (1, 1, 1, 1)), ops.Activation("relu")
    graph, _, got = lowered(
        (1, 6, 5, 7),
        lambda g, x: deconvolve(g, x, Unset((3, 6, 4, 4)), Unset((3,)), window, activation=relu),
    )
    assert graph.nodes[0].weights["weight"].size == 3 * 6 * 4 * 4
    assert got.shape == (1, 3, 10, 14)
    assert got.min() == 0 < got.max()


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (ops.Window((2, 2), (0, 1)), "stride is 0"),
        (ops.Window((3, 3)), "its weight has shape"),
        (ops.Window((2, 2), pads=(3, 0, 3, 0)), "leaves nothing"),
    ],
)
def test_an_impossible_deconvolution_is_refused(window, message):
    with pytest.raises(ModelError, match=message):
        lowered((2, 3, 3), lambda g, x: deconvolve(g, x, Unset((2, 2, 2, 2)), None, window))


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
@pytest.mark.parametrize("pads", [(0, 0), (3, 0), (1, 3)])
def test_padding_from_inside_is_numpys(mode, pads):
    _, x, got = lowered((2, 4, 3), lambda g, x: lowering.pad_from_inside(g, x, 1, *pads, mode))
    assert np.array_equal(got, np.pad(x, ((0, 0), pads, (0, 0)), mode))


@pytest.mark.parametrize("first", [False, True])
def test_depth_to_space_undoes_space_to_depth(first):
    def there_and_back(g, x):
        deep = lowering.space_to_depth(g, x, 2, blocks_first=first)
        assert g.shape(deep) == (12, 2, 3)
        return lowering.depth_to_space(g, deep, (2, 2), blocks_first=first)

    _, x, got = lowered((3, 4, 6), there_and_back)
    assert np.array_equal(got, x)
