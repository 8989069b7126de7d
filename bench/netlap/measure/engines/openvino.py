"""OpenVINO's CPU plugin. docs/peers.md gives the reason for each setting."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from netlap.measure.check.expected import Array
from netlap.measure.engines import peer, x86
from netlap.measure.protocol.orders import Request, Workload
from netlap_engine import Settings

_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_ONEDNN_ISAS = {"avx2": "AVX2", "sse": "SSE41"}
_PRODUCTS = ("Convolution", "FullyConnected")
_QUANTIZED = "int8.xml"


class OpenVinoEngine(peer.Peer):
    title = "OpenVINO"
    distributions = ("openvino",)
    modules: ClassVar = {"openvino": "openvino", "onnx": "onnx"}
    reads = ("openvino", "onnx", "tflite")
    detects = False
    int8_formats = ("onnx",)

    def __init__(self) -> None:
        # Importing its converter reports usage, and the package does without it if that import fails.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        self._details: peer.Details = {}
        if limit := x86.isa_limit():
            self._details["isa_limit"] = os.environ["ONEDNN_MAX_CPU_ISA"] = _ONEDNN_ISAS[limit]
        import openvino

        self._ov = openvino
        self._core = openvino.Core()

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        abilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        offered = [name for name in (*_TYPES, "int8") if name.upper() in abilities]
        self.require_precision(workload, precision, offered, "on this CPU it would use fp32")
        peer.write_onnx(workload, folder)
        if precision == "int8" and not workload.quantized:
            from netlap.measure.engines.openvino_int8 import quantize

            model = self._read_onnx(workload, folder)
            quantize(self._core, model, peer.onnx_inputs(workload), seven_bits=x86.int8_sums_saturate())
            self._ov.save_model(model, folder / _QUANTIZED, compress_to_fp16=False)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        assert folder is not None
        self.require_cpu(request)
        self._shapes = peer.onnx_shapes(workload)
        if request.precision == "int8" and not workload.quantized:
            self._model = self._core.read_model(folder / _QUANTIZED)
        else:
            self._model = self._read_onnx(workload, folder)

    def compile(self, workload: Workload, request: Request) -> Settings:
        compiled = self._core.compile_model(self._model, "CPU", self._options(request))
        del self._model
        self._request = compiled.create_infer_request()
        self._outputs = [output.any_name for output in compiled.outputs]
        in_use = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        floats = next((name for name, theirs in _TYPES.items() if theirs == in_use), in_use)
        details = {**self._details, **peer.calibration(workload, request.precision)}
        if request.precision != "fp32":
            details["arithmetic"] = self._arithmetic(compiled, request.precision, floats)
        return Settings(
            "cpu",
            "int8" if request.precision == "int8" else floats,
            f"{self.title} {self._ov.__version__.partition('-')[0]}",
            threads=compiled.get_property("INFERENCE_NUM_THREADS"),
            details=details,
        )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        feed = {name: inputs[name].reshape(shape) for name, shape in self._shapes.items()}
        results = self._request.infer(feed, share_inputs=True, share_outputs=True)
        return dict(zip(self._outputs, results.to_tuple(), strict=True))

    def _read_onnx(self, workload: Workload, folder: Path) -> Any:
        model = self._core.read_model(peer.onnx_file(workload, folder))
        model.reshape(
            {name: self._ov.PartialShape(shape) for name, shape in peer.onnx_shapes(workload).items()}
        )
        _use_fusable_activations(model)
        return model

    def _arithmetic(self, compiled: Any, precision: str, floats: str) -> str:
        """From the graph that it runs, with its commonest kernel: a quantised model may well run in float."""
        steps = [step.get_rt_info() for step in compiled.get_runtime_model().get_ordered_ops()]
        products = [step for step in steps if step["layerType"].astype(str) in _PRODUCTS]
        kernels = Counter(step["primitiveType"].astype(str) for step in products)
        kernel = "".join(f" ({name})" for name, _ in kernels.most_common(1))
        if precision != "int8":
            return floats + kernel
        in_int8 = sum(step["runtimePrecision"].astype(str).lower() in ("u8", "i8") for step in products)
        return f"{peer.int8_arithmetic(self.title, in_int8, len(products))}{kernel}, the rest in {floats}"

    def _options(self, request: Request) -> dict[str, Any]:
        floats = (
            {} if request.precision == "int8" else {"INFERENCE_PRECISION_HINT": _TYPES[request.precision]}
        )
        return {
            **floats,
            "PERFORMANCE_HINT": "LATENCY",
            "NUM_STREAMS": "1",
            "INFERENCE_NUM_THREADS": peer.thread_count(request),
            "ENABLE_CPU_PINNING": False,
            # The mask has chosen the CPUs. Without these two, it would leave out siblings and small cores.
            "ENABLE_HYPER_THREADING": True,
            "SCHEDULING_CORE_TYPE": "ANY_CORE",
        }


def _use_fusable_activations(model: Any) -> None:
    """It fuses hard sigmoid and hard swish only with the slope 1/6. ncnn's 1/5 is the same of a scaled x."""
    from openvino import opset13 as opset

    for node in model.get_ordered_ops():
        if node.get_type_name() != "HardSigmoid" or node.get_output_element_type(0).get_type_name() != "f32":
            continue
        x, *constants = node.input_values()
        slope, offset = (each.get_node().data.item() for each in constants)
        if offset != 0.5 or slope <= 0:
            continue
        factor = np.float32(6 * slope)
        scaled = opset.multiply(x, factor)
        for reader in [each.get_node() for each in node.output(0).get_target_inputs()]:
            if reader.get_type_name() == "Multiply" and x in reader.input_values():
                swish = opset.multiply(opset.hswish(scaled), np.float32(1 / factor))
                reader.output(0).replace(swish.output(0))
        node.output(0).replace(opset.hsigmoid(scaled).output(0))
