"""Quantised tensors. In the graph they are real numbers, moved onto their grid wherever one is made."""

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.tflite.model import Tensor
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops.checks import require


def stored_type(tensor: Tensor) -> str:
    """That of an input or an output. Floats of any width are float32, and so are a complex number's parts."""
    return "float32" if "float" in tensor.type or "complex" in tensor.type else tensor.type


def graph_type(tensor: Tensor) -> str:
    return "float32" if tensor.is_quantized else stored_type(tensor)


def scale_and_zero(tensor: Tensor) -> tuple[float, int] | None:
    if not tensor.is_quantized:
        return None
    assert tensor.quantization
    scales, zeros = tensor.quantization.scales, tensor.quantization.zero_points
    if len(scales) > 1 or tensor.type == "int4":
        raise UnsupportedError(f"{tensor.name!r} is computed, but has four bits or a scale for each channel")
    fits = len(zeros) == 1 and abs(int(zeros[0])) < 2**15 and 1e-30 < scales[0] < 1e30
    require(fits, f"{tensor.name!r} has a bad scale or zero point")
    return float(scales[0]), int(zeros[0])


def on_grid(graph: GraphBuilder, x: str, tensor: Tensor) -> str:
    if not (parameters := scale_and_zero(tensor)):
        return x
    scale, zero = parameters
    if tensor.type == "int16":  # too fine for a Grid, so it is rounded as floats
        codes = graph.add(ops.Activation("clip", -(2.0**15), 2.0**15 - 1), _rounded(graph, x, scale, zero))
        return lowering.scaled(graph, codes, scale, -zero * scale)
    return graph.add(ops.Quantize(ops.Grid(1 / scale, zero - 128 * (tensor.type == "uint8"), low=-128)), x)


def from_codes(graph: GraphBuilder, x: str, tensor: Tensor) -> str:
    if not (parameters := scale_and_zero(tensor)):
        return x
    scale, zero = parameters
    return lowering.scaled(graph, lowering.cast(graph, x, "float32"), scale, -zero * scale)


def to_codes(graph: GraphBuilder, x: str, tensor: Tensor) -> str:
    parameters = scale_and_zero(tensor)
    return lowering.cast(graph, _rounded(graph, x, *parameters), tensor.type) if parameters else x


def _rounded(graph: GraphBuilder, x: str, scale: float, zero: int) -> str:
    return graph.add(ops.Activation("round"), lowering.scaled(graph, x, 1 / scale, zero))
