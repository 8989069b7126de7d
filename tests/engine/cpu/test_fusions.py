"""What products do to their operand's rows and to their results, and linear attention."""

from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netlap_engine import ops
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.formats import lowering
from netlap_engine.weights import Unset
from tests.engine import fusions
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.cpu.test_kernels import channels, shuffled_input, targets, with_epilogue
from tests.engine.cpu.test_stages import TOLERANCES, fewer_examples, joined_wherever_possible
from tests.engine.graphs import Sketch

precisions = st.sampled_from(["fp32", "fp32", "fp16", "bf16"])


def check(graph, precision, target, fused=True):
    with mock.patch.object(costs, "repays_fusing", lambda *_: fused):
        return check_on_cpu(graph, precision=precision, tolerance=TOLERANCES[precision], **target)


@fewer_examples
@given(
    st.sampled_from(fusions.NORMS), st.integers(1, 70), channels, channels, st.booleans(), precisions, targets
)
def test_a_norm_is_part_of_its_product(kind, rows, width, outputs, fused, precision, target):
    (kernel,) = check(fusions.normalised_product(kind, rows, width, outputs), precision, target, fused)
    assert kernel.startswith(f"{kind.split()[0]}_norm{'_' if fused else ', '}gemm")


@fewer_examples
@given(channels, st.sampled_from([None, *fusions.NORMS]), precisions, targets)
def test_windows_are_shifted_cut_and_joined_by_the_products(width, norm, precision, target):
    kernels = check(fusions.shifted_windows(width, norm), precision, target)
    assert [kernel.split("_")[0] for kernel in kernels] == ["gemm", "picked", "softmax", "picked"]
    assert kernels[-1].endswith("+add")


def test_a_norm_that_others_read_stays_apart():
    graph = Sketch()
    x = fusions.normalised(graph, graph.input("x", (9, 20)), "rms by a power")
    kernels = check_on_cpu(graph.done(graph.add(ops.Binary("add"), x, fusions.linear(graph, x, 20))))
    assert [kernel.split("_")[0] for kernel in kernels] == ["rms", "gemm"]


@fewer_examples
@given(
    channels,
    st.integers(2, 12),
    channels,
    st.sampled_from([None, "swish"]),
    st.booleans(),
    precisions,
    targets,
)
def test_a_gate_is_applied_by_the_projection(depth, side, filters, before, fused, precision, target):
    kernels = check(fusions.squeeze_and_excite(depth, side, filters, before), precision, target, fused)
    (gated,) = (kernel for kernel in kernels if kernel.startswith("mul"))
    assert ("_gemm" if fused else ", gemm") in gated
    assert depth == 1 or any(kernel.endswith("+sum") for kernel in kernels)


@fewer_examples
@given(st.data(), channels, st.integers(2, 40), st.booleans(), precisions, targets)
def test_a_convolution_sums_for_a_mean_as_it_stores(data, depth, side, depthwise, precision, target):
    """It may end a chain of rows, but not be inside one."""
    graph, depth = Sketch(), depth + 4
    x = graph.conv(graph.input("x", (5, side, 17)), depth)
    x = with_epilogue(
        data.draw, graph, graph.conv(x, depth, *[3] * depthwise, groups=depth if depthwise else 1)
    )
    mean = graph.add(ops.Reduce("mean", (1, 2)), x)
    largest = graph.add(ops.Reduce("max", (1, 2)), graph.conv(x, 7))
    with joined_wherever_possible():
        kernels = check(graph.done(graph.add(ops.Concat(0), mean, largest)), precision, target)
    assert "+sum" in " ".join(kernels)


@fewer_examples
@given(
    st.tuples(st.integers(1, 3), st.sampled_from([2, 47, 48, 101]), *[st.sampled_from([3, 16, 21, 32])] * 2),
    st.booleans(),
    st.sampled_from(["relu", "sigmoid"]),
    targets,
)
def test_linear_attention(sizes, by_columns, feature, target):
    kernels = check_on_cpu(fusions.linear_attention(*sizes, by_columns, feature), **target)
    assert "linear_attention" in kernels[0] and set(kernels[1:]) <= {"copy", "interleave"}


@fewer_examples
@given(st.data(), st.sampled_from([3, 16]), channels, st.sampled_from([1, 3]), st.booleans(), targets)
def test_any_chain_ends_a_convolution(data, depth, filters, size, depthwise, target):
    graph, filters = Sketch(), depth if depthwise else filters
    x = graph.conv(graph.input("x", (depth, 11, 13)), filters, size, groups=depth if depthwise else 1)
    x = with_epilogue(data.draw, graph, x)
    shapes = [(filters, 11, 13), (filters, 1, 1), *[(11, 13), ()] * (not depthwise)]
    for index in range(data.draw(st.integers(1, 3))):
        other = shuffled_input(data.draw, graph, f"other{index}", data.draw(st.sampled_from(shapes)))
        x = graph.add(ops.Binary(data.draw(st.sampled_from(["mul", "sub", "max"]))), other, x)
    x = lowering.prelu(graph, x, Unset((filters,)), 0)
    kernels = check_on_cpu(graph.done(x), **target)
    assert kernels[0].endswith("+add") and set(kernels[1:]) <= {"copy"}


@pytest.mark.parametrize("shape", [(8, 12, 13), (8, 1, 1), (12, 13), (12, 1)])
def test_a_chain_between_layers_that_go_row_by_row(shape):
    graph = Sketch()
    x = graph.conv(graph.conv(graph.input("x", (8, 12, 13)), 8, 3, groups=8), 8)
    x = graph.add(ops.Binary("mul"), x, graph.add(ops.Activation("abs"), graph.input("other", shape)))
    with joined_wherever_possible():
        kernels = check_on_cpu(graph.done(graph.conv(x, 8, 3, groups=8)), threads=2)
    assert any("gemm" in kernel and "+mul" in kernel for kernel in kernels) == (shape != (12, 1))


def test_a_gated_unit_is_two_products():
    graph = Sketch()
    x = graph.input("x", (9, 20))
    gate = graph.add(ops.Activation("swish"), fusions.linear(graph, x, 33))
    kernels = check_on_cpu(graph.done(graph.add(ops.Binary("mul"), gate, fusions.linear(graph, x, 33))))
    assert [kernel.partition("+")[2] for kernel in kernels] == ["swish", "mul"]
