"""LSTM, GRU and plain recurrent layers: one product over all the steps, and then a Recurrent."""

from collections.abc import Mapping, Sequence

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.ops.recurrent import GATES
from netlap_engine.weights import Weight


def recur(
    graph: GraphBuilder,
    op: ops.Recurrent,
    x: str,
    of_input: Mapping[str, Weight],
    of_state: Mapping[str, Weight],
    states: Sequence[str | None] = (),
    lengths: str | None = None,
) -> tuple[str, list[str]]:
    """One direction over (steps, batch, features): every step's hidden state, and the last `states`.

    `of_input` are the weights of a Linear, whose bias is the sum of the layer's, and `of_state` those of
    `op`. A first state that is None or not given is zeros.
    """
    require(
        len(graph.shape(x)) == 3, f"expected steps, batch and features, got {format_shape(graph.shape(x))}"
    )
    (steps, batch, _), outputs = graph.shape(x), of_input["weight"].shape[0]
    widths = (of_state["weight"].shape[-1], outputs // GATES[op.kind])[: op.states]
    sums = graph.add(ops.Linear(outputs), x, weights=of_input)
    first = [
        state or _zeros(graph, batch, width)
        for width, state in zip(widths, (*states, None, None), strict=False)
    ]
    rows = graph.add(op, sums, *first, *filter(None, [lengths]), weights=of_state)

    def part(kept: range, width: int) -> str:
        return graph.add(ops.Slice((kept, range(batch), range(width))), rows)

    last = [
        lowering.reshape(graph, part(range(row, row + 1), width), (batch, width))
        for row, width in enumerate(widths, steps)
    ]
    return part(range(steps), widths[0]), last


def _zeros(graph: GraphBuilder, batch: int, width: int) -> str:
    return graph.add(ops.Constant((batch, width)), weights={"value": lowering.filled(batch * width, 0.0)})
