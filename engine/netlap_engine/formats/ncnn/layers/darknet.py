"""The four layers that darknet2ncnn adds to ncnn."""

import math

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.darknet.activations import POINTWISE
from netlap_engine.formats.darknet.shortcut import aligned
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.detection import read_anchors
from netlap_engine.ops import detection

_ACTIVATIONS = (
    *("logistic", "relu", "relie", "linear", "ramp", "tanh", "plse"),
    *("leaky", "elu", "loggy", "stair", "hardtan", "lhtan", "selu"),
)


def activation(layer: Context) -> str:
    name = _ACTIVATIONS[layer.choice(0, "activation", range(len(_ACTIVATIONS)))]
    return layer.x if name == "linear" else layer.graph.add(POINTWISE[name], layer.x)


def shortcut(layer: Context) -> str:
    """alpha * previous + beta * source where the two overlap, and the previous layer elsewhere."""
    graph, (source, previous) = layer.graph, layer.entry.inputs
    source_shape, shape = layer.image(0), layer.image(1)
    if (alpha := layer.number(0, 1)) != 1:
        excess = lowering.filled(math.prod(source_shape), alpha - 1)
        factors = aligned(graph, graph.add(ops.Constant(source_shape), weights={"value": excess}), shape)
        previous = graph.add(ops.Binary("mul"), previous, lowering.scaled(graph, factors, 1.0, 1.0))
    source = aligned(graph, lowering.scaled(graph, source, layer.number(1, 1)), shape)
    return graph.add(ops.Binary("add"), previous, source)


def yolov1_detection(layer: Context) -> str:
    op = detection.DarknetV1Detection(
        layer.positive(1, "the class count", 20),
        threshold=layer.number(5, 0.25),
        overlap=layer.number(6, 0.45),
        side=layer.positive(0, "the side", 7),
        boxes=layer.positive(2, "the box count", 5),
        squared_sizes=bool(layer.integer(3, 1)),
        class_softmax=bool(layer.integer(4, 1)),
    )
    return layer.graph.add(op, layer.x)


def yolov3_detection(layer: Context) -> str:
    width, height = layer.integer(5), layer.integer(6)
    op = detection.DarknetYoloDetection(
        layer.positive(0, "the class count", 20),
        threshold=layer.number(3, 0.25),
        overlap=layer.number(4, 0.45),
        anchors=read_anchors(layer, 7, layer.positive(1, "the anchor count", 5)),
        input_size=(height, width) if min(width, height) > 0 else None,
        class_softmax=bool(layer.integer(2, 1)),
    )
    return layer.graph.add(op, *layer.entry.inputs)
