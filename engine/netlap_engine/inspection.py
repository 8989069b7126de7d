"""What a graph costs and what its outputs mean, for those who measure and compare it."""

import contextlib
import math
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import NetlapWarning
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.synthetic import make_input


def own_precision(graph: Graph) -> str:
    return "int8" if is_quantized(graph) else "fp32"


def has_float_form(graph: Graph) -> bool:
    """Whether a quantised graph can also be run without its rounding. Not if it computes its scales."""
    return not any(isinstance(node.op, ops.IntegerProduct) for node in graph.nodes)


def softmax_inputs(graph: Graph) -> dict[str, str]:
    """For each output that is a softmax's result, perhaps rearranged, the tensor that went into it."""
    makers = _makers(graph, (ops.Identity, ops.Reshape, ops.Transpose))
    return {name: node.inputs[0] for name, node in makers.items() if isinstance(node.op, ops.Softmax)}


def rankings(graph: Graph) -> dict[str, tuple[str, tuple[int, int, int]]]:
    """For each output that holds the places of the best scores: the scores, as (outer, ranked, inner)."""
    found = {}
    for name, node in _makers(graph, (ops.Identity, ops.Reshape, ops.Cast)).items():
        if isinstance(node.op, ops.Ranking) and 0 not in graph.shape(name):
            shape, axis = graph.shape(node.inputs[0]), node.op.axis
            found[name] = node.inputs[0], (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
    return found


def _makers(graph: Graph, passed_over: tuple[type, ...]) -> dict[str, Node]:
    nodes, found = {node.name: node for node in graph.nodes}, {}
    for name in graph.outputs:
        node = nodes.get(name)
        while node is not None and isinstance(node.op, passed_over):
            node = nodes.get(node.inputs[0])
        if node is not None:
            found[name] = node
    return found


def real_valued(graph: Graph, name: str) -> str:
    """For a tensor of eight-bit codes, the one that holds the numbers they stand for. Else itself."""
    nodes = {node.name: node for node in graph.nodes}
    node = nodes.get(name) if graph.dtype(name) in ("int8", "uint8") else None
    while node is not None and isinstance(node.op, ops.Cast | ops.Activation | ops.Identity | ops.Reshape):
        node = nodes.get(node.inputs[0])
    return node.name if node is not None and isinstance(node.op, ops.Quantize) else name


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
