"""Quantised tensors. In the graph they are real numbers, moved onto their grid wherever one is made."""

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.tflite.model import Tensor
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.checks import require


def scale_and_zero(tensor: Tensor) -> tuple[float, int] | None:
    if not tensor.is_quantized:
        return None
    assert tensor.quantization
    scales, zeros = tensor.quantization.scales, tensor.quantization.zero_points
    if len(scales) > 1:
        raise UnsupportedError(f"{tensor.name!r} is computed, but has a scale for each channel")
    require(len(zeros) == 1 and 0 < scales[0] < 1e30, f"{tensor.name!r} has a bad scale or zero point")
    return float(scales[0]), int(zeros[0])


def on_grid(graph: GraphBuilder, x: str, tensor: Tensor) -> str:
    if not (parameters := scale_and_zero(tensor)):
        return x
    scale, zero = parameters
    return graph.add(ops.Quantize(ops.Grid(1 / scale, zero - 128 * (tensor.type == "uint8"), low=-128)), x)
