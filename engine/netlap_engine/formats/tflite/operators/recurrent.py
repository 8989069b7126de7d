"""LSTM and plain recurrent layers. Their state is a variable tensor, which starts from zero in every run."""

from collections.abc import Callable, Sequence

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.recurrent import recur
from netlap_engine.formats.tflite.context import ACTIVATIONS, Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed
from netlap_engine.ops.checks import require
from netlap_engine.weights import Computed as ComputedWeight
from netlap_engine.weights import Weight

_ACTIVATIONS = {0: ops.Activation("affine", 1.0), **ACTIVATIONS, 4: ops.Activation("tanh")}
_SIGMOID = ops.Activation("sigmoid")
_NORM_EPSILON = 1e-8

# An LSTM's inputs. A group has one for each gate, but the cell gate has no peephole.
_INPUT, _FORGET, _CELL, _OUTPUT = range(4)
_OF_INPUT, _OF_STATE, _BIASES, _NORMS = 1, 5, 12, 20
_PEEPHOLES = {_INPUT: 9, _FORGET: 10, _OUTPUT: 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _CELLS = range(16, 20)


def _activation(node: Context) -> ops.Activation:
    if (number := node["fused_activation_function"]) not in _ACTIVATIONS:
        raise UnsupportedError(f"the activation {number} is not supported")
    return _ACTIVATIONS[number]


def _over_time(node: Context, layer: Callable[[str], str]) -> Computed:
    """`layer` takes and gives steps, batch and features. An operator that is no SEQUENCE makes one step."""
    if "SEQUENCE" in node.operation.type or len(node.shape()) == 3:
        order = (0, 1, 2) if node.operation.options.get("time_major", True) else (1, 0, 2)
        return Computed(layer(node.tensor(0, order)), order)
    result = layer(node.reshape(node.tensor(), (1, *node.shape(0, 2))))
    return Computed(node.reshape(result, node.graph.shape(result)[1:]), (0, 1))


def _state(node: Context, index: int, x: str, width: int) -> str:
    return node.reshape(node.tensor(index), (node.graph.shape(x)[1], width))


@translates("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def _rnn(node: Context) -> Computed:
    op, width = ops.Recurrent("rnn", (_activation(node),)), node.shape(2, 2)[1]
    of_input, of_state = (
        {"weight": node.filters(1, (0, 1)), **node.bias(3)},
        {"weight": node.filters(2, (0, 1))},
    )
    return _over_time(
        node, lambda x: recur(node.graph, op, x, of_input, of_state, [_state(node, 4, x, width)])[0]
    )


@translates("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM")
def _lstm(node: Context) -> Computed:
    if node["kernel_type"] or node["diagonal_recurrent_tensors"]:
        raise UnsupportedError("the basic kernel and diagonal recurrent weights are not supported")
    cells, width = node.shape(_OF_STATE + _OUTPUT, 2)
    unusual = (
        node.has(_NORMS + _OUTPUT)
        or node.has(_PROJECTION_BIAS)
        or node["proj_clip"] > 0
        or node["cell_clip"] > 0
    )
    spell = _unrolled if unusual or not node.has(_OF_INPUT + _INPUT) else _in_one_node
    return _over_time(
        node, lambda x: spell(node, x, _state(node, _HIDDEN, x, width), _state(node, _CELLS, x, cells))
    )


def _stacked(parts: Sequence[Weight]) -> Weight:
    require(len({part.shape for part in parts}) == 1, "its gates' weights differ in shape")
    shape = (len(parts) * parts[0].shape[0], *parts[0].shape[1:])
    return ComputedWeight(shape, "stacked", lambda *arrays: np.concatenate(arrays), *parts)


def _bias(node: Context, gate: int) -> Weight:
    node.value(_BIASES + gate)  # raises if it is absent
    return node.bias(_BIASES + gate, filters=_OF_INPUT + gate)["bias"]


def _in_one_node(node: Context, x: str, hidden: str, cells: str) -> str:
    gates, activation = (_INPUT, _OUTPUT, _FORGET, _CELL), _activation(node)
    of_input, of_state = (
        {"weight": _stacked([node.filters(group + gate, (0, 1)) for gate in gates])}
        for group in (_OF_INPUT, _OF_STATE)
    )
    of_input["bias"] = _stacked([_bias(node, gate) for gate in gates])
    if node.has(_PEEPHOLES[_OUTPUT]):
        of_state["peepholes"] = _stacked([node.filters(_PEEPHOLES[gate], (0,)) for gate in gates[:3]])
    if node.has(_PROJECTION):
        of_state["projection"] = node.filters(_PROJECTION, (0, 1))
    op = ops.Recurrent("lstm", (_SIGMOID, activation, activation))
    return recur(node.graph, op, x, of_input, of_state, [hidden, cells])[0]


def _unrolled(node: Context, x: str, hidden: str, cells: str) -> str:
    """With layer normalisation, a coupled input gate, or a projection that has a bias or a limit."""
    graph, (steps, batch, features) = node.graph, node.graph.shape(x)
    if steps > MAX_PIECES:
        raise UnsupportedError(f"an LSTM of this kind is over the limit of {MAX_PIECES:,} steps")
    rows, activation = [], _activation(node)
    for step in range(steps):
        now = node.reshape(lowering.cut(graph, x, 0, range(step, step + 1)), (batch, features))
        forget = _gate(node, _FORGET, now, hidden, cells)
        is_coupled = not node.has(_OF_INPUT + _INPUT)
        admit = (
            node.apply("affine", forget, -1.0, 1.0) if is_coupled else _gate(node, _INPUT, now, hidden, cells)
        )
        fresh = node.combine("mul", admit, _gate(node, _CELL, now, hidden, cells))
        cells = _limited(
            node, node.combine("add", node.combine("mul", forget, cells), fresh), node["cell_clip"]
        )
        hidden = node.combine("mul", _gate(node, _OUTPUT, now, hidden, cells), graph.add(activation, cells))
        if node.has(_PROJECTION):
            hidden = _limited(
                node, _product(node, hidden, _PROJECTION, node.bias(_PROJECTION_BIAS)), node["proj_clip"]
            )
        rows.append(node.reshape(hidden, (1, *graph.shape(hidden))))
    return graph.add(ops.Concat(0), *rows)


def _gate(node: Context, gate: int, x: str, hidden: str, cells: str) -> str:
    graph, bias = node.graph, {"bias": _bias(node, gate)}
    is_normalised = node.has(_NORMS + gate)
    terms = [
        _product(node, x, _OF_INPUT + gate, {} if is_normalised else bias),
        _product(node, hidden, _OF_STATE + gate, {}),
    ]
    if gate in _PEEPHOLES and node.has(_PEEPHOLES[gate]):
        terms.append(graph.add(ops.Affine(1), cells, weights={"scale": node.filters(_PEEPHOLES[gate], (0,))}))
    total = node.combine("add", *terms)
    if is_normalised:
        total = graph.add(
            ops.LayerNorm(_NORM_EPSILON), total, weights={"scale": node.filters(_NORMS + gate, (0,)), **bias}
        )
    return graph.add(_activation(node) if gate == _CELL else _SIGMOID, total)


def _product(node: Context, x: str, index: int, bias: dict[str, Weight]) -> str:
    weight = node.filters(index, (0, 1))
    return node.graph.add(ops.Linear(weight.shape[0]), x, weights={"weight": weight, **bias})


def _limited(node: Context, x: str, limit: float) -> str:
    return node.apply("clip", x, -limit, limit) if limit > 0 else x
