"""Lets a rule write a node out as a formula in plain operators."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine import ops
from netlap_engine.graph import Node, Op
from netlap_engine.passes.rewrite import Rewriter
from netlap_engine.weights import Shape, as_weight


class Spelling:
    """Each method adds a node that counts as part of `node`'s layers, and returns its tensor."""

    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        self._rewriter, self._node = rewriter, Node(node.name, node.op, (), sources=node.sources)
        self.shape = rewriter.shape

    def add(self, op: Op, *inputs: str) -> str:
        dtype = op.result_type([self._rewriter.tensors[name].dtype for name in inputs])
        return self._rewriter.add(replace(self._node, op=op, inputs=inputs), dtype)

    def constant(self, values: ArrayLike, dtype: str = "float32") -> str:
        array = np.ascontiguousarray(values, dtype)
        node = replace(self._node, op=ops.Constant(array.shape, dtype), weights={"value": as_weight(array)})
        return self._rewriter.add(node, dtype)

    def apply(self, x: str, kind: str, *numbers: float) -> str:
        return self.add(ops.Activation(kind, *numbers), x)

    def combine(self, a: str, kind: str, b: str) -> str:
        return self.add(ops.Binary(kind), a, b)

    def part(self, x: str, axis: int, start: int, stop: int) -> str:
        return self.add(ops.Slice.along(self.shape(x), axis, range(start, stop)), x)

    def reshape(self, x: str, shape: Shape) -> str:
        """One size may be -1."""
        return self.add(ops.Reshape(np.broadcast_to(0, self.shape(x)).reshape(shape).shape), x)

    def transpose(self, x: str, *order: int) -> str:
        return self.add(ops.Transpose(order), x)

    def join(self, axis: int, *parts: str) -> str:
        return self.add(ops.Concat(axis), *parts) if len(parts) > 1 else parts[0]
