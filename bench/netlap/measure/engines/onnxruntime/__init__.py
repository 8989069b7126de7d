"""ONNX Runtime, on the CPU or on a provider. docs/peers.md gives the reason for each setting."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from netlap.measure.engines import events, options, peer, x86
from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.onnxruntime import int8, trace
from netlap.measure.protocol.orders import Request, Workload, make_inputs
from netlap.shapes import Array, format_shape
from netlap_engine import Settings, Step, Timing, UnsupportedError
from netlap_engine.internal import affinity

_FATAL_ONLY = 4  # an error also comes as an exception
_QUANTIZED, _ARITHMETIC = "int8.onnx", "arithmetic.txt"
_CPU = ["CPUExecutionProvider"]


class OnnxRuntimeEngine(peer.Peer):
    title = "ONNX Runtime"
    distributions = ("onnxruntime", "onnxruntime-gpu", "onnxruntime-qnn", "onnxruntime-ep-webgpu")
    modules: ClassVar = {"onnxruntime": "onnxruntime", "onnx": "onnx"}
    reads = ("onnx",)
    judge_name = "ONNX Runtime without optimisation"
    detects = False
    int8_formats = ("onnx",)
    safer_options: ClassVar = {"session.x64quantprecision": "1"}  # int8 sums that cannot saturate

    def __init__(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before the import, which sends the first event
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        self._ort = onnxruntime

    def accelerators(self) -> tuple[Accelerator, ...]:
        from netlap.measure.engines.onnxruntime import providers

        return tuple(provider.accelerator for provider in providers.find().values())

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        if self.takes_file(workload):
            _require_sizes_of_the_file(workload)
        source = self.write_onnx(workload, folder)
        if precision != "int8":
            return
        with self.refusals():
            if not workload.quantized:
                int8.quantize(
                    source, folder / _QUANTIZED, peer.reshaped(make_inputs(workload), self.shapes(workload))
                )
            model = self._model_file(workload, precision, folder)
            counts = int8.count_products(model, self._options(workload, Request(threads=1)), folder)
        (folder / _ARITHMETIC).write_text(peer.int8_arithmetic(self.title, workload, *counts))

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """A session reads and compiles in one call, so all of it counts as compiling."""
        assert folder is not None
        self._workload, self._request = workload, request
        self._accelerator = self.accelerator_for(workload, request)
        self._path = self._model_file(workload, request.precision, folder)
        self._details = peer.calibration(workload, request.precision)
        if self._accelerator is None:
            why = "its CPU provider would compute a float model's convolutions in fp32"
            self.require_precision(workload, request.precision, ["fp32", "int8"], why)
            self._details |= x86.unlimited_isa()
            if request.precision == "int8":
                self._details["arithmetic"] = (folder / _ARITHMETIC).read_text()

    def compile(self, workload: Workload, request: Request) -> Settings:
        self._session, settings = self._open(self._options(workload, request), cached=True)
        if settings.cpus:
            affinity.pin(settings.cpus[:1])  # the caller is thread 0, which ONNX Runtime leaves alone
        self._outputs = [output.name for output in self._session.get_outputs()]
        return settings

    def arranged(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        return peer.reshaped(inputs, self.shapes(self._workload))

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        return dict(zip(self._outputs, self._session.run(self._outputs, inputs), strict=True))

    def profiles(self, inputs: Mapping[str, Array], count: int) -> tuple[Sequence[Step], list[Timing]]:
        with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
            settings = self._options(self._workload, self._request)
            settings.enable_profiling, settings.profile_file_prefix = True, str(Path(folder) / "trace")
            session, _ = self._open(settings, cached=False)
            for _ in range(1 + count):
                session.run(None, inputs)
            return events.as_profile(trace.read_runs(Path(session.end_profiling()))[1:])

    def confirmed(self, settings: Settings, inputs: Mapping[str, Array]) -> Settings:
        if self._accelerator is None or "placed" in settings.details:
            return settings
        from netlap.measure.engines.onnxruntime import accelerated, providers

        steps, _ = self.profiles(inputs, 1)
        placement = accelerated.placement_of(steps, providers.find()[self._accelerator.name])
        return placement.settings(settings.description, self._accelerator, self._request, self._details)

    def judge(self, workload: Workload) -> Mapping[str, Array]:
        settings = self._ort.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        with self.refusals():
            session = self._ort.InferenceSession(str(workload.path), settings, providers=_CPU)
            names = [output.name for output in session.get_outputs()]
            return dict(zip(names, session.run(names, make_inputs(workload)), strict=True))

    def _model_file(self, workload: Workload, precision: str, folder: Path) -> Path:
        return (
            folder / _QUANTIZED
            if precision == "int8" and not workload.quantized
            else self.source(workload, folder)
        )

    def _open(self, settings: Any, cached: bool) -> tuple[Any, Settings]:
        workload, request, title = self._workload, self._request, f"{self.title} {self._ort.__version__}"
        for_provider = self._apply(request.options, settings)
        if self._accelerator is None:
            for key in for_provider:
                raise options.unknown(self.title, key, _members(settings))
            with self.refusals():
                session = self._ort.InferenceSession(str(self._path), settings, providers=_CPU)
            threads, cpus = session.get_session_options().intra_op_num_threads, peer.own_cpus(request)
            return session, Settings("cpu", request.precision, title, threads, cpus, details=self._details)

        from netlap.measure.engines.onnxruntime import accelerated, providers

        provider, shapes = providers.find()[self._accelerator.name], self.shapes(workload)
        what = (
            workload.digest,
            shapes,
            workload.outputs,
            workload.constants,
            request.device,
            request.precision,
        )
        identity = repr((*what, request.options)) if cached and workload.digest else None
        with self.refusals():
            provider.add_to(settings, for_provider)
            session, placement, details = accelerated.open_session(
                self._path, shapes, settings, provider, identity
            )
        if placement is None:
            return session, Settings(request.device, request.precision, title, details=self._details)
        return session, placement.settings(title, self._accelerator, request, self._details | details)

    def _apply(self, given: Mapping[str, str], settings: Any) -> dict[str, str]:
        """Set a session's members and its entries, whose keys have a dot. The rest is for a provider."""
        rest = {}
        for key, text in given.items():
            if key in _members(settings):
                options.assign(self.title, settings, key, text)
            elif "." in key:
                settings.add_session_config_entry(key, text)
            else:
                rest[key] = text
        return rest

    def _options(self, workload: Workload, request: Request) -> Any:
        settings = self._ort.SessionOptions()
        settings.log_severity_level = _FATAL_ONLY
        settings.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        settings.intra_op_num_threads = peer.thread_count(request)
        settings.inter_op_num_threads = 1
        cpus = peer.own_cpus(request)
        settings.add_session_config_entry("session.intra_op.allow_spinning", "1")
        if cpus and len(cpus) > 1:
            from_one = ";".join(str(cpu + 1) for cpu in cpus[1:])
            settings.add_session_config_entry("session.intra_op_thread_affinities", from_one)
        for name, length in _named_axes(workload).items():  # so that it can fold shapes, as the others do
            settings.add_free_dimension_override_by_name(name, length)
        return settings


def _members(settings: Any) -> list[str]:
    return [name for name, member in vars(type(settings)).items() if isinstance(member, property)]


def _named_axes(workload: Workload) -> dict[str, int]:
    lengths = defaultdict(set)
    for port in workload.declared.inputs:
        for axis, length in zip(port.shape or (), workload.input_shapes.get(port.name, ()), strict=False):
            lengths[axis].add(length)
    return {axis: found.pop() for axis, found in lengths.items() if isinstance(axis, str) and len(found) == 1}


def _require_sizes_of_the_file(workload: Workload) -> None:
    """The other engines can replace an extent that the file fixes."""
    for port in workload.declared.inputs:
        pairs = zip(port.shape or (), workload.input_shapes[port.name], strict=False)
        if any(isinstance(axis, int) and axis != extent for axis, extent in pairs):
            raise UnsupportedError(
                f"the file fixes the input {port.name!r} as {format_shape(port.shape or ())}, "
                "and ONNX Runtime keeps to that; `netlap convert --size` writes the model at another size"
            )
