"""LSTM, GRU and RNN."""

from collections.abc import Iterator

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Known
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.formats.recurrent import recur
from netlap_engine.ops import Activation
from netlap_engine.ops.checks import require
from netlap_engine.ops.recurrent import GATES, USUAL_ACTIVATIONS
from netlap_engine.weights import Weight

_X, _W, _R, _BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 0, 1, 2, 3, 4, 5, 7
# Each function's kind here, and the defaults of the alpha and beta that it takes from the node's lists.
_FUNCTIONS: dict[str, tuple[str, tuple[float, ...]]] = {
    **{name: (name, ()) for name in ("relu", "sigmoid", "softplus", "tanh")},
    "affine": ("affine", (1.0, 0.0)),
    "elu": ("elu", (1.0,)),
    "hardsigmoid": ("hard_sigmoid", (0.2, 0.5)),
    "leakyrelu": ("leaky", (0.01,)),
}


@translates(
    *("GRU", "LSTM", "RNN"),
    inputs=8,
    outputs=3,
    direction=("forward", "reverse", "bidirectional"),
    **dict.fromkeys(("layout", "linear_before_reset", "input_forget"), (0, 1)),
    **dict.fromkeys(("hidden_size", "clip", "activations", "activation_alpha", "activation_beta"), ANY),
)
def _recurrent(node: Context) -> list[Value]:
    graph, kind, batch_first = node.graph, node.operation.type.lower(), bool(node.get("layout"))
    backwards = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[node["direction"]]
    _require_shapes(node, len(backwards), GATES[kind])

    def time_first(x: str) -> str:
        return lowering.transpose(graph, x, (1, 0, 2)) if batch_first else x

    x, functions = time_first(node.tensor(_X)), _functions(node, kind, len(backwards))
    lengths = node.cast(node.tensor(_LENGTHS), "int32") if node.has(_LENGTHS) else None
    first = [time_first(node.tensor(i)) if node.has(i) else None for i in (_FIRST_STATE, _FIRST_STATE + 1)]
    flags = node.get("clip"), bool(node.get("linear_before_reset")), bool(node.get("input_forget"))
    outputs, states = [], []
    for index, reverse in enumerate(backwards):
        op = ops.Recurrent(kind, functions[index], reverse, *flags)
        own = [each and _row(node, each, index) for each in first[: op.states]]
        output, last = recur(graph, op, x, *_weights(node, op, index), own, lengths)
        steps, batch, width = graph.shape(output)
        outputs.append(lowering.reshape(graph, output, (steps, 1, batch, width)))
        states.append([lowering.reshape(graph, each, (1, batch, width)) for each in last])
    y = lowering.transpose(
        graph, node.tensor_of(node.join(outputs, 1)), (2, 0, 1, 3) if batch_first else range(4)
    )
    return [y, *(time_first(node.tensor_of(node.join(parts, 0))) for parts in zip(*states, strict=True))]


def _require_shapes(node: Context, directions: int, gates: int) -> None:
    require(
        all(len(node.shape(index)) == 3 for index in (_X, _W, _R)), "its first three inputs need three axes"
    )
    cells = node.get("hidden_size", node.shape(_R)[2])
    state = (
        (node.shape(_X)[0], directions, cells)
        if node.get("layout")
        else (directions, node.shape(_X)[1], cells)
    )
    wanted = {
        _W: (directions, gates * cells, node.shape(_X)[2]),
        _R: (directions, gates * cells, cells),
        _BIAS: (directions, 2 * gates * cells),
        _FIRST_STATE: state,
        _FIRST_STATE + 1: state,
        _PEEPHOLES: (directions, 3 * cells),
    }
    for index, shape in wanted.items():
        require(
            not node.has(index) or node.shape(index) == shape,
            f"its input {index} must have the shape {shape}",
        )


def _row(node: Context, x: str, index: int) -> str:
    row = lowering.cut(node.graph, x, 0, range(index, index + 1))
    return lowering.reshape(node.graph, row, node.graph.shape(x)[1:])


def _weights(node: Context, op: ops.Recurrent, direction: int) -> tuple[dict[str, Weight], dict[str, Weight]]:
    """Of the input and of the state. The biases are summed, but for one that the reset gate multiplies."""
    form, cells = f"direction {direction}", node.shape(_R)[2]
    apart = cells * op.linear_before_reset

    def own(values: Known) -> Known:
        return np.asarray(values[direction])

    def summed(values: Known) -> Known:
        of_input, of_state = own(values).astype(np.float32).reshape(2, -1)
        of_input[: len(of_input) - apart] += of_state[: len(of_state) - apart]
        return np.asarray(of_input)

    of_input, of_state = ({"weight": node.weight(index, form, own)} for index in (_W, _R))
    if node.has(_BIAS):
        of_input["bias"] = node.weight(_BIAS, f"{form}, summed but for {apart}", summed)
        if apart:
            of_state["bias"] = node.weight(_BIAS, f"{form}, the last {apart}", lambda x: own(x)[-apart:])
    if node.has(_PEEPHOLES):
        of_state["peepholes"] = node.weight(_PEEPHOLES, form, own)
    return of_input, of_state


def _functions(node: Context, kind: str, directions: int) -> list[tuple[Activation, ...]]:
    usual, names = USUAL_ACTIVATIONS[kind], node.operation.attributes.get("activations")
    if not names:
        return [usual] * directions
    require(len(names) >= len(usual) * directions, f"it needs {len(usual)} activations for each direction")
    lists = [iter(node.get(f"activation_{name}", ())) for name in ("alpha", "beta")]
    found = [_function(name, lists) for name in names]
    return [tuple(found[index * len(usual) :][: len(usual)]) for index in range(directions)]


def _function(name: str, lists: list[Iterator[float]]) -> Activation:
    if name.lower() not in _FUNCTIONS:
        raise UnsupportedError(
            f"its activation {name} is not supported, only {', '.join(sorted(_FUNCTIONS))}"
        )
    kind, defaults = _FUNCTIONS[name.lower()]
    return Activation(kind, *map(next, lists, defaults), *[1.0] * (kind == "elu"))
