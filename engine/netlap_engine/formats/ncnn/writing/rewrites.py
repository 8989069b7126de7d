"""Graph rewrites that let ncnn use its own fused layers, as its optimiser would."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap_engine import ops, passes
from netlap_engine.formats.lowering import filled
from netlap_engine.formats.ncnn.writing.arithmetic import fusable
from netlap_engine.formats.ncnn.writing.groups import split_faulty_groups
from netlap_engine.formats.ncnn.writing.int8 import round_only_at_products
from netlap_engine.formats.response_norm import join_response_norms
from netlap_engine.graph import Epilogue, Graph, Node
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Computed


def prepare(graph: Graph) -> Graph:
    graph = join_response_norms(passes.simplify(round_only_at_products(remove_dead(graph))))
    nodes = {node.name: node for node in graph.nodes}
    for name, node in nodes.items():
        nodes[name] = _per_channel(graph, nodes, node) or node
    graph = merge_pairs(passes.simplify(graph.with_nodes(nodes.values())), _fuse_activation)
    return split_faulty_groups(graph)


def _fuse_activation(producer: Node, node: Node) -> Node | None:
    if isinstance(producer.op, ops.Conv | ops.Dense) and fusable(node.op) and producer.epilogue == Epilogue():
        return replace(producer, epilogue=Epilogue(activation=node.op))
    return None


def _per_channel(graph: Graph, nodes: Mapping[str, Node], node: Node) -> Node | None:
    """A convolution's result plus or times a constant for each channel, as an Affine that will fold."""
    if node.op not in (ops.Binary("add"), ops.Binary("mul")):
        return None
    for x, other in (node.inputs, node.inputs[::-1]):
        if x in nodes and other in nodes and isinstance(nodes[x].op, ops.Conv | ops.Affine):
            shape, constant = graph.shape(x), nodes[other]
            is_image = len(shape) >= 3 and math.prod(shape[:-3]) == 1 and graph.shape(node.name) == shape
            fits = is_image and graph.shape(other)[-3:] == (shape[-3], 1, 1)
            if fits and isinstance(constant.op, ops.Constant):
                value = Computed(shape[-3:-2], "flat", np.ravel, constant.weights["value"])
                scales = node.op == ops.Binary("mul")
                weights = {"scale": value} if scales else {"scale": filled(value.size, 1.0), "bias": value}
                return replace(node, op=ops.Affine(len(shape) - 3), inputs=(x,), weights=weights)
    return None
