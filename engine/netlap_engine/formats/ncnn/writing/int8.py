"""Integer products as ncnn's int8 layers, which quantise their own inputs. Other tensors are float."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import NetlapWarning, UnsupportedError
from netlap_engine.formats.lowering import filled
from netlap_engine.formats.ncnn.layers.products import INT8, ONE_SCALE, REQUANTISES, SCALE_FOR_EACH_GROUP
from netlap_engine.formats.ncnn.param import Value
from netlap_engine.formats.ncnn.writing.draft import Buffer, Draft
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.grids import known_grids, with_integer_products
from netlap_engine.passes.merge import merge_pairs
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.weights import Quantized, ScaledRows, Stored, Weight

_SMALLEST_STEP = 1e-30  # ncnn takes the inverse of a product of scales, which must not overflow


def round_only_at_products(graph: Graph) -> Graph:
    """The graph with a Quantize of its own before each integer product, and no other."""
    if not is_quantized(graph):
        return graph
    in_file = {name for layer in graph.layers for name in layer.outputs}

    def unrounded(node: Node) -> Node:
        if not isinstance(node.op, ops.Quantize):
            return node
        if node.op.grid.zero:
            raise UnsupportedError(
                f"ncnn's int8 has no zero points, but {node.inputs[0]} is quantised with one; "
                "save the model in fp32, or calibrate it again with `netlap quantize`"
            )
        return replace(node, op=ops.Identity())

    def keep_name(producer: Node, node: Node) -> Node | None:
        return producer if isinstance(node.op, ops.Identity) and producer.name not in in_file else None

    in_float = graph.with_nodes(map(unrounded, graph.nodes))
    return merge_pairs(with_integer_products(in_float, known_grids(graph)), keep_name)


def _input_grid(draft: Draft, node: Node) -> ops.Grid | None:
    producer = draft.producers.get(node.inputs[0])
    return producer.op.grid if producer and isinstance(producer.op, ops.Quantize) else None


def is_convolution(graph: Graph, node: Node) -> bool:
    """Whether it is written as one: a 1x1 kernel on a single pixel becomes an InnerProduct."""
    if not isinstance(op := node.op, ops.Conv):
        return False
    on_one_pixel = graph.shape(node.inputs[0])[-2:] == op.window.kernel == (1, 1)
    return not on_one_pixel or op.groups > 1 or any(op.window.pads)


def filters(draft: Draft, node: Node) -> tuple[dict[int, Value], list[Buffer]]:
    """A convolution's or InnerProduct's int8 parameter, if it has one, and all its buffers."""
    weight, grid = node.weights["weight"], _input_grid(draft, node)
    bias = [Buffer(node.weights["bias"])] if "bias" in node.weights else []
    if grid is None or not isinstance(weight, Quantized):
        return {}, [Buffer(weight, tagged=True), *bias]
    groups = node.op.groups if isinstance(node.op, ops.Conv) else 1
    codes, scales = _with_positive_scales(weight, groups if groups > 1 else weight.shape[0])
    buffers = [Buffer(codes, tagged=True, int8=True), *bias, Buffer(scales), Buffer(filled(1, grid.scale))]
    mode = SCALE_FOR_EACH_GROUP if groups > 1 else ONE_SCALE
    readers = requantising_readers(draft.graph, draft.readers, node)
    if readers and (wanted := _input_grid(draft, readers[0])):
        return {INT8: mode + REQUANTISES}, [*buffers, Buffer(filled(1, wanted.scale))]
    return {INT8: mode}, buffers


def requantising_readers(graph: Graph, readers: Mapping[str, list[Node]], node: Node) -> list[Node]:
    """The int8 convolutions that read a convolution's result, if they share a grid and nothing else does."""
    quantizers = readers[node.name]
    if node.name in graph.outputs or not all(isinstance(each.op, ops.Quantize) for each in quantizers):
        return []
    products = [product for each in quantizers for product in readers[each.name]]
    on_one_grid = len({each.op for each in quantizers}) == 1
    return products if on_one_grid and all(is_convolution(graph, each) for each in (node, *products)) else []


def _with_positive_scales(weight: Quantized, count: int) -> tuple[Weight, Weight]:
    """Codes, and `count` scales that equal runs of filters share. Folding can make a step negative."""
    steps = weight.steps.load().reshape(count, -1)
    shared = np.abs(steps).max(1, keepdims=True)
    vanishing = shared < _SMALLEST_STEP
    shared[vanishing] = 1  # with the codes 0: of the scale 0, some of ncnn's depthwise kernels make NaN
    factors = np.where(vanishing, 0, steps / shared).ravel()
    if not np.isin(factors, (-1, 0, 1)).all():
        message = "ncnn has one weight scale for each group of a grouped convolution, so those are coarser"
        warnings.warn(message, NetlapWarning, stacklevel=1)
    return ScaledRows(weight.codes, Stored(factors)), Stored(1 / shared.ravel())
