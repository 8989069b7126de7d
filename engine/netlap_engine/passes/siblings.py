"""Products of one operand, such as attention's queries, keys and values, made into one wider product."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import Epilogue, Graph, Node, Tensor, unused_name
from netlap_engine.passes.rewrite import standing_for
from netlap_engine.weights import Quantized, Stacked, Stored, Weight


def join_siblings(graph: Graph) -> Graph:
    """Each becomes a slice of the whole. One with an epilogue or a grid of its own stays apart."""
    families, readers = defaultdict(list), graph.readers()
    for node in graph.nodes:
        is_plain = type(node.op) is ops.Linear and node.epilogue == Epilogue()
        is_float = is_plain and not isinstance(node.weights["weight"], Quantized)
        if is_float and node.name not in graph.outputs and all(r.op.is_view for r in readers[node.name]):
            families[node.inputs].append(node)
    tensors = dict(graph.tensors)
    replacements: dict[str, list[Node]] = {}
    for family in (each for each in families.values() if len(each) > 1):
        whole, *slices = _joined(family, tensors)
        replacements |= {each.name: [each] for each in slices}
        replacements[family[0].name].insert(0, whole)
    nodes = (each for node in graph.nodes for each in replacements.get(node.name, [node]))
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def _joined(family: Sequence[Node], tensors: dict[str, Tensor]) -> Iterator[Node]:
    """The whole, which is added to `tensors`, and then its slices."""
    widths = [node.weights["weight"].shape[0] for node in family]
    weights = {"weight": Stacked([node.weights["weight"] for node in family])}
    if any("bias" in node.weights for node in family):
        biases = (
            node.weights.get("bias") or _zeros(width) for node, width in zip(family, widths, strict=True)
        )
        weights["bias"] = Stacked(list(biases))
    name, shape = unused_name(family[0].name, tensors), (*tensors[family[0].name].shape[:-1], sum(widths))
    tensors[name] = Tensor(shape)
    yield standing_for(Node(name, ops.Linear(sum(widths)), family[0].inputs, weights), *family)
    for node, ends in zip(family, itertools.pairwise(itertools.accumulate(widths, initial=0)), strict=True):
        yield Node(
            node.name, ops.Slice.along(shape, len(shape) - 1, range(*ends)), (name,), sources=node.sources
        )


def _zeros(count: int) -> Weight:
    return Stored(np.zeros(count, np.float32), ("zeros", count))
