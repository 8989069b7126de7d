"""Embeddings, truth values and choices, which lie inside text models."""

import numpy as np
import pytest

from netlap_engine import UsageError, ops
from netlap_engine.formats import lowering
from netlap_engine.ops.arithmetic import COMPARISONS
from tests.engine.graphs import assert_close, reference_outputs
from tests.vulkan.checks import MODES, TOLERANCE, Drawing, each_precision, open_in_mode

CHANCE = np.random.default_rng(0)


def agrees(graph, gpu, monkeypatch, mode, **inputs):
    """Returns the fallbacks."""
    with open_in_mode(graph, gpu, monkeypatch, mode) as runner:
        got = runner.run(inputs)
    for name, expected in reference_outputs(graph, inputs).items():
        assert got[name].dtype == expected.dtype
        if expected.dtype.kind == "f":
            assert_close(got[name], expected, TOLERANCE[MODES[mode][0]], name)
        else:
            assert np.array_equal(got[name], expected), name
    return runner.settings.fallbacks


def quarters(*shape):
    return (CHANCE.integers(-4, 5, shape) / 4).astype(np.float32)


@each_precision
def test_gathering_along_any_axis_from_tables_and_computed_tensors(gpu, monkeypatch, mode):
    g = Drawing()
    x, ids, few = g.input("x", (5, 6, 7)), g.input("ids", (2, 9), "int64"), g.input("few", (3,), "int32")
    g.add(ops.Gather(), g.constant((5000, 13)), ids)
    g.add(ops.Gather(1), g.constant((3, 5, 2)), few)
    for axis in range(3):
        g.add(ops.Gather(axis), g.relu(x), few)
    g.add(ops.Gather(1), g.add(ops.Pad(((0, 0), (1, 1), (0, 0))), x), few)
    g.add(ops.Gather(2), x, lowering.constant(g, [[6, -1], [0, 2]], "int64"))
    g.add(ops.Gather(), x, g.input("one", (), "int64"))
    inputs = {"ids": CHANCE.integers(-5000, 5000, (2, 9)), "few": np.int32([4, -5, 1]), "one": np.array(3)}
    assert agrees(g.leaves(), gpu, monkeypatch, mode, x=quarters(5, 6, 7), **inputs) == ()


def test_an_index_out_of_range_is_an_error_and_the_runner_goes_on(gpu, monkeypatch):
    g = Drawing()
    g.add(ops.Gather(), g.constant((10, 4)), g.input("ids", (2,), "int64"))
    graph = g.leaves()
    with open_in_mode(graph, gpu, monkeypatch, "board") as runner:
        for index in (10, -11, 2**32 + 1):
            with pytest.raises(UsageError, match=f"the index {index} is outside an axis of size 10"):
                runner.run(np.array([0, index]))
        (rows,) = runner.run(np.array([9, -1])).values()
    assert rows.any() and np.array_equal(*rows)


@each_precision
def test_comparisons_logic_and_where(gpu, monkeypatch, mode):
    g = Drawing()
    x, y, flags = g.input("x", (3, 5, 6)), g.input("y", (5, 1)), g.input("flags", (6,), "bool")
    truths = [g.add(ops.Binary(kind), x, y) for kind in COMPARISONS]
    for kind, truth in zip(("and", "or", "xor"), truths, strict=False):
        g.add(ops.Binary(kind), truth, flags)
    g.add(ops.Where(), g.add(ops.Transpose((0, 1, 2)), truths[3]), x, y)
    g.add(ops.Where(), lowering.constant(g, [[True], [False], [True], [True], [False]], "bool"), x, y)
    g.add(ops.Cast("float32"), g.add(ops.Concat(0), flags, flags))
    g.add(ops.Cast("bool"), x)
    inputs = {"x": quarters(3, 5, 6), "y": quarters(5, 1), "flags": CHANCE.random(6) < 0.5}
    assert agrees(g.leaves(), gpu, monkeypatch, mode, **inputs) == ()


@each_precision
def test_an_attention_mask_stays_on_the_gpu_and_integers_stay_exact(gpu, monkeypatch, mode):
    g = Drawing()
    mask, ids = g.input("mask", (1, 6), "int64"), g.input("ids", (6,), "int64")
    shown = g.add(ops.Cast("bool"), g.add(ops.Reshape((1, 1, 6)), mask))
    g.add(ops.Softmax(2), g.add(ops.Where(), shown, g.input("x", (2, 6, 6)), lowering.constant(g, -np.inf)))
    g.add(ops.Cast("float32"), g.add(ops.Binary("equal"), ids, lowering.constant(g, 2**24 + 1, "int64")))
    g.add(ops.Reshape((2, 3)), ids)
    inputs = {"mask": np.array([[1, 1, 1, 7, 0, 0]]), "ids": 2**24 + np.arange(6), "x": quarters(2, 6, 6)}
    fallbacks = agrees(g.leaves(), gpu, monkeypatch, mode, **inputs)
    assert [text.split("(")[1].split(")")[0] for text in fallbacks] == ["Binary", "Reshape"]


def test_integers_that_are_only_joined_or_handed_back(gpu, monkeypatch):
    g = Drawing()
    ids = g.input("ids", (2,), "int64")
    joined = g.add(ops.Concat(0), ids, lowering.constant(g, [5], "int64"))
    graph = g.finish([g.add(ops.Cast("float32"), joined), ids])
    assert agrees(graph, gpu, monkeypatch, "board", ids=np.array([3, 2**24 + 1])) == ()
