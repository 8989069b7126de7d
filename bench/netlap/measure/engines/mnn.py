"""MNN on the CPU. docs/peers.md gives the reason for each setting."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from netlap.measure.engines import options, peer, x86
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.orders import Request, Workload
from netlap.shapes import Array
from netlap_engine import Settings, UnsupportedError
from netlap_engine.internal import affinity, formats, read_topology

_CONVERTER_OPTIONS = ("--optimizePrefer", "2")  # for speed rather than size
_WINOGRAD_MEMORY_LEVEL, _SHARE_OF_SMALLER_CORES = 3, 6  # of its hints
_RUNTIME_OPTIONS = ("memory", "power", "precision")
_TYPES = {"float": "float32", "int": "int32", "uint8": "uint8"}  # all that its binding passes


class MnnEngine(peer.Peer):
    title = "MNN"
    distributions = ("MNN",)
    modules: ClassVar = {"MNN": "MNN", "onnx": "onnx"}
    reads = ("mnn", "onnx", "tflite")
    detects = False
    safer_options: ClassVar = {f"hint.{_WINOGRAD_MEMORY_LEVEL}": "1"}  # smaller tiles

    def __init__(self) -> None:
        import MNN

        self._mnn = MNN

    def describe(self, path: Path) -> formats.ModelInfo:
        inputs, outputs = self._ports(path)

        def port(name: str, variable: Any, shape: list[int] | None) -> formats.Port:
            axes = None if shape is None else tuple(axis if axis > 0 else None for axis in shape)
            return formats.Port(name, "float32" if shape is None else self._type_of(variable), axes)

        return formats.ModelInfo(
            tuple(port(name, each, each.shape) for name, each in inputs.items()),
            tuple(port(name, each, None) for name, each in outputs.items()),
        )

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        why = "its binding does not tell whether a lower precision took effect"
        self.require_precision(workload, precision, ["int8" if workload.only_int8 else "fp32"], why)
        if workload.format.name == "mnn":
            return
        import _tools  # the converter itself: its front end, MNN.tools, runs pip and reports usage

        source, target = self.write_onnx(workload, folder), folder / "model.mnn"
        files = ("--modelFile", str(source), "--MNNModel", str(target))
        framework = formats.format_of(source).name.upper()
        _tools.mnnconvert(["mnnconvert", "--framework", framework, *files, *_CONVERTER_OPTIONS])
        if not target.exists():
            raise UnsupportedError("MNN's converter refused the model")
        if not self.takes_file(workload):
            peer.write_output_names(load_network(workload), workload, folder)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """A module reads and compiles in one call, so all of it counts as compiling."""
        assert folder is not None
        self.require_cpu(request)
        self._path = workload.path if workload.format.name == "mnn" else folder / "model.mnn"
        self._shapes = self.shapes(workload)
        declared = [port.name for port in workload.declared.outputs]
        self._outputs = declared if self.takes_file(workload) else peer.read_output_names(folder)

    def compile(self, workload: Workload, request: Request) -> Settings:
        earlier_threads = affinity.thread_masks()
        self._runtime = self._runtime_for(request)
        if workload.format.name == "mnn" and workload.weights:
            self._runtime.set_external(str(workload.weights))
        self._module = self._mnn.nn.load_module_from_file(
            str(self._path),
            [*self._shapes],
            self._outputs,
            runtime_manager=self._runtime,
            shape_mutable=False,
        )
        # MNN neither pins its pool nor tells its size, so find it among the process's threads.
        threads = [0, *(thread for thread in affinity.thread_masks() if thread not in earlier_threads)]
        cpus = peer.own_cpus(request) if len(threads) == request.threads else None
        for thread, cpu in zip(threads, cpus or (), strict=False):
            affinity.pin([cpu], thread)
        return Settings(
            "cpu",
            request.precision,
            f"{self.title} {self._mnn.version()}",
            threads=len(threads) if earlier_threads else None,
            cpus=cpus,
            details=x86.up_to_avx2(),
        )

    def arranged(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """MNN has no wider integers than 32 bits, and no truth values."""
        expr, arrays, self._kinds = self._mnn.expr, {}, []
        channels_last = {name for name, info in self._input_info().items() if info == expr.NHWC}
        for name, array in peer.reshaped(inputs, self._shapes).items():
            kind = "uint8" if array.dtype == np.uint8 else "int" if array.dtype.kind in "iub" else "float"
            arrays[name] = array.astype(_TYPES[kind], copy=False)
            order = expr.NHWC if name in channels_last else expr.NCHW
            self._kinds.append((list(array.shape), order, getattr(expr, kind)))
        return arrays

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        expr = self._mnn.expr
        feed = [
            expr.const(x.ctypes.data, *kind) for x, kind in zip(inputs.values(), self._kinds, strict=True)
        ]
        results = self._module.forward(feed)
        if len(results) != len(self._outputs):
            raise UnsupportedError("MNN could not run the model")
        plain = [expr.convert(x, expr.NCHW) if x.data_format == expr.NC4HW4 else x for x in results]
        return {name: result.read().copy() for name, result in zip(self._outputs, plain, strict=True)}

    def _input_info(self) -> dict[str, Any]:
        variables = self._module.get_info()["inputs"]
        return {name: each.data_format for name, each in zip(self._shapes, variables, strict=True)}

    def _ports(self, path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
        with self.refusals():
            variables = self._mnn.expr.load_as_dict(str(path))
        if not variables:
            raise UnsupportedError("it is damaged, or no model")
        inputs, outputs = self._mnn.expr.get_inputs_and_outputs(variables)
        return inputs, outputs

    def _type_of(self, variable: Any) -> str:
        named = (ours for theirs, ours in _TYPES.items() if variable.dtype == getattr(self._mnn.expr, theirs))
        return next(named, "float32")

    def _runtime_for(self, request: Request) -> Any:
        settings = {"backend": "CPU", "numThread": peer.thread_count(request), "precision": "high"}
        topology, hints = read_topology(), {}
        if len({topology.cpu(index).tier for index in request.cpus or ()}) == 1:
            hints[_SHARE_OF_SMALLER_CORES] = 100  # per cent; it ignores the mask
        for key, text in request.options.items():
            if (hint := re.fullmatch("hint.([0-9]+)", key)) and text.isdecimal():
                hints[int(hint[1])] = int(text)
            elif key in _RUNTIME_OPTIONS:
                settings[key] = text
            else:
                raise options.unknown(self.title, key, [*_RUNTIME_OPTIONS, "hint.N"])
        runtime = self._mnn.nn.create_runtime_manager((settings,))
        for number, value in hints.items():
            runtime.set_hint(number, value)
        return runtime
