"""MNN on the CPU. docs/peers.md gives the reason for each setting."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from netlap.measure.check.expected import Array
from netlap.measure.engines import peer, x86
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.orders import Request, Workload
from netlap_engine import Settings, UnsupportedError
from netlap_engine.internal import affinity

_CONVERTER_OPTIONS = ("--optimizePrefer", "2")  # for speed rather than size


class MnnEngine(peer.Peer):
    title = "MNN"
    distributions = ("MNN",)
    modules: ClassVar = {"MNN": "MNN", "onnx": "onnx"}
    reads = ("mnn", "onnx", "tflite")
    detects = False

    def __init__(self) -> None:
        import MNN

        self._mnn = MNN

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        why = "its binding does not tell whether a lower precision took effect"
        self.require_precision(workload, precision, ["fp32"], why)
        import _tools  # the converter itself: its front end, MNN.tools, runs pip and reports usage

        source, target = peer.write_onnx(workload, folder), folder / "model.mnn"
        files = ("--modelFile", str(source), "--MNNModel", str(target))
        _tools.mnnconvert(["mnnconvert", "--framework", "ONNX", *files, *_CONVERTER_OPTIONS])
        if not target.exists():
            raise UnsupportedError("MNN's converter refused the model")
        peer.write_output_names(load_network(workload), workload, folder)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """A module reads and compiles in one call, so all of it counts as compiling."""
        assert folder is not None
        self.require_cpu(request)
        self._path = folder / "model.mnn"
        self._shapes = {name: list(shape) for name, shape in peer.onnx_shapes(workload).items()}
        self._outputs = peer.read_output_names(folder)

    def compile(self, workload: Workload, request: Request) -> Settings:
        earlier_threads, nn = affinity.thread_masks(), self._mnn.nn
        options = {"backend": "CPU", "numThread": peer.thread_count(request), "precision": "high"}
        self._runtime = nn.create_runtime_manager((options,))
        self._module = nn.load_module_from_file(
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
            "fp32",
            f"{self.title} {self._mnn.version()}",
            threads=len(threads) if earlier_threads else None,
            cpus=cpus,
            details=x86.unlimited_isa(),
        )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        expr = self._mnn.expr
        feed = [
            expr.const(inputs[name].ctypes.data, shape, expr.NCHW, expr.float)
            for name, shape in self._shapes.items()
        ]
        results = self._module.forward(feed)
        if len(results) != len(self._outputs):
            raise UnsupportedError("MNN could not run the model")
        plain = [expr.convert(result, expr.NCHW) for result in results]
        return {name: result.read().copy() for name, result in zip(self._outputs, plain, strict=True)}
