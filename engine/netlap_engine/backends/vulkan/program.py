"""A graph made ready for one GPU: weights uploaded, pipelines compiled, commands recorded."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace

from netlap_engine.backends.base import (
    Buffers,
    BuildOptions,
    Halving,
    Program,
    Progress,
    Settings,
    Step,
    Timing,
)
from netlap_engine.backends.split import Build, build_split
from netlap_engine.backends.vulkan import placement
from netlap_engine.backends.vulkan.commands import Stream, Submit
from netlap_engine.backends.vulkan.deliveries import Deliveries
from netlap_engine.backends.vulkan.device import Device, open_device
from netlap_engine.backends.vulkan.gpu import LIMITS_VARIABLE, parse_device
from netlap_engine.backends.vulkan.host_memory import HostMemory
from netlap_engine.backends.vulkan.inputs import Inputs, uploads_of_halves
from netlap_engine.backends.vulkan.pacing import measured_limits
from netlap_engine.backends.vulkan.pipelines import Pipelines
from netlap_engine.backends.vulkan.plan import schedule, tiling
from netlap_engine.backends.vulkan.plan.lower import lower, obstacle
from netlap_engine.backends.vulkan.plan.sums import rescaling_nodes
from netlap_engine.backends.vulkan.recorder import Recorder, Stopwatch
from netlap_engine.backends.vulkan.tuner import Tuner
from netlap_engine.errors import UnsupportedError, UsageError
from netlap_engine.graph import Graph
from netlap_engine.weights import Array, Values

# What a GPU that hangs may still be using. Freeing it could crash the process, so it is kept to the end.
_abandoned: list[ExitStack] = []


def build_for_gpu(
    graph: Graph, options: BuildOptions, host: Build, halving: Callable[[], Halving | None]
) -> Program:
    """`host` builds the parts that the GPU cannot run."""
    index, precision = parse_device(options.device), options.precision
    if precision not in ("fp32", "fp16", "int8"):
        raise UnsupportedError(f"the Vulkan back end computes in fp32, fp16 or int8, not {precision}")
    with ExitStack() as closer:
        device = open_device(index, closer)
        rescaling = dict.fromkeys(rescaling_nodes(graph), "runs on the CPU: it rescales integer sums")
        return build_split(
            graph,
            lambda node: rescaling.get(node.name) or obstacle(graph, node, device.limits, precision),
            device=lambda part: VulkanProgram(
                part, device.physical.gpu.index, precision, options.tune, halving
            ),
            host=host,
        )


class VulkanProgram(Program):
    def __init__(
        self,
        graph: Graph,
        index: int,
        precision: str,
        tune: Progress | None = None,
        halving: Callable[[], Halving | None] = lambda: None,
    ) -> None:
        self._closer = ExitStack()
        self._process = os.getpid()
        self._halving = halving
        self._stream: Stream | None = None
        self._outputs: dict[str, Array] = {}  # views of mapped memory
        self._not_floats = [name for name in graph.outputs if graph.dtype(name) != "float32"]
        self._timed: tuple[Stopwatch, list[Submit]] | None = None  # recorded when first needed
        try:
            self._device = open_device(index, self._closer)
            self._stream = Stream(self._device, self._closer)
            self._prepare(graph, precision, self._stream, tune)
        except BaseException:
            self.close()
            raise

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        stream = self._send(inputs)
        submits, delivered = self._deliveries.take() or (self._plain, None)
        stream.start(submits)
        stream.finish()
        return self._receive(inputs, delivered)

    def buffers(self) -> Buffers | None:
        if self._not_floats or not self._inputs.are_all_floats:
            return None
        both = self._inputs.floats, self._outputs
        return Buffers(*({name: self._host.lent(x) for name, x in each.items()} for each in both))

    def run_in_place(self) -> None:
        stream = self._usable_stream()
        stream.finish()
        stream.start(self._in_place)
        stream.finish()
        for buffer in self._readable:
            buffer.invalidate()

    def profile(self, inputs: Mapping[str, Array]) -> Timing:
        stopwatch, submits = self._timed = self._timed or self._record_timed()
        start = time.perf_counter()
        stream = self._send(inputs)
        sent = time.perf_counter()
        stream.start(submits)
        stream.finish()
        computed = time.perf_counter()
        self._receive(inputs)
        end = time.perf_counter()

        times = stopwatch.read()
        uploads = [ms for each, ms in times.items() if each.is_transfer and each.step.type == "Upload"]
        downloads = [ms for each, ms in times.items() if each.is_transfer and each.step.type != "Upload"]
        return Timing(
            wall_ms=1e3 * (end - start),
            steps_ms=tuple(ms for each, ms in times.items() if not each.is_transfer),
            upload_ms=1e3 * (sent - start) + sum(uploads),
            download_ms=1e3 * (end - computed) + sum(downloads),
        )

    def close(self) -> None:
        self._outputs = {}
        if os.getpid() == self._process and (self._stream is None or self._stream.is_idle()):
            self._closer.close()
        else:
            _abandoned.append(self._closer.pop_all())

    def _prepare(self, graph: Graph, precision: str, stream: Stream, tune: Progress | None) -> None:
        device, closer = self._device, self._closer
        plan = lower(graph, device.limits, precision)
        tuning: Mapping[str, int] = {}
        if tune:
            tuner = Tuner(device, placement.place_weights(device, stream, plan.dispatches, closer), tune)
            plan, tuning = tuner.tune(plan), tuner.details
        # Software runs one dispatch at a time in any case, and so it stays fit for the validation layer.
        waves = schedule.waves(plan.dispatches, by_lanes=not device.physical.gpu.software)
        halving = self._halving() if precision == "fp16" and device.limits.half_inputs else None
        halved = uploads_of_halves(graph, plan) if halving else {}
        dispatches, self._host = [*plan.dispatches, *halved.values()], HostMemory(device, closer)
        pipelines = Pipelines(device, dispatches, closer)
        with pipelines.compiling():
            everything = [[*halved.values(), *waves[0]], *waves[1:]]
            locations, arena_bytes = placement.place_own(
                device, stream, everything, closer, self._host.closer
            )
            locations |= placement.place_weights(device, stream, plan.dispatches, closer)
            self._inputs = Inputs(graph, plan, locations, halved, halving)
        outputs = {name: (block, graph.shape(name)) for name, block in plan.outputs.items()}
        self._outputs = {
            name: placement.mapped(locations[block], shape) for name, (block, shape) in outputs.items()
        }
        self._readable = {locations[block].buffer for block in plan.outputs.values()}

        self._recorder = recorder = Recorder(device, pipelines, dispatches, locations, closer)
        limits = measured_limits(device, stream, recorder, waves, locations)
        self._submits = submits = schedule.submits(
            [[halved.get(each, each) for each in wave] for wave in waves], limits
        )
        self._plain = recorder.record(stream, submits)
        self._in_place = recorder.record(stream, schedule.submits(waves, limits)) if halved else self._plain
        self._deliveries = Deliveries(
            device, outputs, lambda moved: recorder.writing_to(moved).record(stream, submits), closer
        )
        self.steps = _named_apart(each.step for wave in waves for each in wave if not each.is_transfer)
        details: dict[str, str | int | float | bool] = {
            "dispatches": len(plan.dispatches),
            "barriers": sum(launch.after_barrier for launches in self._submits for launch in launches),
            "submits": len(self._submits),
            "inputs": "halves" if halved else "floats",
            "outputs": "direct" if self._deliveries.are_direct else "copied",
            "arena_bytes": arena_bytes,
            "pipeline_cache": "warm" if pipelines.from_cache else "cold",
            "tuned": tune is not None,
            **tuning,
        }
        self.settings = _settings(device, precision, details)

    def _record_timed(self) -> tuple[Stopwatch, list[Submit]]:
        self._device.require_timestamps("steps cannot be timed")
        stopwatch = Stopwatch(self._device, self._submits, self._closer)
        return stopwatch, self._recorder.record(self._usable_stream(), self._submits, stopwatch)

    def _usable_stream(self) -> Stream:
        if os.getpid() != self._process:
            raise UsageError("a GPU runner does not survive a fork; compile it in the process that runs it")
        assert self._stream
        return self._stream

    def _send(self, inputs: Mapping[str, Array]) -> Stream:
        stream = self._usable_stream()
        stream.finish()  # a run that was interrupted may still be reading
        self._inputs.send(inputs)
        return stream

    def _receive(
        self, inputs: Mapping[str, Values], outputs: dict[str, Values] | None = None
    ) -> dict[str, Values]:
        if outputs is None:
            for buffer in self._readable:
                buffer.invalidate()
            outputs = {name: source.copy() for name, source in self._outputs.items()}
        for name in self._not_floats:  # a truth value, or an input that is asked for again
            outputs[name] = inputs[name].copy() if name in inputs else outputs[name].astype(bool)
        return outputs


def _named_apart(steps: Iterable[Step]) -> tuple[Step, ...]:
    """A node may take several dispatches."""
    seen: Counter[str] = Counter()
    named = []
    for step in steps:
        seen[step.name] += 1
        named.append(step if seen[step.name] == 1 else replace(step, name=f"{step.name}/{seen[step.name]}"))
    return tuple(named)


def _settings(device: Device, precision: str, details: Mapping[str, str | int | float | bool]) -> Settings:
    gpu = device.physical.gpu
    details = {
        "driver": gpu.driver,
        "software": gpu.software,
        "convolution": "matrices" if tiling.uses_matrices(gpu.limits, precision) else "portable",
        "timestamps": _timestamp_source(device),
        **details,
    }
    if overrides := os.environ.get(LIMITS_VARIABLE):
        details["limits"] = overrides
    description = f"{gpu.name} (software)" if gpu.software else gpu.name
    return Settings(gpu.device, precision, description, details=details)


def _timestamp_source(device: Device) -> str:
    if not device.limits.timestamp_bits:
        return "none"
    gpu = device.physical.gpu
    return "cpu" if gpu.software or gpu.name.startswith("V3D") else "gpu"  # V3D has no timer of its own
