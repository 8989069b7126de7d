import math

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from netlap_engine import ops, passes
from netlap_engine.formats import lowering
from netlap_engine.graph import Epilogue
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.weights import Unset
from tests.engine.graphs import Sketch, assert_close, reference_outputs, signed_inputs

RELU, LEAKY = ops.Activation("relu"), ops.Activation("leaky", 0.1)


def optimised(graph):
    """The optimised graph's nodes, once it is known to compute the same."""
    x, result = signed_inputs(graph), passes.optimise(graph)
    for got, expected in zip(
        reference_outputs(result, x).values(), reference_outputs(graph, x).values(), strict=True
    ):
        assert_close(got, expected, 1e-5)
    return result.nodes


def test_a_residual_block_becomes_one_node_and_dead_layers_go():
    graph = Sketch()
    x = graph.input("x", (4, 5, 5))
    y = graph.add(ops.Identity(), graph.add(LEAKY, graph.batch_norm(graph.conv(x, 4, 3))))
    graph.conv(y, 9)
    (node,) = optimised(graph.done(graph.add(RELU, graph.add(ops.Binary("add"), x, y))))
    assert isinstance(node.op, ops.Conv) and node.epilogue == Epilogue(LEAKY, "x", RELU)


def test_a_tensor_that_is_an_output_or_has_two_readers_is_not_fused_away():
    graph = Sketch()
    first = graph.conv(graph.input("x", (4, 5, 5)), 4)
    second = graph.conv(graph.batch_norm(first), 4)
    nodes = optimised(graph.done(first, graph.add(ops.Binary("add"), second, second)))
    assert [node.op.type for node in nodes] == ["Conv", "Affine", "Conv", "Binary"]


def test_a_gated_product_is_fused_as_one_activation():
    graph = Sketch()
    x = graph.conv(graph.input("x", (4, 5, 5)), 4)
    gate = graph.add(ops.Activation("hard_sigmoid", 0.2, 0.5), graph.add(ops.Identity(), x))
    (node,) = optimised(graph.done(graph.add(ops.Binary("mul"), gate, x)))
    assert node.epilogue == Epilogue(ops.Activation("hard_swish", 0.2, 0.5))


def test_the_gate_of_another_tensor_is_left_alone():
    graph = Sketch()
    x, y = graph.input("x", (4,)), graph.input("y", (4,))
    product = graph.add(ops.Binary("mul"), graph.add(ops.Activation("sigmoid"), y), x)
    assert [node.op.type for node in optimised(graph.done(product))] == ["Activation", "Binary"]


def test_a_broadcast_addition_is_not_a_residual():
    graph = Sketch()
    x = graph.input("x", (4, 5, 5))
    total = graph.add(ops.Binary("add"), graph.add(ops.Reduce("mean", (1, 2)), x), graph.conv(x, 4))
    assert [node.op.type for node in optimised(graph.done(total))] == ["Reduce", "Conv", "Binary"]


def affine(graph, x, axis):
    weights = {role: Unset((graph.shape(x)[axis],)) for role in ("scale", "bias")}
    return graph.add(ops.Affine(axis), x, weights=weights)


def types(nodes):
    return [node.op.type for node in nodes]


def test_scales_and_shifts_around_an_activation_cost_no_node():
    graph, swish = Sketch(), ops.Activation("swish")
    x = lowering.scaled(graph, lowering.scaled(graph, graph.conv(graph.input("x", (4, 5, 5)), 4), -3), 1, 2)
    x = lowering.scaled(graph, lowering.scaled(graph, graph.add(swish, x), 2, 1), 4, 3)
    (node,) = optimised(graph.done(x))
    assert node.epilogue == Epilogue(swish, None, ops.Activation("affine", 8, 7))


