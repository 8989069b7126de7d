"""The operators. Each has its attributes, traits, shape rule, cost and NumPy reference in one class."""

from netlap_engine.ops.activation import Activation
from netlap_engine.ops.arithmetic import Affine, BatchNorm, Binary, Constant
from netlap_engine.ops.choice import Cast, Where
from netlap_engine.ops.heads import YoloHead, YoloV1Head
from netlap_engine.ops.host import HostOp
from netlap_engine.ops.indexing import Gather, GatherElements, GatherND, ScatterElements, ScatterND
from netlap_engine.ops.integer import IntegerConv, IntegerLinear, IntegerProduct
from netlap_engine.ops.linear import Conv, Dense
from netlap_engine.ops.matrix import LayerNorm, Linear, MatMul
from netlap_engine.ops.movement import Broadcast, Concat, Identity, Pad, Reshape, Slice, Transpose, Upsample
from netlap_engine.ops.ordering import ArgMax, CumSum, Ranking, TopK
from netlap_engine.ops.quantize import Grid, Quantize
from netlap_engine.ops.recurrent import Recurrent
from netlap_engine.ops.reduction import Pool, Reduce, Softmax
from netlap_engine.ops.resize import Resize
from netlap_engine.ops.sampling import GridSample
from netlap_engine.ops.window import Window

__all__ = [
    "Activation",
    "Affine",
    "ArgMax",
    "BatchNorm",
    "Binary",
    "Broadcast",
    "Cast",
    "Concat",
    "Constant",
    "Conv",
    "CumSum",
    "Dense",
    "Gather",
    "GatherElements",
    "GatherND",
    "Grid",
    "GridSample",
    "HostOp",
    "Identity",
    "IntegerConv",
    "IntegerLinear",
    "IntegerProduct",
    "LayerNorm",
    "Linear",
    "MatMul",
    "Pad",
    "Pool",
    "Quantize",
    "Ranking",
    "Recurrent",
    "Reduce",
    "Reshape",
    "Resize",
    "ScatterElements",
    "ScatterND",
    "Slice",
    "Softmax",
    "TopK",
    "Transpose",
    "Upsample",
    "Where",
    "Window",
    "YoloHead",
    "YoloV1Head",
]
