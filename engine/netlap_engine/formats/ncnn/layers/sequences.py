"""Embeddings and recurrent layers. A sequence has a row for each step."""

import math
from collections.abc import Iterator

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.widening import Matrices
from netlap_engine.formats.recurrent import recur
from netlap_engine.graph import format_shape
from netlap_engine.ops.recurrent import GATES, USUAL_ACTIVATIONS
from netlap_engine.weights import Weight

# For each of our gates, its place among ncnn's; and the other way round, since these only swap a pair.
GATE_ORDERS = {"lstm": (0, 2, 1, 3), "gru": (1, 0, 2), "rnn": (0,)}
_BIAS_ROWS = {"lstm": 4, "gru": 4, "rnn": 1}  # a GRU's fourth is for the product that its reset gate scales


def embed(layer: Context) -> str:
    """ncnn clamps the ids to the table, and reads only the first row of them."""
    graph, matrices = layer.graph, Matrices.of(layer, 18)
    width, words = layer.positive(0, "the width"), layer.positive(1, "the word count")
    if layer.integer(3) != words * width:
        raise ModelError(
            f"it has {layer.integer(3):,} weights, but {words:,} words of {width} need more or fewer"
        )
    if graph.dtype(layer.x) != "int32":
        raise UnsupportedError("its ids must come from an Input or MemoryData, and be only moved on the way")
    codes = matrices.read((words, width))
    bias = layer.cursor.raw((width,)) if layer.integer(2) else None
    (table,) = matrices.widened([codes], [(1, 1)])
    ids = lowering.cut(graph, layer.reshaped(layer.x, (math.prod(layer.shape),)), 0, range(layer.shape[-1]))
    for kind, bound in (("max", 0), ("min", words - 1)):
        ids = graph.add(ops.Binary(kind), ids, lowering.constant(graph, [bound], "int32"))
    rows = graph.add(ops.Gather(), layer.constant(table), ids)
    return graph.add(ops.Binary("add"), rows, layer.constant(bias)) if bias else rows


def recurrent(layer: Context) -> Iterator[str]:
    """The inputs and outputs after the first are states, with a row for each direction."""
    graph, kind = layer.graph, layer.entry.type.lower()
    directions = ((False,), (True,), (False, True))[layer.choice(2, "direction", range(3))]
    if len(layer.shape) > 2:
        raise UnsupportedError(f"it needs a row for each step, not {format_shape(layer.shape)}")
    steps, features = (1, *layer.shape)[-2:]
    x, sequences, last_states = layer.reshaped(layer.x, (steps, 1, features)), [], []
    for index, weights in enumerate(_weights(layer, kind, len(directions), features)):
        op = ops.Recurrent(
            kind, USUAL_ACTIVATIONS[kind], directions[index], linear_before_reset=kind == "gru"
        )
        first = [_row(layer, state, index, len(directions)) for state in layer.entry.inputs[1:]]
        sequence, last = recur(graph, op, x, *weights, first)
        sequences.append(layer.reshaped(sequence, (steps, layer.integer(0))))
        last_states.append(last)
    results = [(1, sequences), *((0, list(states)) for states in zip(*last_states, strict=True))]
    for axis, parts in results[: len(layer.entry.outputs)]:
        yield graph.add(ops.Concat(axis) if len(parts) > 1 else ops.Identity(), *parts)


def _row(layer: Context, state: str, index: int, count: int) -> str:
    rows = layer.reshaped(state, (count, math.prod(layer.graph.shape(state)) // count))
    return lowering.cut(layer.graph, rows, 0, range(index, index + 1))


def _weights(
    layer: Context, kind: str, count: int, features: int
) -> Iterator[tuple[dict[str, Weight], dict[str, Weight]]]:
    """For each of `count` directions: the weights of the input's product, and of the state's."""
    width, matrices = layer.positive(0, "the output count"), Matrices.of(layer, 8)
    cells = layer.positive(3, "the cell count", width)
    rows = count * GATES[kind] * cells
    if layer.integer(1) != rows * features:
        raise ModelError(
            f"it has {layer.integer(1):,} weights, but {features} features need {rows * features:,}"
        )
    of_input = matrices.read((rows, features))
    biases = layer.cursor.tagged((count * _BIAS_ROWS[kind] * cells,))
    of_state = matrices.read((rows, width))
    projections = layer.cursor.tagged((count * width, cells)) if width != cells else None
    of_input, of_state = matrices.widened([of_input, of_state], [(rows, 1)] * 2)
    for index in range(count):
        gates = [index * GATES[kind] + gate for gate in GATE_ORDERS[kind]]
        bias_rows = [index * _BIAS_ROWS[kind] + gate for gate in GATE_ORDERS[kind]]
        state = {"weight": picked(of_state, gates, cells)}
        if kind == "gru":
            state["bias"] = picked(biases, [4 * index + 3], cells)
        if projections:
            state["projection"] = picked(projections, [index], width)
        yield {"weight": picked(of_input, gates, cells), "bias": picked(biases, bias_rows, cells)}, state


def picked(weight: Weight, blocks: list[int], size: int) -> Weight:
    """These blocks, of `size` rows each."""
    shape, label = (len(blocks) * size, *weight.shape[1:]), ("blocks", *blocks)
    return lowering.derived(
        weight, shape, label, lambda rows: np.reshape(rows, (len(rows) // size, -1))[blocks]
    )
