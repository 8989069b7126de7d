"""Tensors that are not float: their values at the edges, a runner's checks, and constants."""

import numpy as np
import pytest

import netlap_engine
from netlap_engine import ModelError, UnsupportedError, UsageError, ops, synthetic
from netlap_engine.formats import lowering
from netlap_engine.formats.einsum import einsum
from netlap_engine.graph import Tensor
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs

LEAST, MOST = -(2**63), 2**63 - 1
each_device = pytest.mark.parametrize("device", ["reference", "cpu"])


def compiled(op, *arrays, device="reference"):
    sketch = Sketch()
    inputs = {sketch.input(f"x{index}", x.shape, x.dtype.name): x for index, x in enumerate(arrays)}
    return compile_graph(sketch.done(sketch.add(op, *inputs, name="y")), device), inputs


def floats(*values):
    return np.array(values, np.float32)


@each_device
@pytest.mark.parametrize(
    ("op", "operands", "expected"),
    [
        (ops.Binary("add"), ([2**53 + 1, MOST], [2, 1]), [2**53 + 3, LEAST]),
        (ops.Binary("div"), ([-7, 7, 5, LEAST], [2, -2, 0, -1]), [-3, -3, 0, LEAST]),
        (ops.Binary("mod"), ([-7, 7, 5, LEAST], [2, -2, 0, -1]), [1, -1, 0, 0]),
        (ops.Binary("fmod"), ([-7, 7, 5], [2, -2, 0]), [-1, 1, 0]),
        (ops.Binary("pow"), ([3, 2, -1, 1], [39, -1, -3, -2]), [3**39, 0, -1, 1]),
        (ops.Binary("shr"), ([-8, -8, 8], [1, 64, 70]), [-4, -1, 0]),
        (ops.Binary("equal"), ([2**53, 2**53], [2**53 + 1, 2**53]), [False, True]),
        (ops.Cast("int64"), (floats(-1.9, np.nan, 1e30, -np.inf),), [-1, 0, MOST, LEAST]),
        (ops.Cast("uint8"), (floats(-3, 254.9, 300),), [0, 254, 255]),
        (ops.Cast("int8"), ([200, -129],), [-56, 127]),
        (ops.Cast("bool"), (floats(0, -0.0, np.nan, 0.1),), [False, False, True, True]),
        (ops.ArgMax(0), (floats(1, np.nan, 7),), [1]),
        (ops.TopK(0, 3), (floats(2, 5, 2, np.nan),), [3, 1, 0]),
        (ops.ScatterND(), ([0, 0], [[1], [-1]], [4, 5]), [0, 5]),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_values_at_the_edges(op, operands, expected, device):
    runner, inputs = compiled(op, *map(np.array, operands), device=device)
    with runner:
        assert runner.run(inputs)["y"].tolist() == expected


@each_device
@pytest.mark.parametrize("index", [3, -4, 2**32, LEAST])
@pytest.mark.parametrize(
    "op", [ops.Gather(), ops.GatherElements(), ops.GatherND(), ops.ScatterElements()], ids=repr
)
def test_an_index_outside_its_axis_is_an_error_and_the_runner_goes_on(op, index, device):
    updates = [floats(9)] if isinstance(op, ops.ScatterElements) else []
    runner, inputs = compiled(op, floats(1, 2, 3), np.array([-3]), *updates, device=device)
    with runner:
        with pytest.raises(UsageError, match=f"y: the index {index} is outside an axis of size 3"):
            runner.run({**inputs, "x1": np.array([index])})
        assert runner.run(inputs)["y"].flat[0] == (9 if updates else 1)


def test_operands_of_the_wrong_type_are_refused():
    with pytest.raises(ModelError, match="differ in type: float32 and int64"):
        compiled(ops.Binary("add"), floats(1), np.array([1]))
    with pytest.raises(UnsupportedError, match="Softmax computes on floating-point numbers, not on int64"):
        compiled(ops.Softmax(0), np.array([1]))


def test_an_integer_input_takes_the_integers_that_it_holds():
    runner, _ = compiled(ops.Identity(), np.zeros(2, np.uint8))
    assert (runner.input_types, runner.output_types) == ({"x0": "uint8"}, {"y": "uint8"})
    assert_close(runner.run([0, 255])["y"], np.array([0, 255], np.uint8))
    for given, message in (
        ([1, 256], "256 does not fit"),
        ([-1, 0], "-1 does not"),
        ([1.0, 2], "not float64"),
    ):
        with pytest.raises(UsageError, match=f"input 'x0' must hold uint8.*{message}"):
            runner.run(given)


def test_synthetic_integers_do_as_ids_masks_and_lengths():
    tensors = {
        "ids": Tensor((4, 64), "int64"),
        "token_type_ids": Tensor((4, 64), "int64"),
        "lengths": Tensor((4,), "int32"),
        "picture": Tensor((3, 64, 64), "uint8"),
    }
    ids, types, lengths, picture = inputs = synthetic.make_inputs(tensors).values()
    assert [Tensor(x.shape, x.dtype.name) for x in inputs] == list(tensors.values())
    assert set(ids.flat) == {0, 1} and ids[:, 0].all() and not types.any() and (lengths == 1).all()
    assert len(set(picture.flat)) > 200


def test_constants_take_the_place_of_inputs():
    text = b"7767517\n3 3\nInput a 0 1 a 0=3\nInput b 0 1 b 0=3\nBinaryOp y 2 1 a b y 0=2\n"
    network, given = netlap_engine.load(text), np.array([1, 2, 3])
    with network.compile(constants={"b": given}) as runner:
        given[0] = 5
        assert runner.run([2, 2, 2])["y"].tolist() == [2, 4, 6]
    with network.compile(constants={"b": given}) as runner:
        assert runner.run([2, 2, 2])["y"].tolist() == [10, 4, 6]
    for constants, message in (
        ({"c": 1}, "no input 'c'"),
        ({"b": 1}, "shape 3"),
        ({"b": "x"}, "real numbers"),
    ):
        with pytest.raises(UsageError, match=message):
            network.graph(constants=constants)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bij,bjk->bik", [(2, 3, 4), (2, 4, 5)]),
        ("...qd,...kd->...kq", [(2, 1, 3, 4), (5, 6, 4)]),
        ("ii", [(3, 3)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("i,j", [(3,), (4,)]),
        ("ab,bc,cd,a->", [(2, 3), (3, 4), (4, 1), (2,)]),
        ("ij,ij->j", [(1, 4), (3, 4)]),
        ("Ba", [(2, 3)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum_is_numpys(equation, shapes):
    sketch = Sketch()
    graph = sketch.done(einsum(sketch, equation, *(sketch.input(f"x{i}", x) for i, x in enumerate(shapes))))
    inputs = signed_inputs(graph)
    assert_close(*reference_outputs(graph, inputs).values(), np.einsum(equation, *inputs.values()))


def test_tile_is_numpys():
    sketch, x = Sketch(), np.arange(6).reshape(2, 1, 3)
    graph = sketch.done(lowering.tile(sketch, sketch.input("x", x.shape, "int64"), (2, 4, 3)))
    assert_close(*reference_outputs(graph, {"x": x}).values(), np.tile(x, (2, 4, 3)))
