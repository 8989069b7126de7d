"""Finds the range of each tensor by running the reference, and quantises a graph to fit."""

import hashlib
import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from netlap_engine import cache, ops, passes, synthetic
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.reference import ReferenceProgram
from netlap_engine.errors import ModelError, UnsupportedError, UsageError
from netlap_engine.formats.custom import Custom
from netlap_engine.graph import Graph
from netlap_engine.ops.quantize import UnsetGrid
from netlap_engine.passes.quantize import dequantize, fit_grids, quantize, tensors_to_quantize
from netlap_engine.weights import Array, Values

_CACHE_SECTION = "calibration"

Samples = Iterable[Mapping[str, Values]]


class Magnitudes:
    """Counts values by the leading bits of their float32 magnitude, in bins at most 1/64 wide.

    So memory does not grow with the samples, and a BLAS library's last digits seldom change a grid and its
    cached code.
    """

    _DROPPED_BITS = 17
    _FINITE_BINS = 0x7F800000 >> _DROPPED_BITS

    def __init__(self, name: str, percentile: float) -> None:
        self._name = name
        self._percentile = percentile
        self._counts = np.zeros(self._FINITE_BINS + 1, np.int64)  # bin i is (edge i - 1, edge i]

    def add(self, values: Array) -> None:
        magnitudes = np.abs(values, dtype=np.float32).ravel()
        if not np.isfinite(largest := magnitudes.max(keepdims=True)):
            raise ModelError(f"cannot calibrate: the tensor {self._name!r} holds NaN or infinity")
        bits = (largest if self._percentile == 100 else magnitudes).view(np.int32)
        self._counts += np.bincount(-(-bits >> self._DROPPED_BITS), minlength=len(self._counts))

    def extent(self) -> float:
        """The upper edge of the bin that holds the percentile. Zeros fit any grid, so they do not count."""
        below = np.cumsum(self._counts) - self._counts[0]
        edge = np.searchsorted(below, math.ceil(below[-1] * (self._percentile / 100)))
        return float(np.int32(edge << self._DROPPED_BITS).view(np.float32))


def calibrated(graph: Graph, samples: Samples, percentile: float = 100) -> Graph:
    """The graph in int8, with grids that span that share of what `samples` of its inputs lead to."""
    return _quantized(graph, lambda simple, names: _ranges(simple, names, samples, percentile))


def _quantized(graph: Graph, find_ranges: Callable[[Graph, Collection[str]], dict[str, float]]) -> Graph:
    graph = passes.simplify(dequantize(graph))
    chosen = {name for name in tensors_to_quantize(graph) if graph.dtype(name) == "float32"}
    if not chosen:
        raise UnsupportedError("the network has no convolution or dense layer, so nothing of it can be int8")
    graph = quantize(graph, find_ranges(graph, chosen))
    kept = (*graph.inputs, *(node.name for node in graph.nodes))
    return replace(graph, tensors={name: graph.tensors[name] for name in kept})


def calibrated_for_timing(graph: Graph) -> Graph:
    """On the synthetic input, whose ranges say nothing of real data."""
    return _quantized(graph, partial(_synthetic_ranges, graph))


def lacks_scales(graph: Graph) -> bool:
    """Whether it comes from an int8 model without a weights file, which is where the scales are."""
    return any(isinstance(getattr(node.op, "grid", None), UnsetGrid) for node in graph.nodes)


def with_synthetic_scales(graph: Graph) -> Graph:
    """Such a graph with scales that suit its synthetic weights and the synthetic input."""
    rounded = [node.inputs[0] for node in graph.nodes if isinstance(node.op, ops.Quantize)]
    return fit_grids(graph, _synthetic_ranges(graph, dequantize(graph), rounded))


def _synthetic_ranges(as_read: Graph, graph: Graph, names: Collection[str]) -> dict[str, float]:
    """Kept on disk, since the reference takes seconds. `graph` follows from `as_read`."""
    inputs = synthetic.make_inputs(graph.input_tensors)
    if any(isinstance(node.op, Custom) for node in graph.nodes):
        return _ranges(graph, names, [inputs], 100)  # no key covers the code of a user's operator
    key = repr((cache.source_digest(), _digest(as_read, inputs), sorted(names)))
    if (stored := cache.read(_CACHE_SECTION, key)) is not None:
        return dict(json.loads(stored))
    ranges = _ranges(graph, names, [inputs], 100)
    cache.write(_CACHE_SECTION, key, json.dumps(ranges).encode())
    return ranges


def _digest(graph: Graph, inputs: Mapping[str, Values]) -> str:
    """Of all that its tensors' values follow from. A synthetic weight is known by its recipe."""
    digest = hashlib.sha256()
    for name, values in inputs.items():
        digest.update(ascii((name, values.shape)).encode() + values.tobytes())
    for node in graph.nodes:
        digest.update(ascii((node.name, node.op, node.inputs, node.epilogue)).encode())
        for role, weight in node.weights.items():
            recipe = weight.key if isinstance(weight, synthetic.Uniform) else None
            digest.update(ascii((role, weight.shape, recipe)).encode())
            for _, slab in () if recipe or not weight.size else weight.slabs():
                digest.update(slab.tobytes())
    return digest.hexdigest()


def _ranges(graph: Graph, names: Collection[str], samples: Samples, percentile: float) -> dict[str, float]:
    seen = {name: Magnitudes(name, percentile) for name in names}
    program = ReferenceProgram(replace(graph, outputs=_last_needed(graph, names)), BuildOptions("reference"))
    count = 0
    for inputs in samples:
        count += 1
        with np.errstate(over="ignore", invalid="ignore"):
            for name, values in program.tensors(inputs):
                if name in seen:
                    seen[name].add(values)
    if not count:
        raise UsageError("cannot calibrate without a sample")
    return {name: magnitudes.extent() for name, magnitudes in seen.items()}


def _last_needed(graph: Graph, names: Collection[str]) -> tuple[str, ...]:
    """The fewest of `names` whose making makes them all. A run holds its outputs to its end."""
    needed: set[str] = set()
    last = []
    for node in reversed(graph.nodes):
        if node.name in names and node.name not in needed:
            last.append(node.name)
        if node.name in names or node.name in needed:
            needed.update(node.reads)
    return tuple(last)
