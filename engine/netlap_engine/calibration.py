"""Finds the range of each tensor by running the reference, and quantises a graph to fit."""

from collections.abc import Iterable, Mapping

import numpy as np

from netlap_engine import passes, synthetic
from netlap_engine.backends.base import Request
from netlap_engine.backends.reference import ReferenceProgram
from netlap_engine.errors import ModelError
from netlap_engine.graph import Graph
from netlap_engine.passes.quantize import quantize, tensors_to_quantize
from netlap_engine.weights import Array


def calibrated(graph: Graph, samples: Iterable[Mapping[str, Array]]) -> Graph:
    """The graph in int8, with grids that span what `samples` of its inputs lead to."""
    graph = passes.simplify(graph)
    ranges = dict.fromkeys(tensors_to_quantize(graph), 0.0)
    program = ReferenceProgram(graph, Request("reference"))
    for inputs in samples:
        for name, values in program.tensors(inputs):
            if name in ranges:
                if not np.isfinite(extent := np.abs(values).max()):
                    raise ModelError(f"cannot calibrate: the tensor {name!r} holds NaN or infinity")
                ranges[name] = max(ranges[name], float(extent))
    return quantize(graph, {name: _rounded_up(extent) for name, extent in ranges.items()})


def calibrated_for_timing(graph: Graph) -> Graph:
    """On the synthetic input, whose ranges say nothing of real data."""
    inputs = {name: synthetic.make_input(graph.shape(name), index) for index, name in enumerate(graph.inputs)}
    return calibrated(graph, [inputs])


def _rounded_up(extent: float) -> float:
    """To seven bits, so that a BLAS library's last digits seldom change a grid and its cached code."""
    fraction, exponent = np.frexp(extent)
    return float(np.ldexp(np.ceil(fraction * 128) / 128, exponent))
