"""LiteRT, with XNNPACK or on an accelerator. docs/peers.md gives the reason for each setting."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from netlap.measure.engines import events, options, peer, x86
from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.litert import accelerators
from netlap.measure.engines.litert.compiled import CompiledModel
from netlap.measure.protocol.orders import Request, Workload, make_inputs
from netlap.shapes import Array
from netlap_engine import Settings, Step, Timing, UnsupportedError
from netlap_engine.internal import affinity

_CPU_OPTIONS = ("xnnpack", "default_delegate_latest_features", "disable_delegate_clustering")


class LiteRtEngine(peer.Peer):
    title = "LiteRT"
    distributions = ("ai-edge-litert",)
    modules: ClassVar = {"ai_edge_litert": "ai-edge-litert", "tflite": "tflite"}
    converts = False
    reads = int8_formats = ("tflite",)
    takes_converted = False
    judge_name = "LiteRT's reference kernels"

    def __init__(self) -> None:
        import ai_edge_litert
        from ai_edge_litert import interpreter

        self._title, self._library = f"{self.title} {ai_edge_litert.__version__}", interpreter
        self._compiled: CompiledModel | None = None
        self._earlier_threads = affinity.thread_masks()

    def accelerators(self) -> tuple[Accelerator, ...]:
        return accelerators.offered()

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        self._workload, self._request = workload, request
        self._accelerator = self.accelerator_for(workload, request)
        if request.precision == "int8" and not workload.quantized:
            raise UnsupportedError("LiteRT runs a file as it is; ai-edge-quantizer makes an int8 one")
        if self._accelerator is None:
            self.require_precision(
                workload, request.precision, ["fp32", "int8"], "its binding has no switch for that"
            )
            with self.refusals():
                self._interpreter = self._open(workload, **self._cpu_options(request))

    def compile(self, workload: Workload, request: Request) -> Settings:
        if self._accelerator is not None:
            self._compiled, details = accelerators.compiled_for(self._accelerator, workload, request)
            return self._compiled.placement().settings(self._title, self._accelerator, request, details)
        with self.refusals():
            self._allocate(workload)
        threads, cpus = peer.thread_count(request), peer.own_cpus(request)
        return Settings("cpu", request.precision, self._title, threads, cpus, details=x86.unlimited_isa())

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        if self._compiled is not None:
            return self._compiled.run(inputs)
        interpreter = self._interpreter
        for name, index in self._inputs:
            interpreter.set_tensor(index, inputs[name])
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._outputs}

    def after_first_run(self) -> None:
        """XNNPACK has one pool, and the operators that it lacks start another. They never run at once."""
        if cpus := peer.own_cpus(self._request):
            started = [thread for thread in affinity.thread_masks() if thread not in self._earlier_threads]
            for thread, cpu in zip(started, itertools.cycle(cpus[1:] or cpus)):
                affinity.pin([cpu], thread)
            affinity.pin(cpus[:1])

    def profiles(self, inputs: Mapping[str, Array], count: int) -> tuple[Sequence[Step], list[Timing]]:
        if self._accelerator is None and self._request.options:
            raise UnsupportedError("LiteRT's profiler does not take its interpreter's options")
        self._earlier_threads = affinity.thread_masks()
        compiled, _ = accelerators.compiled_for(
            self._accelerator, self._workload, self._request, profiled=True
        )
        compiled.run(inputs)
        self.after_first_run()
        return events.as_profile([compiled.profile(inputs) for _ in range(count)])

    def judge(self, workload: Workload) -> Mapping[str, Array]:
        with self.refusals():
            reference = self._library.OpResolverType.BUILTIN_REF
            self._interpreter = self._open(workload, experimental_op_resolver_type=reference)
            self._allocate(workload)
            return self.run(make_inputs(workload))

    def _cpu_options(self, request: Request) -> dict[str, Any]:
        given = {key: bool(options.value_of(text)) for key, text in request.options.items()}
        for key in given.keys() - set(_CPU_OPTIONS):
            raise options.unknown(self.title, key, _CPU_OPTIONS)
        resolvers = self._library.OpResolverType
        resolver = (
            resolvers.AUTO if given.pop("xnnpack", True) else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        experimental = {"op_resolver_type": resolver, **given}
        return {
            "num_threads": peer.thread_count(request),
            **{f"experimental_{k}": v for k, v in experimental.items()},
        }

    def _open(self, workload: Workload, **settings: Any) -> Any:
        return self._library.Interpreter(str(workload.path), **settings)

    def _allocate(self, workload: Workload) -> None:
        """Ports go by position, since a file's tensors need not have names of their own."""
        interpreter, declared = self._interpreter, workload.declared
        inputs = {each["index"]: tuple(each["shape"]) for each in interpreter.get_input_details()}
        outputs = dict.fromkeys(each["index"] for each in interpreter.get_output_details())
        self._inputs = list(zip(workload.input_shapes, inputs, strict=True))
        self._outputs = list(zip((port.name for port in declared.outputs), outputs, strict=True))
        for name, index in self._inputs:
            if inputs[index] != workload.input_shapes[name]:
                interpreter.resize_tensor_input(index, workload.input_shapes[name])
        interpreter.allocate_tensors()
