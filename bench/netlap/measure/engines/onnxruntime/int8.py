"""Quantises a model for ONNX Runtime, and finds how much of one it really runs in int8."""

from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from netlap.measure.engines import x86
from netlap.shapes import Array

_PER_FILTER_OPSET = 13  # the first in which a weight may have a scale for each filter
_PRODUCTS = ("Conv", "Gemm", "MatMul")  # parts of its operators' names
_INTEGER = ("QLinear", "QGemm", "Integer", "DynamicQuantize")


def count_products(model: Path, options: Any, folder: Path) -> tuple[int, int]:
    """Those in int8, and all, in the graph that it would run: what it cannot fuse, it runs in float."""
    import onnx
    import onnxruntime

    options.optimized_model_filepath = str(optimized := folder / "optimized.onnx")
    onnxruntime.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
    types = [node.op_type for node in onnx.load(optimized, load_external_data=False).graph.node]
    optimized.unlink()
    products = [name for name in types if any(part in name for part in _PRODUCTS)]
    return sum(any(part in name for part in _INTEGER) for name in products), len(products)


def quantize(source: Path, target: Path, inputs: Mapping[str, Array]) -> None:
    """By its own tools, with the settings that they recommend for the CPU: static only for convolutions."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    samples, types = iter([dict(inputs)]), quantization.QuantType
    prepared = target.with_name("prepared.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    model = onnx.load(prepared)
    prepared.unlink()
    weights = {"per_channel": True, "reduce_range": x86.int8_sums_saturate(), "weight_type": types.QInt8}
    if not any(node.op_type == "Conv" for node in model.graph.node):
        quantization.quantize_dynamic(model, target, op_types_to_quantize=["MatMul"], **weights)
        return
    if any(
        each.domain in ("", "ai.onnx") and each.version < _PER_FILTER_OPSET for each in model.opset_import
    ):
        model = onnx.version_converter.convert_version(model, _PER_FILTER_OPSET)
    quantization.quantize_static(
        model,
        target,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat.QDQ,
        # In steps of 1/256, most probabilities would be zero.
        op_types_to_quantize=sorted({*QDQRegistry, *QLinearOpsRegistry} - {"Softmax"}),
        activation_type=types.QUInt8 if x86.cpu_has("sse2") else types.QInt8,
        **weights,
    )
