"""netlap's own engine behind the harness's interface."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import netlap_engine
from netlap.measure.engines.base import Engine
from netlap.measure.protocol.orders import Request, Workload
from netlap.shapes import Array
from netlap_engine import Network, Settings, Step, Timing, UsageError
from netlap_engine.internal import affinity, formats, inspection


def load_network(workload: Workload) -> Network:
    return netlap_engine.load(workload.path, workload.weights, fork=workload.fork, seed=workload.seed)


class NetlapEngine(Engine):
    distributions = ("llvmlite", "vulkan")
    reads = tuple(each.name for each in formats.FORMATS if each.reader)
    int8_formats = reads
    _tune: Callable[[int, int], None] | bool = False

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        for key in request.options:
            raise UsageError(f"netlap's engine has no option {key!r}")
        self._network = load_network(workload)
        self._network.graph(input_shapes=workload.input_shapes, constants=workload.constants)

    def tune(self, progress: Callable[[int, int], None]) -> None:
        self._tune = progress

    @inspection.without_timing_warning()
    def compile(self, workload: Workload, request: Request) -> Settings:
        self._runner = self._network.compile(
            request.device,
            threads=request.threads,
            precision=request.precision,
            input_shapes=workload.input_shapes,
            cpus=request.cpus,
            tune=self._tune,
            constants=workload.constants,
        )
        settings = self._runner.settings
        if settings.device == "cpu" and settings.cpus:
            affinity.pin(settings.cpus[:1])  # the caller is thread 0, and would be moved there in every run
        return settings

    def arranged(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Without the constants, and with floats of every width as float32."""
        return {
            name: inputs[name].astype(kind, copy=False) for name, kind in self._runner.input_types.items()
        }

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        return self._runner.run(inputs)

    def steps(self) -> Sequence[Step]:
        return self._runner.steps

    def profile(self, inputs: Mapping[str, Array]) -> tuple[Sequence[Step], Timing]:
        return self._runner.steps, self._runner.profile(inputs)

    def close(self) -> None:
        self._runner.close()
