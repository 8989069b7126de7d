"""A loaded model, not yet bound to a device or an input size."""

import numbers
import operator
import os
import time
import warnings
from collections.abc import Hashable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine import forking, formats, mapped, synthetic
from netlap_engine.backends import build_in_background, build_program
from netlap_engine.backends.base import BuildOptions, Program, Progress
from netlap_engine.backends.layerwise import Callback, LayerwiseProgram
from netlap_engine.calibration import calibrated, calibrated_for_timing, lacks_scales, with_synthetic_scales
from netlap_engine.errors import NetlapWarning, UsageError, nearest
from netlap_engine.formats.source import Calibrated, Source, build_with_constants
from netlap_engine.graph import Graph, converted
from netlap_engine.passes.quantize import dequantize, is_quantized
from netlap_engine.runner import Inputs, Runner, checked_inputs
from netlap_engine.weights import Values

FilePath = str | os.PathLike[str]
Contents = bytes | bytearray | memoryview

TIMING_ONLY = (
    "this float model was calibrated on synthetic input, so its int8 form is good for timing only; "
    "`netlap quantize` calibrates on pictures"
)


class Network:
    """Made by `load`."""

    def __init__(self, source: Source, seed: int = 0) -> None:
        self._files: Iterable[mapped.MappedFile] = ()
        self._source = source
        self._seed = seed
        self._graphs: dict[Hashable, Graph] = {}
        self._scaled: dict[int, Graph] = {}  # by the id of one of those, if it lacks scales
        self._packed: object = None

    @property
    def inputs(self) -> tuple[str, ...]:
        return self._source.inputs

    @property
    def metadata(self) -> Mapping[str, object]:
        """The format, where the weights come from and, for Darknet, the fork whose rules apply."""
        return self._source.metadata

    def graph(
        self,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
    ) -> Graph:
        """The network as read, with every tensor's shape worked out.

        `constants` fixes inputs, such as a sample rate that chooses a branch. They are then inputs no longer.
        """
        for file in self._files:
            file.require_unchanged()
        shapes = {
            name: _integers(shape, f"the shape of {name!r}")
            for name, shape in self._by_input(input_shapes, "input_shapes", "shape").items()
        }
        fixed = {
            name: _numbers(name, x) for name, x in self._by_input(constants, "constants", "array").items()
        }
        contents = ((name, x.dtype.str, x.shape, x.tobytes()) for name, x in fixed.items())
        key = frozenset((*shapes.items(), *contents))
        if key not in self._graphs:
            self._graphs[key] = synthetic.fill(build_with_constants(self._source, shapes, fixed), self._seed)
        return _with_outputs(self._graphs[key], outputs)

    def compile(
        self,
        device: str = "cpu",
        *,
        threads: int | None = None,
        precision: str | None = None,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
        cpus: Iterable[int] | None = None,
        tune: bool | Progress = False,
        background: bool = False,
        before_layer: Callback | None = None,
        after_layer: Callback | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
    ) -> Runner:
        """Make the network ready to run. `cpus` pins one thread to each; nothing is pinned without it.

        `precision` is the model's own unless given: int8 for a quantised one, otherwise fp32.
        On a GPU, `tune` times variants of each kernel, and `background` serves from the CPU meanwhile.
        The network keeps the packed weights of its latest CPU compilation for the next, until `release`.
        """
        if threads is not None and _integers([threads], "threads")[0] < 1:
            raise UsageError(f"threads must be 1 or more, not {threads}")
        with forking.postponed():
            whole = self.graph(input_shapes=input_shapes, constants=constants)
            pinned = None if cpus is None else _integers(cpus, "cpus")
            precision = _precision_for(whole, precision)
            options = BuildOptions(device, precision, threads, pinned, _progress_of(tune))
            for_timing = precision == "int8" and (lacks_scales(whole) or not is_quantized(whole))
            began = time.perf_counter()
            graph = self._in_precision(whole, outputs, precision)
            calibration_ms = round(1e3 * (time.perf_counter() - began), 1)

            def build(options: BuildOptions) -> Program:
                if before_layer is None and after_layer is None:
                    return build_program(graph, options)
                return LayerwiseProgram(
                    graph, lambda part: build_program(part, options), before_layer, after_layer
                )

            program = build_in_background(options, build) if background else build(options)
            if for_timing:
                details = {
                    **program.settings.details,
                    "calibration": "synthetic",
                    "calibration_ms": calibration_ms,
                }
                program.settings = replace(program.settings, details=details)
            if program.settings.device == "cpu":
                self._packed = program.packed
            return Runner(graph, program)

    def preload(self, device: str = "cpu", **options: Any) -> Future[None]:
        """In the background, read and pack the weights that `compile` would need with these arguments."""
        return forking.in_background(lambda: self.compile(device, **options).close(), "netlap-preload")

    def release(self) -> None:
        """Let go of the packed weights. Open runners keep theirs, and the network can still be compiled."""
        self._packed = None

    def save(
        self,
        path: FilePath,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
        precision: str | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        """Write the network in the format that the suffix names, in "fp32", "fp16" or "int8".

        `precision` is the model's own unless given, and means what it does to `compile`.
        An existing file is never replaced, and a failure leaves no file behind.
        """
        whole = self.graph(input_shapes=input_shapes, constants=constants)
        precision = _precision_for(whole, precision)
        formats.check_destination(Path(path), precision)
        formats.save_model(self._in_precision(whole, outputs, precision), Path(path), precision)

    def quantize(
        self,
        samples: Iterable[Inputs],
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        percentile: float = 100,
        constants: Mapping[str, ArrayLike] | None = None,
    ) -> "Network":
        """The network in int8 at one size. Each sample is what `Runner.run` takes, and is read once.

        A tensor's range covers that percentile of its magnitudes on the samples; 100 is min-max.
        """
        if not isinstance(percentile, numbers.Real) or not 50 <= percentile <= 100:
            raise UsageError(f"the percentile must be from 50 to 100, such as 99.99, not {percentile!r}")
        if isinstance(samples, str | bytes | Mapping) or not isinstance(samples, Iterable):
            raise UsageError("samples must be a list or another iterable of inputs")
        graph = self.graph(input_shapes=input_shapes, constants=constants)
        checked = (checked_inputs(sample, graph.input_tensors) for sample in samples)
        return Network(Calibrated(calibrated(graph, checked, percentile)), self._seed)

    def graph_in(self, precision: str, outputs: Sequence[str] | None, **fixed: Any) -> Graph:
        """As `compile` would give it to a back end. `fixed` are `graph`'s other arguments."""
        return self._in_precision(self.graph(**fixed), outputs, precision)

    def _by_input(self, given: Mapping[str, Any] | None, argument: str, value: str) -> Mapping[str, Any]:
        if not isinstance(given, Mapping | None):
            example = next(iter(self.inputs), "name")
            raise UsageError(f"{argument} must be like {{{example!r}: {value}}}, not {given!r}")
        for name in given or ():
            if name not in self.inputs:
                raise UsageError(f"the network has no input {name!r}{nearest(name, self.inputs)}")
        return given or {}

    def _in_precision(self, whole: Graph, outputs: Sequence[str] | None, precision: str) -> Graph:
        graph = _with_outputs(whole, outputs)
        if precision != "int8":
            return dequantize(graph)
        if not is_quantized(graph):
            warnings.warn(TIMING_ONLY, NetlapWarning, stacklevel=3)
            return calibrated_for_timing(graph)
        if not lacks_scales(graph):
            return graph
        if id(whole) not in self._scaled:  # of the whole, so that the scales do not depend on the outputs
            self._scaled[id(whole)] = with_synthetic_scales(whole)
        return replace(self._scaled[id(whole)], outputs=graph.outputs)


def load(
    model: FilePath | Contents,
    weights: FilePath | Contents | None = None,
    *,
    fork: str | None = None,
    seed: int = 0,
) -> Network:
    """Read a model. Without a weights file, its weights are synthetic and follow from `seed`.

    An ncnn or ONNX model's files can also be given as their contents.
    """
    if _integers([seed], "seed")[0] < 0:
        raise UsageError(f"seed must be 0 or more, not {seed}")
    with mapped.collecting() as files:
        source = formats.open_model(_file(model), None if weights is None else _file(weights), fork)
    network = Network(source, seed)
    network._files = files
    return network


def _with_outputs(graph: Graph, outputs: Sequence[str] | None) -> Graph:
    if outputs is None:
        return graph
    if isinstance(outputs, str) or not (outputs := tuple(outputs)):
        raise UsageError("outputs must be a list of one or more tensor names")
    for name in outputs:
        if name not in graph.tensors:
            named = (output for layer in graph.layers for output in layer.outputs)
            raise UsageError(f"the network has no tensor {name!r}{nearest(name, named)}")
    return replace(graph, outputs=tuple(dict.fromkeys(outputs)))


def _precision_for(graph: Graph, asked: str | None) -> str:
    if asked is not None:
        return asked
    return "int8" if is_quantized(graph) else "fp32"


def _file(given: FilePath | Contents) -> Path | bytes:
    return bytes(given) if isinstance(given, Contents) else Path(given)


def _progress_of(tune: bool | Progress) -> Progress | None:
    if callable(tune):
        return tune
    if tune not in (True, False):
        raise UsageError(f"tune must be True, False or a function of (done, total), not {tune!r}")
    return (lambda done, total: None) if tune else None


def _numbers(name: str, values: ArrayLike) -> Values:
    """A copy, which the caller cannot change later."""
    converted(values, "float32", f"the constant {name!r}")  # raises unless they are numbers
    return np.array(values)


def _integers(values: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise UsageError(f"{what}: expected whole numbers, got {values!r}") from None
