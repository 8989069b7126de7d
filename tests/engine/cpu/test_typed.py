"""Integers, truth values, computed indices and branches, between guard pages."""

import os

import numpy as np
import pytest

from netlap_engine import UsageError, ops
from netlap_engine.backends import PRECISIONS
from netlap_engine.weights import Stored
from tests.engine.cpu import typed_cases
from tests.engine.cpu.guarded import check_on_cpu, run_on_cpu
from tests.engine.cpu.test_kernels import ISAS
from tests.engine.graphs import Sketch, compile_graph

SEEDS = range(int(os.environ.get("NETLAP_TEST_EXAMPLES", "40")))
QUICK = 3


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= QUICK)) for n in SEEDS])
@pytest.mark.parametrize("case", typed_cases.CASES)
def test_random_cases_in_every_precision(case, seed):
    typed_cases.check(case, seed, ISAS[seed % len(ISAS)], PRECISIONS[seed // 2 % len(PRECISIONS)])


@pytest.mark.parametrize("index", [5, -6, 2**32, -(2**63), 2**63 - 1])
@pytest.mark.parametrize(
    "op", [ops.Gather(0), ops.GatherElements(0), ops.GatherND(), ops.ScatterElements(0), ops.ScatterND("add")]
)
def test_an_index_out_of_range_touches_nothing_and_is_an_error(op, index):
    graph, scatters = Sketch(), hasattr(op, "reduction")
    inputs = {"data": np.ones((5, 1), np.float32), "indices": np.array([[1], [index]])}
    inputs |= {"updates": np.ones((2, 1), np.float32)} if scatters else {}
    graph = graph.done(
        graph.add(op, *(graph.input(n, x.shape, x.dtype.name) for n, x in inputs.items()), name="y")
    )
    with pytest.raises(UsageError, match=f"y: the index {index} is outside an axis of size 5"):
        run_on_cpu(graph, inputs, threads=2)


def test_a_runner_works_on_after_an_index_out_of_range():
    graph = Sketch()
    picked = graph.add(
        ops.GatherND(), graph.input("data", (3, 2)), graph.input("at", (2,), "int32"), name="y"
    )
    data = np.arange(6).reshape(3, 2)
    with compile_graph(graph.done(picked)) as runner:
        with pytest.raises(UsageError, match="index 2 is outside an axis of size 2"):
            runner.run({"data": data, "at": [2, 2]})
        assert runner.run({"data": data, "at": [2, -1]})["y"] == 5


@pytest.mark.parametrize(("outer", "inner", "expected"), [(0, 0, 7), (0, 1, 7), (1, 1, 8), (1, 0, None)])
def test_only_the_branch_that_is_taken_runs(outer, inner, expected):
    graph = Sketch()
    data, places = graph.input("data", (2,)), graph.input("places", (3,), "int64")
    conditions = [graph.add(ops.Cast("bool"), graph.input(name, (1,))) for name in ("outer", "inner")]
    first, second, stray = (
        graph.add(ops.Gather(0), data, graph.add(ops.Slice((range(i, i + 1),)), places)) for i in range(3)
    )
    within = graph.add(ops.Where(), conditions[1], second, stray)
    graph = graph.done(graph.add(ops.Where(), conditions[0], within, first, name="y"))
    inputs = {"data": [7, 8], "places": [0, 1, 9], "outer": [outer], "inner": [inner]}
    with compile_graph(graph) as runner:
        if expected is None:
            with pytest.raises(UsageError, match="index 9"):
                runner.run(inputs)
        else:
            assert runner.run(inputs)["y"] == expected


@pytest.mark.parametrize("taken", [False, True])
def test_a_copy_made_in_a_skipped_branch_serves_no_other_node(taken):
    graph = Sketch()
    x, condition = graph.input("x", (9, 5, 5)), graph.input("if", (), "bool")
    chosen = graph.add(ops.Where(), condition, graph.conv(x, 9), graph.conv(x, 9))
    inputs = {"x": np.ones((9, 5, 5), np.float32), "if": np.array(taken)}
    check_on_cpu(graph.done(chosen, graph.conv(x, 3)), inputs=inputs)


def test_a_dynamically_quantised_layer_rounds_in_one_pass_and_rescales_in_its_product():
    graph, random = Sketch(), np.random.default_rng(0)
    x, step, bias = graph.input("x", (9, 40)), graph.input("step", ()), graph.input("bias", (24,))
    steps = graph.add(ops.Activation("round"), graph.add(ops.Binary("div"), x, step))
    weights = {"weight": Stored(random.integers(-128, 128, (24, 40)).astype(np.float32))}
    codes, zero = (graph.add(ops.Cast("uint8"), each) for each in (steps, step))
    y = graph.add(ops.Cast("float32"), graph.add(ops.IntegerLinear(24), codes, zero, weights=weights))
    y = graph.add(ops.Binary("add"), bias, graph.add(ops.Binary("mul"), y, step))
    rounding, _, product = check_on_cpu(graph.done(graph.add(ops.Activation("relu"), y)))
    assert rounding == "div+round+cast" and "int8" in product and product.endswith("+relu")


@pytest.mark.parametrize("size", [3, 50_000])
def test_outputs_are_new_arrays_in_the_graphs_order(size):
    graph = Sketch()
    x = graph.input("x", (size,), "int64")
    graph = graph.done(graph.add(ops.Cast("int8"), x), graph.add(ops.Reduce("max", (0,)), x), x)
    with compile_graph(graph) as runner:
        first, second = (runner.run(np.full(size, value)) for value in (1, 2))
    assert tuple(first) == graph.outputs
    assert [{*np.concatenate(list(each.values()))} for each in (first, second)] == [{1}, {2}]
