"""What a graph costs and what its outputs mean, for those who measure and compare it."""

import contextlib
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from netlap_engine.errors import NetlapWarning
from netlap_engine.graph import Graph
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.synthetic import make_input


def own_precision(graph: Graph) -> str:
    return "int8" if is_quantized(graph) else "fp32"


def softmax_inputs(graph: Graph) -> dict[str, str]:
    """For each output that is a softmax's result, perhaps rearranged, the tensor that went into it."""
    nodes = {node.name: node for node in graph.nodes}
    found = {}
    for name in graph.outputs:
        node = nodes.get(name)
        while node is not None and node.op.type in ("Identity", "Reshape", "Transpose"):
            node = nodes.get(node.inputs[0])
        if node is not None and node.op.type == "Softmax":
            found[name] = node.inputs[0]
    return found


def detection_inputs(graph: Graph) -> dict[str, tuple[str, ...]]:
    """By its result's name, what each layer that decodes boxes reads."""
    return {node.name: node.inputs for node in graph.nodes if node.op.type.endswith("Detection")}


def before_detection(graph: Graph) -> tuple[str, ...]:
    """The outputs, with a detection layer's inputs in place of its boxes."""
    reads = detection_inputs(graph)
    return tuple(dict.fromkeys(name for output in graph.outputs for name in reads.get(output, [output])))


@dataclass(frozen=True)
class LayerCost:
    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: int
    flops: int


def layer_costs(graph: Graph) -> list[LayerCost]:
    """A row for each layer of the model file. Weights that layers share count once."""
    nodes_of = defaultdict(list)
    for node in graph.nodes:
        nodes_of[node.sources[0]].append(node)
    counted: set[Hashable] = set()
    costs = []
    for layer in graph.layers:
        nodes = nodes_of[layer.name]
        made = {node.name for node in nodes}
        inputs = dict.fromkeys(name for node in nodes for name in node.reads if name not in made)
        outputs = tuple(name for name in layer.outputs if name in graph.tensors)
        sizes = {weight.key: weight.size for node in nodes for weight in node.weights.values()}
        parameters = sum(size for key, size in sizes.items() if key not in counted)
        counted.update(sizes)
        flops = sum(graph.flops(node) for node in nodes if node.op.is_product)
        costs.append(LayerCost(layer.name, layer.type, tuple(inputs), outputs, parameters, flops))
    return costs


def activation_bytes(graph: Graph) -> int:
    """Of the layer whose inputs and output are largest."""
    return max(
        (sum(graph.tensors[name].nbytes for name in {*node.reads, node.name}) for node in graph.nodes),
        default=0,
    )


def signature(graph: Graph, seed: int) -> list[float]:
    """Sums over a little of every weight, which unlike a hash survive another machine's last digit."""
    by_role: dict[str, float] = {}
    for node in graph.nodes:
        for role, weight in node.weights.items():
            by_role[role] = by_role.get(role, 0.0) + float(np.abs(weight.rows(0, 1)).sum(dtype=np.float64))
    extents = [extent for name in graph.inputs for extent in graph.shape(name)]
    pattern = float(make_input((3, 16, 16), seed).sum(dtype=np.float64))
    return [*extents, pattern, *by_role.values()]


@contextlib.contextmanager
def without_timing_warning() -> Iterator[None]:
    """For a caller who gives that caveat itself, from a runner's `details`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*good for timing only", NetlapWarning)
        yield
