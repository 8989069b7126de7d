"""What holds for every operator. A new class under ops/ fails here until tests/engine/examples has it."""

import importlib
import inspect
import pkgutil
from dataclasses import dataclass, is_dataclass
from inspect import isabstract

import numpy as np
import pytest

from netlap_engine import ops
from netlap_engine.backends.cpu.lowering import obstacle
from netlap_engine.graph import Op
from netlap_engine.ops.detection import Detection
from netlap_engine.ops.keep import Keep
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.examples import EXAMPLES, each_example, graph_and_inputs
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs
from tests.vulkan.checks import check


def operator_classes():
    modules = [
        importlib.import_module(f"{ops.__name__}.{m.name}") for m in pkgutil.iter_modules(ops.__path__)
    ]
    classes = {kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)}
    return {kind for kind in classes if issubclass(kind, Op) and is_dataclass(kind)}


def result_of(example):
    """The example's operands, and its reference as a function of them."""
    graph, inputs = graph_and_inputs(example)
    (node,) = graph.nodes
    return list(inputs.values()), lambda operands: node.op.reference(operands, node.weights)


def rounded(values):
    return np.rint(values).astype(values.dtype)


def test_every_operator_has_examples():
    """Those that only Python computes, and detection layers, are held to the programs that define them."""
    wanted = {
        kind
        for kind in operator_classes()
        if not issubclass(kind, ops.HostOp | Detection | Keep) and not isabstract(kind)
    }
    assert wanted - {type(op) for op, _, _ in EXAMPLES} == set()


@each_example()
def test_the_reference_gives_the_declared_tensor(example):
    operands, compute = result_of(example)
    result, declared = compute(operands), graph_and_inputs(example)[0].tensors["y"]
    assert (result.shape, result.dtype.name) == (declared.shape, declared.dtype)


@each_example()
def test_on_the_cpu(example):
    graph, inputs = graph_and_inputs(example)
    if obstacle(graph, graph.nodes[0]):
        pytest.skip("it has no CPU kernel")
    check_on_cpu(graph, threads=2, inputs=inputs)


@pytest.mark.slow
@each_example()
def test_on_vulkan(example, gpu, monkeypatch):
    graph, inputs = graph_and_inputs(example)
    check(graph, gpu, monkeypatch, "board", inputs=inputs)


@each_example(lambda op: op.is_view)
def test_a_view_needs_no_copy(example):
    operands, compute = result_of(example)
    assert np.shares_memory(compute(operands), operands[0])


@each_example(lambda op: op.is_elementwise)
def test_an_elementwise_operator_changes_one_value_for_one(example):
    operands, compute = result_of(example)
    before = compute(operands)
    changed = np.broadcast_to(operands[0], before.shape).copy()
    changed.flat[0] = changed.flat[-1]
    np.testing.assert_array_equal(compute([changed, *operands[1:]]).ravel()[1:], before.ravel()[1:])


@each_example(lambda op: op.keeps_grid)
def test_keeping_a_grid_means_that_rounding_may_come_first(example):
    operands, compute = result_of(example)
    np.testing.assert_array_equal(compute([rounded(x) for x in operands]), rounded(compute(operands)))


@each_example(lambda op: op.keeps_order)
def test_keeping_order_means_that_sorted_values_stay_sorted(example):
    operands, compute = result_of(example)
    assert (np.diff(compute([np.sort(operands[0])])) >= 0).all()


@dataclass(frozen=True)
class Reversed(Op):
    def infer(self, inputs, weights):
        return inputs[0]

    def reference(self, inputs, weights):
        return inputs[0][::-1]


def test_an_operator_without_a_lowering_runs_through_its_reference_and_is_listed():
    sketch = Sketch()
    turned = sketch.add(Reversed(), sketch.conv(sketch.input("x", (3, 5, 5)), 4), name="turned")
    graph = sketch.done(sketch.conv(turned, 2))
    inputs = signed_inputs(graph)
    with compile_graph(graph) as runner:
        assert runner.settings.fallbacks == ("turned (Reversed) runs in Python: it has no CPU kernel",)
        for name, expected in reference_outputs(graph, inputs).items():
            assert_close(runner.run(inputs)[name], expected)
