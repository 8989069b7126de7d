from hypothesis import given
from hypothesis import strategies as st

from netlap_engine import ops, passes
from netlap_engine.graph import Epilogue
from netlap_engine.passes.memory import Lifetime, plan_arena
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
