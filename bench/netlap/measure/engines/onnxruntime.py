"""ONNX Runtime's CPU provider. docs/peers.md gives the reason for each setting."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

from netlap.measure.check.expected import Array
from netlap.measure.engines import peer, x86
from netlap.measure.protocol.orders import Request, Workload
from netlap_engine import Settings, UnsupportedError
from netlap_engine.internal import affinity

_ERRORS_ONLY = 3
_QUANTIZED, _ARITHMETIC = "int8.onnx", "arithmetic.txt"
_PRODUCTS = ("Conv", "Gemm", "MatMul")  # parts of its operators' names
_INTEGER = ("QLinear", "QGemm", "Integer", "DynamicQuantize")


class OnnxRuntimeEngine(peer.Peer):
    title = "ONNX Runtime"
    distributions = ("onnxruntime",)
    modules: ClassVar = {"onnxruntime": "onnxruntime", "onnx": "onnx"}
    reads = ("onnx",)
    detects = False
    int8_formats = ("onnx",)

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, which sends the first event
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._ort = onnxruntime

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        why = "its CPU provider would compute a float model's convolutions in fp32"
        self.require_precision(workload, precision, ["fp32", "int8"], why)
        if peer.is_onnx(workload):
            _require_sizes_of_the_file(workload)
        source = peer.write_onnx(workload, folder)
        if precision == "int8":
            if not workload.quantized:
                _quantize(source, folder / _QUANTIZED, peer.onnx_inputs(workload))
            arithmetic = self._int8_arithmetic(_model_file(workload, precision, folder), folder)
            (folder / _ARITHMETIC).write_text(arithmetic)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """A session reads and compiles in one call, so all of it counts as compiling."""
        assert folder is not None
        self.require_cpu(request)
        self._path = _model_file(workload, request.precision, folder)
        self._details = {**x86.unlimited_isa(), **peer.calibration(workload, request.precision)}
        if request.precision == "int8":
            self._details["arithmetic"] = (folder / _ARITHMETIC).read_text()
        self._shapes = peer.onnx_shapes(workload)

    def compile(self, workload: Workload, request: Request) -> Settings:
        cpus = peer.own_cpus(request)
        self._session = self._ort.InferenceSession(
            str(self._path), self._options(request), providers=["CPUExecutionProvider"]
        )
        if cpus:
            affinity.pin(cpus[:1])  # the caller is thread 0, which ONNX Runtime leaves alone
        self._outputs = [output.name for output in self._session.get_outputs()]
        return Settings(
            "cpu",
            request.precision,
            f"{self.title} {self._ort.__version__}",
            threads=self._session.get_session_options().intra_op_num_threads,
            cpus=cpus,
            details=self._details,
        )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        feed = {name: inputs[name].reshape(shape) for name, shape in self._shapes.items()}
        return dict(zip(self._outputs, self._session.run(self._outputs, feed), strict=True))

    def _int8_arithmetic(self, model: Path, folder: Path) -> str:
        """From the graph that it would run: what it cannot fuse, it dequantises and runs in float."""
        import onnx

        options = self._options(Request(threads=1))
        options.optimized_model_filepath = str(optimized := folder / "optimized.onnx")
        self._ort.InferenceSession(str(model), options, providers=["CPUExecutionProvider"])
        types = [node.op_type for node in onnx.load(optimized, load_external_data=False).graph.node]
        optimized.unlink()
        products = [name for name in types if any(part in name for part in _PRODUCTS)]
        in_int8 = sum(any(part in name for part in _INTEGER) for name in products)
        return peer.int8_arithmetic(self.title, in_int8, len(products))

    def _options(self, request: Request) -> Any:
        options = self._ort.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY
        options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.intra_op_num_threads = peer.thread_count(request)
        options.inter_op_num_threads = 1
        cpus = peer.own_cpus(request)
        options.add_session_config_entry("session.intra_op.allow_spinning", "1")
        if cpus and len(cpus) > 1:
            from_one = ";".join(str(cpu + 1) for cpu in cpus[1:])
            options.add_session_config_entry("session.intra_op_thread_affinities", from_one)
        return options


def _require_sizes_of_the_file(workload: Workload) -> None:
    """The other engines can replace an extent that the file fixes."""
    import onnx

    for port in onnx.load(workload.path, load_external_data=False).graph.input:
        axes, asked = port.type.tensor_type.shape.dim, workload.input_shapes.get(port.name, ())
        if any(0 < axis.dim_value != extent for axis, extent in zip(axes, asked, strict=False)):
            fixed = "x".join(str(axis.dim_value or axis.dim_param or "?") for axis in axes)
            raise UnsupportedError(
                f"the file fixes the input {port.name!r} as {fixed}, and ONNX Runtime keeps to that; "
                "`netlap convert --size` writes the model at another size"
            )


def _model_file(workload: Workload, precision: str, folder: Path) -> Path:
    if precision == "int8" and not workload.quantized:
        return folder / _QUANTIZED
    return peer.onnx_file(workload, folder)


def _quantize(source: Path, target: Path, inputs: Mapping[str, Array]) -> None:
    """By its own tools, with the settings that they recommend for the CPU."""
    from onnxruntime import quantization
    from onnxruntime.quantization.registry import QDQRegistry, QLinearOpsRegistry

    samples, types = iter([dict(inputs)]), quantization.QuantType
    prepared = target.with_name("prepared.onnx")
    quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
    quantization.quantize_static(
        prepared,
        target,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat.QDQ,
        # In steps of 1/256, most probabilities would be zero.
        op_types_to_quantize=sorted({*QDQRegistry, *QLinearOpsRegistry} - {"Softmax"}),
        per_channel=True,
        reduce_range=x86.int8_sums_saturate(),
        activation_type=types.QUInt8 if x86.cpu_has("sse2") else types.QInt8,
        weight_type=types.QInt8,
    )
    prepared.unlink()
