"""From a float graph to an int8 one, and back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph, Node, unused_name
from netlap_engine.passes.fuse import fuse_epilogues
from netlap_engine.passes.grids import known_grids
from netlap_engine.weights import Quantized


def is_quantized(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Quantize | ops.IntegerProduct) for node in graph.nodes)


def tensors_to_quantize(graph: Graph) -> set[str]:
    """Of a simplified graph: what products multiply, and the images on the way from one product to another.

    Tensors that fusion does away with, the inner ones of a layer (a normalisation's squares), small vectors
    such as gates, and whatever follows the last product stay float.
    """
    chosen: set[str] = set()
    before_product: set[str] = set()
    of_layers = {name for layer in graph.layers for name in layer.outputs} or graph.tensors
    of_tokens: set[str] = set()
    for node in graph.nodes:
        continues = not isinstance(node.op, ops.Conv | ops.Pool) and not of_tokens.isdisjoint(node.inputs)
        if continues or isinstance(node.op, ops.Linear | ops.MatMul):
            of_tokens.add(node.name)
    for node in reversed(fuse_epilogues(graph).nodes):
        if node.op.has_filters:
            chosen.add(node.inputs[0])
        if node.op.has_filters or node.name in before_product:
            before_product.update(node.reads)
        shape = graph.shape(node.name)
        is_image = node.name not in of_tokens and _is_convolutional(node, shape) and math.prod(shape[-2:]) > 1
        is_inner = node.name not in of_layers and not isinstance(node.op, ops.Conv)
        if node.name in before_product and is_image and not is_inner:
            chosen.add(node.name)
    return chosen


def _is_convolutional(node: Node, shape: tuple[int, ...]) -> bool:
    """Transformers' activations have outliers, and lose too much when more than their products is rounded."""
    if isinstance(node.op, ops.Conv | ops.Pool):
        return True
    return node.op.is_elementwise and len(shape) >= 3 and shape[-3] > 1


def quantize(graph: Graph, ranges: Mapping[str, float]) -> Graph:
    """Quantise the tensors that `ranges` gives a largest magnitude for, and the weights that multiply them.

    Grids are symmetric, and the same on both sides of an operator that keeps them. Weights get a step for
    each filter. Every tensor keeps its name; that of the rounded one ends in "#int8".
    """
    grids = _symmetric_grids(graph, ranges)
    tensors, rounded, nodes = dict(graph.tensors), dict[str, str](), list[Node]()

    def add_quantizer(name: str, sources: tuple[str, ...]) -> None:
        if name in ranges and name not in rounded:
            rounded[name] = unused_name(name + "#int8", tensors)
            tensors[rounded[name]] = tensors[name]
            nodes.append(Node(rounded[name], ops.Quantize(grids[name]), (name,), sources=sources))

    for node in graph.nodes:
        for name in node.inputs:  # of these, only the graph's inputs have no Quantize yet
            add_quantizer(name, node.sources[:1])
        if node.op.has_filters and node.inputs[0] in rounded:
            node = _with_rounded_weight(node)
        nodes.append(replace(node, inputs=tuple(rounded.get(name, name) for name in node.inputs)))
        add_quantizer(node.name, node.sources[-1:])
    return replace(graph, nodes=tuple(nodes), tensors=tensors)


def fit_grids(graph: Graph, ranges: Mapping[str, float]) -> Graph:
    """Give the Quantize nodes that a graph has the grids that `quantize` would, and round those weights."""
    grids, on_a_grid = _symmetric_grids(graph, ranges), known_grids(graph)

    def fitted(node: Node) -> Node:
        if isinstance(node.op, ops.Quantize):
            return replace(node, op=ops.Quantize(grids[node.inputs[0]]))
        is_integer = node.op.has_filters and node.inputs[0] in on_a_grid
        return _with_rounded_weight(node) if is_integer else node

    return graph.with_nodes(map(fitted, graph.nodes))


def _with_rounded_weight(node: Node) -> Node:
    return replace(node, weights={**node.weights, "weight": Quantized.of(node.weights["weight"])})


def _symmetric_grids(graph: Graph, ranges: Mapping[str, float]) -> dict[str, ops.Grid]:
    group_of = _grid_groups(graph)
    largest: dict[str, float] = {}
    for name, extent in ranges.items():
        largest[group_of(name)] = max(extent, largest.get(group_of(name), 0.0))
    return {name: ops.Grid(127 / min(max(largest[group_of(name)], 1e-12), 1e12)) for name in ranges}


def _grid_groups(graph: Graph) -> Callable[[str], str]:
    """Names one tensor of each group that is joined by operators that keep grids."""
    leader: dict[str, str] = {}

    def find(name: str) -> str:
        while (above := leader.get(name, name)) != name:
            leader[name], name = leader.get(above, above), above
        return name

    for node in graph.nodes:
        for name in node.inputs if node.op.keeps_grid else ():
            leader[find(name)] = find(node.name)
    return find


def dequantize(graph: Graph) -> Graph:
    """The float network that a quantised one stands for: its weights' values, and no rounding of tensors.

    A grid that is off centre leaves a clip, since ONNX's tools drop a ReLU that such a grid makes needless.
    """

    def unrounded(node: Node) -> Node:
        if not isinstance(node.op, ops.Quantize):
            return node
        grid = node.op.grid
        ends = ((code - grid.zero) / grid.scale for code in (grid.low, grid.high))
        return replace(node, op=ops.Activation("clip", *ends) if grid.zero else ops.Identity())

    return graph.with_nodes(map(unrounded, graph.nodes))
