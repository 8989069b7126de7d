"""Recognises what exporters spell out in several nodes, so that it can fuse and run as one.

Only the last node of a pattern changes: it now reads the pattern's input. The others stay, so that their
tensors can still be asked for, and are dropped as dead when nobody does.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.weights import Array, ScaledRows

ACTIVATIONS = (
    *(ops.Activation(kind) for kind in ("swish", "mish", "gelu", "gelu_tanh")),
    *(ops.Activation(kind, 1 / 6, 0.5) for kind in ("hard_swish", "hard_sigmoid")),
)
_LAST_STEPS = ("mul", "div", "affine")  # the kinds with which a spelling can end
_LONGEST_SPELLING = 12  # nodes; GELU's tanh form takes 9
_FAR = np.geomspace(10, 1e12, 23)
_PROBES: Array = np.concatenate(
    [np.linspace(-10, 10, 321), _FAR, -_FAR, 1 / _FAR, -1 / _FAR], dtype=np.float32
)
_PROBE_TOLERANCE = 2e-6  # float32 rounding; GELU's two forms differ by 5e-4
_ANSWERS = {op: op.reference([_PROBES], {}) for op in ACTIVATIONS}


def recognise(graph: Graph) -> Graph:
    matcher = _Matcher(graph)
    return graph.with_nodes([matcher.rewrite(node) for node in graph.nodes])


class _Matcher:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._position = {node.name: index for index, node in enumerate(graph.nodes)}
        self._nodes: dict[str, Node] = {}  # as rewritten so far
        self._copied_from: dict[str, str] = {}  # for each Identity, through any others before it

    def rewrite(self, node: Node) -> Node:
        rules = (self._activation, self._layer_norm, self._scaled_layer_norm, self._padded, self._moved_twice)
        node = next(filter(None, (rule(node) for rule in rules)), node)
        self._nodes[node.name] = node
        if isinstance(node.op, ops.Identity):
            self._copied_from[node.name] = self._origin(node.inputs[0])
        return node

    def _origin(self, name: str) -> str:
        return self._copied_from.get(name, name)

    def _maker(self, name: str) -> Node | None:
        return self._nodes.get(self._origin(name))

    def _operands(self, name: str, op: Op) -> list[str]:
        """The inputs of the node that makes a tensor, if that is this operator."""
        node = self._maker(name)
        return list(map(self._origin, node.inputs)) if node and node.op == op else []

    def _absorbing(self, node: Node, *earlier: Node | None) -> Node:
        layers = (layer for each in (*earlier, node) if each for layer in each.sources)
        return replace(node, sources=tuple(dict.fromkeys((*node.sources, *layers))))

    def _activation(self, node: Node) -> Node | None:
        """Each of ACTIVATIONS has many spellings, so they are told by what they compute at _PROBES."""
        if not isinstance(node.op, ops.Binary | ops.Activation) or node.op.kind not in _LAST_STEPS:
            return None
        for x, steps in self._functions_of_one_tensor(node):
            values = {x: _PROBES}
            for step in steps:
                values[step.name] = step.op.reference(
                    [values[self._origin(name)] for name in step.inputs], {}
                )
            for op, answer in _ANSWERS.items():
                if (np.abs(values[node.name] - answer) <= _PROBE_TOLERANCE * (1 + np.abs(answer))).all():
                    return self._absorbing(replace(node, op=op, inputs=(x,)), *steps)
        return None

    def _functions_of_one_tensor(self, last: Node) -> Iterator[tuple[str, list[Node]]]:
        """Ever longer runs of pointwise nodes that end in `last` and read a single tensor."""
        steps, reads = [last], set(map(self._origin, last.inputs))
        while len(steps) < _LONGEST_SPELLING:
            latest = self._nodes.get(max(reads, key=lambda name: self._position.get(name, -1)))
            if latest is None or not isinstance(latest.op, ops.Activation | ops.Binary):
                return
            steps.insert(0, latest)
            reads = reads - {latest.name} | set(map(self._origin, latest.inputs))
            if len(reads) == 1:
                yield min(reads), steps

    def _layer_norm(self, node: Node) -> Node | None:
        """d / sqrt(mean(d * d) + epsilon) along the last axis, where d = x - mean(x)"""
        if node.op != ops.Binary("div") or not (shape := self._graph.shape(node.inputs[0])):
            return None
        mean = ops.Reduce("mean", (len(shape) - 1,))
        root = self._operands(node.inputs[1], ops.Activation("sqrt"))
        shifted = self._maker(root[0]) if root else None
        if not shifted or not isinstance(shifted.op, ops.Activation):
            return None
        squares = self._operands(shifted.inputs[0], mean)
        factors = self._operands(squares[0], ops.Binary("mul")) if squares else []
        if not factors or (shifted.op.kind, shifted.op.alpha) != ("affine", 1):
            return None
        differences = [self._operands(name, ops.Binary("sub")) for name in (node.inputs[0], *factors)]
        x = differences[0][:1]
        if not x or not all(each[:1] == x == self._operands(each[1], mean) for each in differences):
            return None
        parts = (differences[0][1], node.inputs[0], *squares, *shifted.inputs, *root, node.inputs[1])
        weights = {"scale": lowering.filled(shape[-1], 1.0)}
        found = replace(node, op=ops.LayerNorm(shifted.op.beta), inputs=(x[0],), weights=weights)
        return self._absorbing(found, *map(self._maker, parts))

    def _scaled_layer_norm(self, node: Node) -> Node | None:
        if node.op != ops.Affine(len(self._graph.shape(node.name)) - 1):
            return None
        norm = self._maker(node.inputs[0])
        if not norm or not isinstance(norm.op, ops.LayerNorm) or "bias" in norm.weights:
            return None
        if isinstance(norm.weights["scale"], ScaledRows) and "bias" not in node.weights:
            return None  # a scale and then a bias is the whole pattern
        weights = {**node.weights, "scale": ScaledRows(norm.weights["scale"], node.weights["scale"])}
        return self._absorbing(replace(node, op=norm.op, inputs=norm.inputs, weights=weights), norm)

    def _padded(self, node: Node) -> Node | None:
        """Zeros around an image are the next convolution's padding."""
        pad = self._maker(node.inputs[0]) if node.inputs else None
        if not isinstance(node.op, ops.Conv) or not pad or not isinstance(pad.op, ops.Pad):
            return None
        *others, (top, bottom), (left, right) = pad.op.pads
        own = node.op.window.pads
        pads = (own[0] + top, own[1] + left, own[2] + bottom, own[3] + right)
        if pad.op.value != 0 or np.any(others) or max(pads) >= max(node.op.window.span):
            return None
        op = replace(node.op, window=replace(node.op.window, pads=pads))
        return self._absorbing(replace(node, op=op, inputs=pad.inputs), pad)

    def _moved_twice(self, node: Node) -> Node | None:
        """Two transposes are one, and neither a reshape nor a dense layer minds its input's shape."""
        before = self._maker(node.inputs[0]) if node.inputs else None
        if before and isinstance(before.op, ops.Reshape) and isinstance(node.op, ops.Reshape | ops.Dense):
            return replace(node, inputs=before.inputs)
        if before and isinstance(before.op, ops.Transpose) and isinstance(node.op, ops.Transpose):
            order = tuple(before.op.order[axis] for axis in node.op.order)
            op = ops.Identity() if order == tuple(range(len(order))) else ops.Transpose(order)
            return replace(node, op=op, inputs=before.inputs)
        return None
