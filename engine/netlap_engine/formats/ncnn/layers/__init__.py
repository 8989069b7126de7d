"""Each type of layer as graph nodes.

A translation returns the tensor that is its layer's output, or yields one for each output as it is made.
"""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass

from netlap_engine import ops
from netlap_engine.formats import custom
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers import (
    attention,
    convolution,
    darknet,
    detection,
    elementwise,
    interp,
    matrix,
    movement,
    pooling,
    reduction,
    sequences,
)
from netlap_engine.formats.ncnn.layers.elementwise import activation
from netlap_engine.formats.ncnn.param import IDS, Entry
from netlap_engine.ops.reduction import LOWEST

_ONE, _SEVERAL = range(1, 2), range(1, 1 << 16)


@dataclass(frozen=True)
class LayerType:
    translate: Callable[[Context], str | Iterator[str]]
    ids: Container[int] = ()  # the parameters that it understands
    inputs: range = _ONE
    outputs: range = _ONE
    int8_id: int | None = None  # the parameter that says it is quantised


_FILTER = (0, 1, 2, 3, 4, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16, 18)
_DECONVOLUTION = (*_FILTER, 19, 20, 21)
_FILTER_1D = (0, 1, 2, 3, 4, 5, 6, 9, 10, 15, 18)
_SHAPE = (0, 1, 2, 11)

