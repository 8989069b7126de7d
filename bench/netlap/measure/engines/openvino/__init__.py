"""OpenVINO, on the CPU, a GPU or an NPU. docs/peers.md gives the reason for each setting."""

import os
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from netlap.measure.engines import events, options, peer, x86
from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.openvino import counters
from netlap.measure.engines.placement import Placement
from netlap.measure.protocol.orders import Request, Workload, make_inputs
from netlap.shapes import Array
from netlap_engine import Settings, Step, Timing
from netlap_engine.internal import cache, formats

_TYPES = {"fp32": "f32", "fp16": "f16", "bf16": "bf16"}
_ONEDNN_ISAS = {"avx2": "AVX2", "sse": "SSE41"}
_PRODUCTS = ("Convolution", "FullyConnected")
_QUANTIZED = "int8.xml"
_NO_WORK = ("Parameter", "Constant", "Result")

T = TypeVar("T")


class OpenVinoEngine(peer.Peer):
    title = "OpenVINO"
    distributions = ("openvino",)
    modules: ClassVar = {"openvino": "openvino", "onnx": "onnx"}
    reads = ("openvino", "onnx", "tflite")
    detects = False
    int8_formats = reads
    safer_options: ClassVar = {"EXECUTION_MODE_HINT": "ACCURACY"}

    def __init__(self) -> None:
        # Importing its converter reports usage, and the package does without it if that import fails.
        sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
        self._details: peer.Details = {}
        if limit := x86.isa_limit():
            self._details["isa_limit"] = os.environ["ONEDNN_MAX_CPU_ISA"] = _ONEDNN_ISAS[limit]
        import openvino

        self._ov = openvino
        self._core = openvino.Core()

    def accelerators(self) -> tuple[Accelerator, ...]:
        return tuple(
            Accelerator(name.lower(), self._core.get_property(name, "FULL_DEVICE_NAME"), self._floats(name))
            for name in self._core.available_devices
            if name != "CPU"
        )

    def describe(self, path: Path) -> formats.ModelInfo:
        with self.refusals():
            model = self._core.read_model(path)
        types = {node.get_type_name() for node in model.get_ops()}
        return formats.ModelInfo(
            tuple(map(_port, model.inputs)),
            tuple(map(_port, model.outputs)),
            quantized="FakeQuantize" in types,
            random=not types.isdisjoint({"RandomUniform", "Multinomial"}),
        )

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        self.write_onnx(workload, folder)
        if precision == "int8" and not workload.quantized:
            from netlap.measure.engines.openvino.int8 import quantize

            with self.refusals():
                model = self._read(workload, folder)
                inputs = _in_order(model, peer.reshaped(make_inputs(workload), self.shapes(workload)))
                quantize(self._core, model, inputs, seven_bits=x86.int8_sums_saturate())
                self._ov.save_model(model, folder / _QUANTIZED, compress_to_fp16=False)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        assert folder is not None
        self._job = workload, request, folder
        self._accelerator = self.accelerator_for(workload, request)
        if self._accelerator is None:
            offered = [*self._floats("CPU"), "int8"]
            self.require_precision(workload, request.precision, offered, "on this CPU it would use fp32")
        with self.refusals():
            if request.precision == "int8" and not workload.quantized:
                self._model = self._core.read_model(folder / _QUANTIZED)
            else:
                self._model = self._read(workload, folder)

    def compile(self, workload: Workload, request: Request) -> Settings:
        with self.refusals():
            compiled, settings = self._compiled(workload, request)
            self._request = compiled.create_infer_request()
        names = [port.name for port in workload.declared.outputs] if self.takes_file(workload) else []
        places = {name: index for index, port in enumerate(compiled.outputs) for name in _names(port)}
        if not names or not places.keys() >= set(names):
            names = [_names(port)[0] for port in compiled.outputs]
        self._outputs = {name: places[name] for name in names}
        return settings

    def arranged(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        compiled = self._request.get_compiled_model()
        arrays = _in_order(compiled, peer.reshaped(inputs, self.shapes(self._job[0])))
        return {_names(port)[0]: array for port, array in zip(compiled.inputs, arrays, strict=True)}

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        results = self._request.infer([*inputs.values()], share_inputs=True, share_outputs=True).to_tuple()
        return {name: results[index] for name, index in self._outputs.items()}

    def profiles(self, inputs: Mapping[str, Array], count: int) -> tuple[Sequence[Step], list[Timing]]:
        workload, request, folder = self._job
        self.load(workload, request, folder)
        compiled, _ = self._compiled(
            workload, replace(request, options={**request.options, "PERF_COUNT": "YES"})
        )
        return events.as_profile([counters.mean_run(compiled, [*inputs.values()], count)] * count)

    def _floats(self, device: str) -> tuple[str, ...]:
        abilities = self._core.get_property(device, "OPTIMIZATION_CAPABILITIES")
        return tuple(name for name in _TYPES if name.upper() in abilities) or ("fp16",)

    def _read(self, workload: Workload, folder: Path) -> Any:
        weights = workload.weights if workload.format.name == "openvino" else None
        model = self._core.read_model(self.source(workload, folder), *filter(None, [weights]))
        shapes = _in_order(model, self.shapes(workload))
        model.reshape({index: self._ov.PartialShape(shape) for index, shape in enumerate(shapes)})
        _use_fusable_activations(model)
        return model

    def _compiled(self, workload: Workload, request: Request) -> tuple[Any, Settings]:
        model, title = self._model, f"{self.title} {self._ov.__version__.partition('-')[0]}"
        del self._model
        details = peer.calibration(workload, request.precision)
        if self._accelerator is not None:
            compiled, placement, cached = self._on_accelerator(model, self._accelerator.name.upper(), request)
            return compiled, placement.settings(title, self._accelerator, request, details | cached)
        compiled = self._core.compile_model(
            model, "CPU", self._options("CPU", request, _cpu_options(request))
        )
        in_use = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        floats = next((name for name, theirs in _TYPES.items() if theirs == in_use), in_use)
        if request.precision != "fp32":
            details["arithmetic"] = self._arithmetic(compiled, workload, request.precision, floats)
        precision, threads = (
            "int8" if request.precision == "int8" else floats,
            compiled.get_property("INFERENCE_NUM_THREADS"),
        )
        return compiled, Settings("cpu", precision, title, threads, details=self._details | details)

    def _on_accelerator(
        self, model: Any, device: str, request: Request
    ) -> tuple[Any, Placement, peer.Details]:
        """What the device does not take goes to the CPU, through the HETERO plug-in."""
        taken = self._core.query_model(model, device)
        nodes = [node for node in model.get_ordered_ops() if node.get_type_name() not in _NO_WORK]
        left = [f"{n.friendly_name} ({n.get_type_name()})" for n in nodes if n.friendly_name not in taken]
        self._core.set_property({"CACHE_DIR": str(cache.cache_folder() / "openvino")})
        self._core.set_property(device, self._options(device, request, {}))
        compiled = self._core.compile_model(model, f"HETERO:{device},CPU" if left else device)
        details: peer.Details = {
            "code_cache": "warm" if compiled.get_property("LOADED_FROM_CACHE") else "cold"
        }
        return compiled, Placement(len(nodes) - len(left), len(left), left), details

    def _options(self, device: str, request: Request, own: Mapping[str, object]) -> dict[str, object]:
        known = self._core.get_property(device, "SUPPORTED_PROPERTIES")
        for key in request.options.keys() - set(known):
            raise options.unknown(self.title, key, known)
        floats = (
            {} if request.precision == "int8" else {"INFERENCE_PRECISION_HINT": _TYPES[request.precision]}
        )
        return {**floats, "PERFORMANCE_HINT": "LATENCY", **own, **request.options}

    def _arithmetic(self, compiled: Any, workload: Workload, precision: str, floats: str) -> str:
        """From the graph that it runs, with its commonest kernel: a quantised model may well run in float."""
        steps = [step.get_rt_info() for step in compiled.get_runtime_model().get_ordered_ops()]
        products = [step for step in steps if step["layerType"].astype(str) in _PRODUCTS]
        kernels = Counter(step["primitiveType"].astype(str) for step in products)
        kernel = "".join(f" ({name})" for name, _ in kernels.most_common(1))
        if precision != "int8":
            return floats + kernel
        in_int8 = sum(step["runtimePrecision"].astype(str).lower() in ("u8", "i8") for step in products)
        share = peer.int8_arithmetic(self.title, workload, in_int8, len(products))
        return f"{share}{kernel}, the rest in {floats}"


def _cpu_options(request: Request) -> dict[str, object]:
    return {
        "NUM_STREAMS": "1",
        "INFERENCE_NUM_THREADS": peer.thread_count(request),
        "ENABLE_CPU_PINNING": False,
        # The mask has chosen the CPUs. Without these two, it would leave out siblings and small cores.
        "ENABLE_HYPER_THREADING": True,
        "SCHEDULING_CORE_TYPE": "ANY_CORE",
    }


def _names(port: Any) -> list[str]:
    return sorted(port.names) or [port.node.friendly_name]


def _in_order(model: Any, by_name: Mapping[str, T]) -> list[T]:
    """For each of the model's inputs. Its readers may drop one that is not used, or respell a name."""
    named = [next((by_name[name] for name in _names(port) if name in by_name), None) for port in model.inputs]
    return (
        [each for each in named if each is not None]
        if all(each is not None for each in named)
        else [*by_name.values()]
    )


def _port(port: Any) -> formats.Port:
    shape, kind = port.partial_shape, port.element_type
    axes = (
        tuple(axis.get_length() if axis.is_static else None for axis in shape)
        if shape.rank.is_static
        else None
    )
    return formats.Port(
        _names(port)[0], "object" if kind.get_type_name() == "string" else kind.to_dtype().name, axes
    )


def _use_fusable_activations(model: Any) -> None:
    """It fuses hard sigmoid and hard swish only with the slope 1/6. ncnn's 1/5 is the same of a scaled x."""
    from openvino import opset13 as opset

    for node in model.get_ordered_ops():
        if node.get_type_name() != "HardSigmoid" or node.get_output_element_type(0).get_type_name() != "f32":
            continue
        x, *constants = node.input_values()
        if any(each.get_node().get_type_name() != "Constant" for each in constants):
            continue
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