def test_a_shift_that_is_there_to_round_is_kept():
    graph = Sketch()
    x = lowering.scaled(graph, graph.input("x", (9,)), 1, 1.5 * 2**23)
    assert len(optimised(graph.done(lowering.scaled(graph, x, 1, -1.5 * 2**23)))) == 2


@pytest.mark.parametrize("blocks_first", [False, True])
def test_what_follows_a_deconvolution_goes_into_its_product(blocks_first):
    graph = Sketch()
    x = graph.conv(graph.input("x", (4, 5, 3)), 18)
    x = lowering.depth_to_space(graph, x, (2, 3), blocks_first=blocks_first)
    x = affine(graph, affine(graph, lowering.cut(graph, x, 1, range(1, 10)), 0), 0)
    nodes = optimised(graph.done(graph.add(RELU, x)))
    assert types(nodes) == ["Conv", "Reshape", "Transpose", "Reshape", "Slice"]
    assert nodes[0].epilogue == Epilogue(RELU)


@given(st.data())
def test_an_affine_gives_the_same_whatever_views_it_moves_through(data):
    graph = Sketch()
    x = graph.conv(graph.input("x", (4, 2, 6)), 4)
    for _ in range(data.draw(st.integers(1, 3))):
        shape = graph.shape(x)
        factors = data.draw(st.permutations([1, 2, 2, 3, 4]))
        views = [
            ops.Transpose(tuple(data.draw(st.permutations(range(3))))),
            ops.Slice.along(shape, 1, range(shape[1])[::-1]),
            ops.Reshape((math.prod(factors[:2]), factors[2], math.prod(factors[3:]))),
        ]
        x = graph.add(data.draw(st.sampled_from(views)), x)
    optimised(graph.done(affine(graph, x, data.draw(st.integers(0, 2)))))


@pytest.mark.parametrize(
    ("enlarge", "rest"),
    [(ops.Upsample((2, 3)), []), (ops.Resize((7, 9), "linear", (0.4, 0.3)), ["Activation"])],
)
def test_a_projection_comes_before_enlarging(enlarge, rest):
    graph = Sketch()
    x = graph.conv(graph.add(enlarge, graph.input("x", (6, 3, 3))), 5)
    assert types(optimised(graph.done(graph.add(RELU, x)))) == ["Conv", enlarge.type, *rest]


@given(*[st.tuples(st.integers(1, most), st.integers(1, most)) for most in (3, 5, 3, 2)], st.data())
def test_taps_that_meet_only_padding_change_nothing(size, kernel, stride, dilation, data):
    graph, window = (
        Sketch(),
        ops.Window(kernel, stride, data.draw(st.tuples(*[st.integers(0, 5)] * 4)), dilation),
    )
    assume(all(size[a] + window.pads[a] + window.pads[a + 2] >= window.span[a] for a in (0, 1)))
    optimised(graph.done(graph.conv(graph.input("x", (2, *size)), 3, window=window)))


def test_windows_shrink_to_what_a_small_image_needs():
    graph = Sketch()
    x = graph.conv(graph.input("x", (2, 1, 2)), 3, 3, stride=2)
    conv, mean = optimised(graph.done(graph.add(ops.Pool("mean", ops.Window((1, 1))), x)))
    assert (conv.op.window.kernel, mean.op) == ((1, 2), ops.Reduce("mean", (1, 2)))


@given(
    st.lists(st.tuples(st.integers(1, 500), st.integers(0, 20), st.integers(0, 20)), min_size=1, max_size=20)
)
def test_buffers_alive_together_never_overlap(specs):
    lives = {index: Lifetime(size, first, first + span) for index, (size, first, span) in enumerate(specs)}
    offsets, total = plan_arena(lives, 64)
    for a, one in lives.items():
        assert offsets[a] % 64 == 0 and offsets[a] + one.size <= total
        for b, other in lives.items():
            if a < b and one.first <= other.last and other.first <= one.last:
                assert offsets[a] + one.size <= offsets[b] or offsets[b] + other.size <= offsets[a]
