"""The operators. Each has its attributes, traits, shape rule, cost and NumPy reference in one class."""

from netlap_engine.ops.activation import Activation
from netlap_engine.ops.arithmetic import Affine, BatchNorm, Binary, Constant
from netlap_engine.ops.heads import YoloHead, YoloV1Head
from netlap_engine.ops.host import HostOp
from netlap_engine.ops.linear import Conv, Dense
from netlap_engine.ops.matrix import LayerNorm, Linear, MatMul
from netlap_engine.ops.movement import Concat, Identity, Pad, Reshape, Slice, Transpose, Upsample
from netlap_engine.ops.quantize import Grid, Quantize
from netlap_engine.ops.reduction import Pool, Reduce, Softmax
from netlap_engine.ops.resize import Resize
from netlap_engine.ops.window import Window

__all__ = [
    "Activation",
    "Affine",
    "BatchNorm",
    "Binary",
    "Concat",
    "Constant",
    "Conv",
    "Dense",
    "Grid",
    "HostOp",
    "Identity",
    "LayerNorm",
    "Linear",
    "MatMul",
    "Pad",
    "Pool",
    "Quantize",
    "Reduce",
    "Reshape",
    "Resize",
    "Slice",
    "Softmax",
    "Transpose",
    "Upsample",
    "Window",
    "YoloHead",
    "YoloV1Head",
]
