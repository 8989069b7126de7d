"""Recurrent layers, which in ONNX include the product of their input."""

from dataclasses import replace
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.onnx.activations import RECURRENT_ACTIVATIONS
from netlap_engine.formats.onnx.writing.draft import Draft, Value
from netlap_engine.graph import Graph, Node
from netlap_engine.ops.recurrent import USUAL_ACTIVATIONS
from netlap_engine.passes.merge import merge_pairs


def join_recurrent_layers(graph: Graph) -> Graph:
    """A Recurrent takes over the Linear before it, whose weights become "input weight" and "input bias"."""

    def join(producer: Node, node: Node) -> Node | None:
        is_pair = isinstance(node.op, ops.Recurrent) and isinstance(producer.op, ops.Linear)
        if not is_pair or producer.name != node.inputs[0]:
            return None
        weights = {**node.weights, **{f"input {role}": each for role, each in producer.weights.items()}}
        return replace(node, inputs=(*producer.inputs, *node.inputs[1:]), weights=weights)

    return merge_pairs(graph, join)


def recurrent(draft: Draft, node: Node, op: ops.Recurrent) -> Value:
    if "projection" in node.weights:
        raise UnsupportedError(f"{node.name}: ONNX has no LSTM with a projection")
    shape, arrays = draft.graph.shape, {role: weight.load() for role, weight in node.weights.items()}
    (sums, cells), (steps, batch, _) = arrays["weight"].shape, shape(node.inputs[0])
    biases = np.zeros(2 * sums, np.float32)
    biases[:sums], biases[-cells:] = arrays.get("input bias", 0), arrays.get("bias", 0)
    of_input = arrays["input weight"] if "input weight" in arrays else np.eye(sums, dtype=np.float32)
    weights = [draft.constant(each[None]) for each in (of_input, arrays["weight"], biases)]
    x, *lengths = (draft.read(name, shape(name)) for name in (node.inputs[0], *node.inputs[1 + op.states :]))
    states = [draft.read(name, (1, batch, cells)) for name in node.inputs[1 : 1 + op.states]]
    peepholes = [draft.constant(arrays["peepholes"][None])] if "peepholes" in arrays else []
    operands = x, *weights, *(lengths or [""]), *states, *peepholes
    y, *last = draft.add_many(1 + op.states, op.kind.upper(), *operands, hidden_size=cells, **_attributes(op))
    rows = draft.reshape(Value(y, (steps, 1, batch, cells)), (steps, batch, cells))
    return Value(draft.add("Concat", rows, *last, axis=0), shape(node.name))


def _attributes(op: ops.Recurrent) -> dict[str, Any]:
    """Those that are None are left out of the file."""
    attributes: dict[str, Any] = {
        "direction": "reverse" if op.reverse else None,
        "clip": op.clip,
        "linear_before_reset": int(op.linear_before_reset) or None,
        "input_forget": int(op.coupled) or None,
    }
    if op.activations == USUAL_ACTIVATIONS[op.kind]:
        return attributes
    names = {kind: (name, defaults) for name, (kind, defaults) in RECURRENT_ACTIVATIONS.items()}
    for each in op.activations:
        if each.kind not in names:
            raise UnsupportedError(f"ONNX's recurrent layers have no {each.kind} activation")
        name, defaults = names[each.kind]
        attributes.setdefault("activations", []).append(name)
        for key, value in zip(("alpha", "beta")[: len(defaults)], (each.alpha, each.beta), strict=False):
            attributes.setdefault(f"activation_{key}", []).append(float(value))
    return attributes
