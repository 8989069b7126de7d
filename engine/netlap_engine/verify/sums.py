"""What the order of additions can do to a result. A variance taken as a difference of sums magnifies it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.reference import ReferenceProgram
from netlap_engine.graph import Graph, Node
from netlap_engine.weights import Values, Weight

_LOST_A_TERM = 2.0**-26  # of a float32 sum of terms that are alike
_LONGEST_RUN = 512  # beyond which engines add in several parts


@dataclass(frozen=True)
class _Inexact(ops.Reduce):
    seed: tuple[int, int] = (0, 0)

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        sums = super().reference(inputs, weights)
        most = _LOST_A_TERM * min(inputs[0].size // sums.size, _LONGEST_RUN)
        return (sums * (1 + np.random.default_rng(self.seed).uniform(-most, most, sums.shape))).astype(
            sums.dtype
        )


def run_with_inexact_sums(graph: Graph, inputs: Mapping[str, Values], seed: int) -> dict[str, Values]:
    """The reference's outputs in fp32, with each sum along an axis as far off as a right engine's may be."""

    def inexact(index: int, node: Node) -> Node:
        op = node.op
        if isinstance(op, ops.Reduce) and op.kind in ("sum", "mean") and graph.dtype(node.name) == "float32":
            return replace(node, op=_Inexact(op.kind, op.axes, (seed, index)))
        return node

    changed = graph.with_nodes(inexact(*each) for each in enumerate(graph.nodes))
    return ReferenceProgram(changed, BuildOptions("reference")).run(inputs)