LAYERS = {
    "Input": LayerType(lambda layer: iter(layer.entry.outputs), _SHAPE, range(1), _SEVERAL),  # see the reader
    "MemoryData": LayerType(movement.memory_data, (*_SHAPE, 21), range(1)),
    "Convolution": LayerType(convolution.convolution, (*_FILTER, 8), int8_id=8),
    "ConvolutionDepthWise": LayerType(convolution.convolution, (*_FILTER, 7, 8), int8_id=8),
    "Convolution1D": LayerType(convolution.convolution, _FILTER_1D),
    "ConvolutionDepthWise1D": LayerType(convolution.convolution, (*_FILTER_1D, 7)),
    "Deconvolution": LayerType(convolution.deconvolution, _DECONVOLUTION),
    "DeconvolutionDepthWise": LayerType(convolution.deconvolution, (*_DECONVOLUTION, 7)),
    "Deconvolution1D": LayerType(convolution.deconvolution, (*_FILTER_1D, 20)),
    "DeconvolutionDepthWise1D": LayerType(convolution.deconvolution, (*_FILTER_1D, 7, 20)),
    "Pooling": LayerType(pooling.pooling, (*range(9), *range(11, 16), 18)),
    "Pooling1D": LayerType(pooling.pooling, (*range(9), 14)),
    "Interp": LayerType(interp.interp, (*range(7), 9), _SEVERAL),
    "InnerProduct": LayerType(matrix.inner_product, (0, 1, 2, 8, 9, 10), int8_id=8),
    # 12, 13 and 20 to 22 choose ncnn's memory layout, output type and tile sizes.
    "Gemm": LayerType(matrix.gemm, (*range(15), 18, 20, 21, 22), range(4), int8_id=18),
    "MatMul": LayerType(matrix.mat_mul, (0,), range(2, 3)),
    "Einsum": LayerType(matrix.einsum_, (0,), _SEVERAL),
    "MultiHeadAttention": LayerType(attention.multi_head_attention, (*range(7), 18), range(1, 5), int8_id=18),
    "SDPA": LayerType(attention.scaled_dot_product, (5, 6, 7, 18), range(3, 7), range(1, 4), int8_id=18),
    "RotaryEmbed": LayerType(attention.rotary_embed, (0,), range(3, 4)),
    "Embed": LayerType(sequences.embed, (*range(4), 18), int8_id=18),
    "LSTM": LayerType(sequences.recurrent, (*range(4), 8), range(1, 4), range(1, 4), int8_id=8),
    **{
        name: LayerType(sequences.recurrent, (0, 1, 2, 8), range(1, 3), range(1, 3), 8)
        for name in ("GRU", "RNN")
    },
    "LayerNorm": LayerType(reduction.layer_norm, range(3)),
    "RMSNorm": LayerType(reduction.rms_norm, range(3)),
    "CumulativeSum": LayerType(reduction.cumulative_sum, (0,)),
    "BatchNorm": LayerType(elementwise.batch_norm, (0, 1)),
    "Scale": LayerType(elementwise.scale, (0, 1), range(1, 3)),
    "Bias": LayerType(elementwise.bias, (0,)),
    "InstanceNorm": LayerType(reduction.instance_norm, range(3)),
    "GroupNorm": LayerType(reduction.group_norm, range(4)),
    "LRN": LayerType(reduction.lrn, range(5)),
    "Softmax": LayerType(reduction.softmax, (0, 1)),
    "Reduction": LayerType(reduction.reduction, range(6)),
    **{name: LayerType(activation(kind)) for name, kind in elementwise.PLAIN_ACTIVATIONS.items()},
    "Clip": LayerType(activation("clip", LOWEST, -LOWEST), (0, 1)),
    "HardSigmoid": LayerType(activation("hard_sigmoid", 0.2, 0.5), (0, 1)),
    "HardSwish": LayerType(activation("hard_swish", 0.2, 0.5), (0, 1)),
    "SELU": LayerType(activation("elu", 1.67326324, 1.050700987), (0, 1)),
    "ELU": LayerType(elementwise.elu, (0,)),
    "CELU": LayerType(elementwise.celu, (0,)),
    "BNLL": LayerType(activation("softplus")),
    "Exp": LayerType(elementwise.exp, range(3)),
    "Log": LayerType(elementwise.log, range(3)),
    "GLU": LayerType(elementwise.gated, (0,)),
    "GELU": LayerType(elementwise.gelu, (0,)),
    "ReLU": LayerType(elementwise.relu, (0,)),
    "PReLU": LayerType(elementwise.prelu, (0,)),
    "Power": LayerType(elementwise.power, range(3)),
    "Dropout": LayerType(elementwise.dropout, (0,)),
    "UnaryOp": LayerType(elementwise.unary_op, (0,)),
    "BinaryOp": LayerType(elementwise.binary_op, range(3), range(1, 3)),
    "Eltwise": LayerType(elementwise.eltwise, (0, 1), _SEVERAL),
    "Split": LayerType(movement.split, outputs=_SEVERAL),
    "Noop": LayerType(movement.noop, (), _SEVERAL, range(_SEVERAL.stop)),
    "DeepCopy": LayerType(movement.split),
    "Concat": LayerType(movement.concat, (0,), _SEVERAL),
    "Slice": LayerType(movement.slice_, range(3), outputs=_SEVERAL),
    "Crop": LayerType(movement.crop, (*range(12), 13, 14, 15, 19, 20, 21), _SEVERAL),
    "Padding": LayerType(movement.padding, range(9)),
    "Flip": LayerType(movement.flip, (0,)),
    "Tile": LayerType(movement.tile, range(3)),
    "YoloV5Focus": LayerType(movement.focus),
    "Flatten": LayerType(movement.flatten),
    "Reshape": LayerType(movement.reshape, (*_SHAPE, 6), _SEVERAL),
    "Squeeze": LayerType(movement.squeeze, (*_SHAPE, 3)),
    "ExpandDims": LayerType(movement.expand_dims, (3,)),
    "Permute": LayerType(movement.permute, (0,)),
    "ShuffleChannel": LayerType(movement.shuffle_channel, (0, 1)),
    "PixelShuffle": LayerType(movement.pixel_shuffle, (0, 1)),
    "Reorg": LayerType(movement.reorg, (0, 1)),
    "PriorBox": LayerType(detection.prior_box, range(14), range(1, 3)),
    "DetectionOutput": LayerType(detection.detection_output, range(9), range(3, 4)),  # 5 to 8 are MXNet's
    "YoloDetectionOutput": LayerType(detection.yolo_detection_output, range(5), _SEVERAL),
    "Yolov3DetectionOutput": LayerType(detection.yolov3_detection_output, range(7), _SEVERAL),
    "DarknetActivation": LayerType(darknet.activation, (0,)),
    "DarknetShortcut": LayerType(darknet.shortcut, (0, 1), range(2, 3)),
    "Yolov1Detection": LayerType(darknet.yolov1_detection, range(7)),
    "Yolov3Detection": LayerType(darknet.yolov3_detection, range(8), _SEVERAL),
}


def layer_type(name: str) -> LayerType:
    """A registered operator, or else the built-in layer. A KeyError if there is neither."""
    if custom.is_registered(name):
        return LayerType(_custom, IDS, range(_SEVERAL.stop), _SEVERAL)
    return LAYERS[name]


def is_quantised(entry: Entry) -> bool:
    key = (
        LAYERS[entry.type].int8_id if entry.type in LAYERS and not custom.is_registered(entry.type) else None
    )
    return key is not None and bool(entry.values.get(key))


def _custom(layer: Context) -> Iterator[str]:
    graph, entry = layer.graph, layer.entry
    results = custom.add(graph, entry.type, entry.inputs, entry.values, len(entry.outputs), layer.cursor.raw)
    for result in results:  # each must be the newest node when it is yielded, to get its blob's name
        yield graph.add(ops.Identity(), result) if len(results) > 1 else result
