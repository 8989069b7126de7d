"""Which tensors and weights of one model stand for which of another."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from netlap_engine.graph import Graph, Node
from netlap_engine.passes import simplify

_SAMPLE = 64  # leading weights, by which a layer is recognised
_SAMPLE_TOLERANCE = 1e-2  # wide enough for a copy in fp16


@dataclass(frozen=True)
class Pairing:
    tensors: dict[str, str]  # the other model's tensor for each of the first's that has one
    weighted: list[tuple[Node, Node]]  # convolutions and dense layers, with batch norm folded in


def with_itself(graph: Graph) -> Pairing:
    return Pairing({name: name for name in _layer_outputs(graph)}, [])


def _layer_outputs(graph: Graph) -> dict[str, None]:
    """The tensors that the model's file names, in order."""
    return dict.fromkeys(name for layer in graph.layers for name in layer.outputs if name in graph.tensors)


def pair(first: Graph, other: Graph) -> Pairing:
    """Converters rename and merge layers, so models are aligned by their weights, then by names."""
    weighted = _pair_weighted(first, other)
    tensors = {
        ours: theirs
        for a, b in weighted
        for ours, theirs in ((a.inputs[0], b.inputs[0]), (a.name, b.name))
        if ours not in first.inputs and _squeezed(first.shape(ours)) == _squeezed(other.shape(theirs))
    }

    def same_size(ours: str, theirs: str) -> bool:
        return math.prod(first.shape(ours)) == math.prod(other.shape(theirs))

    common = _layer_outputs(first).keys() & _layer_outputs(other).keys()
    # Numbered names mean other layers once one is added or removed.
    if not any(ours != theirs and {ours, theirs} <= common for ours, theirs in tensors.items()):
        tensors |= {name: name for name in common if same_size(name, name)}
    spare = [name for name in other.outputs if name not in tensors.values()]
    for name in first.outputs:
        if name not in tensors and (fitting := [each for each in spare if same_size(name, each)]):
            tensors[name] = fitting[0]
            spare.remove(fitting[0])
    return Pairing(tensors, weighted)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _pair_weighted(first: Graph, other: Graph) -> list[tuple[Node, Node]]:
    """Among layers of one shape: those with like values, and then the rest in their order."""
    groups: dict[tuple[int, int], tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, graph in enumerate((first, other)):
        for node in simplify(graph).nodes:
            if weight := node.weights.get("weight"):
                groups[weight.shape[0], weight.size][side].append(node)
    pairs = []
    for ours, theirs in groups.values():
        samples = np.array([node.weights["weight"].rows(0, 1).ravel()[:_SAMPLE] for node in (*ours, *theirs)])
        free, strangers = list(range(len(theirs))), []
        for node, sample in zip(ours, samples, strict=False):
            distances = np.abs(samples[len(ours) :][free] - sample).max(1)
            alike = np.flatnonzero(distances <= _SAMPLE_TOLERANCE * np.abs(sample).max())
            if alike.size and sample.any():  # pruned filters all look alike
                pairs.append((node, theirs[free.pop(alike[0])]))
            else:
                strangers.append(node)
        pairs += zip(strangers, (theirs[index] for index in free), strict=False)
    return pairs
