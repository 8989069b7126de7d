"""The NumPy back end: slow, plain, and the oracle for the others."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import BuildOptions, Program, Settings, Step, Timing
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph, Node
from netlap_engine.ops.indexing import Outside, out_of_range
from netlap_engine.passes.grids import known_grids
from netlap_engine.passes.prune import remove_dead
from netlap_engine.topology.free_memory import require_memory
from netlap_engine.weights import Array, Quantized, Values


def evaluate(node: Node, values: Mapping[str, Values], grid: ops.Grid | None = None) -> Values:
    """One node's result, its epilogue included. `grid` is the one that its first operand lies on."""
    operands = [values[name] for name in node.inputs]
    if grid and isinstance(weight := node.weights.get("weight"), Quantized):
        result = _integer_product(node, grid.steps(operands[0]), 1 / grid.scale, weight)
    else:
        try:
            result = node.op.reference(operands, node.weights)
        except Outside as fault:
            raise out_of_range(node.sources[0] if node.sources else node.name, fault) from None
    if node.epilogue.activation is not None:
        result = node.epilogue.activation.reference([result], {})
    if node.epilogue.residual is not None:
        result = result + values[node.epilogue.residual]
    if node.epilogue.final is not None:
        result = node.epilogue.final.reference([result], {})
    return result


def _integer_product(node: Node, codes: Array, step: float, weight: Quantized) -> Array:
    """float64 holds every sum of codes exactly."""
    sums = node.op.reference([cast(Array, codes.astype(np.float64))], {"weight": weight.codes})
    per_filter = (-1, *[1] * (sums.ndim - 1 - node.op.filter_axis(sums.shape)))
    result = sums * (weight.steps.load().reshape(per_filter) * np.float64(step))
    if "bias" in node.weights:
        result += node.weights["bias"].load().reshape(per_filter)
    return result.astype(np.float32)


def _working_values(graph: Graph, node: Node) -> int:
    """A window slides over a padded copy, and a convolution holds its weights and every patch."""
    if not isinstance(node.op, ops.Conv | ops.Pool):
        return 0
    window, (channels, height, width) = node.op.window, graph.shape(node.inputs[0])[-3:]
    top, left, bottom, right = window.pads
    padded = channels * (top + height + bottom) * (left + width + right) * any(window.pads)
    if isinstance(node.op, ops.Pool):
        return padded
    patches = channels * window.taps * math.prod(graph.shape(node.name)[-2:])
    result = math.prod(graph.shape(node.name))  # which is made only once the padded copy has gone
    return patches + max(padded - result, node.weights["weight"].size)


class ReferenceProgram(Program):
    """Runs the graph as it was read, unfused, and holds one layer's weights at a time."""

    def __init__(self, graph: Graph, options: BuildOptions, fallbacks: tuple[str, ...] = ()) -> None:
        if options.precision not in ("fp32", "int8"):
            raise UnsupportedError(f"the reference computes in fp32 or int8, not {options.precision}")
        self._graph = graph = remove_dead(graph)
        self._last_reader = {name: node for node in graph.nodes for name in node.reads}
        require_memory(self._least_memory(), "the NumPy reference")
        self._grids = known_grids(graph)
        self.settings = Settings("reference", options.precision, "NumPy reference", fallbacks=fallbacks)
        self.steps = tuple(Step.of(graph, node, "numpy") for node in graph.nodes)

    def run(self, inputs: Mapping[str, Values]) -> dict[str, Values]:
        values = dict(inputs)
        for _ in self._execute(values):
            pass
        graph = self._graph
        return {name: np.array(values[name], graph.dtype(name), order="C") for name in graph.outputs}

    def profile(self, inputs: Mapping[str, Values]) -> Timing:
        start = time.perf_counter()
        steps_ms = tuple(self._execute(dict(inputs)))
        return Timing(1e3 * (time.perf_counter() - start), steps_ms)

    def tensors(self, inputs: Mapping[str, Values]) -> Iterator[tuple[str, Values]]:
        """Every tensor of one run, as it is made."""
        values = dict(inputs)
        yield from inputs.items()
        for node, _ in zip(self._graph.nodes, self._execute(values), strict=True):
            yield node.name, values[node.name]

    def close(self) -> None:
        """It holds nothing."""

    def _least_memory(self) -> int:
        """Bytes in use at the fullest moment of `_execute`, not counting NumPy's brief temporaries."""
        tensors, outputs = self._graph.tensors, set(self._graph.outputs)
        most = held = sum(tensors[name].nbytes for name in self._graph.inputs)
        kept = outputs.union(self._graph.inputs)
        for node in self._graph.nodes:
            held += tensors[node.name].nbytes
            most = max(most, held + 4 * _working_values(self._graph, node))
            done = (name for name in set(node.reads) - kept if self._last_reader[name] is node)
            held -= sum(tensors[name].nbytes for name in done)
        return max(most, held + sum(tensors[name].nbytes for name in outputs))  # `run` returns copies

    def _execute(self, values: dict[str, Values]) -> Iterator[float]:
        """Add each node's result to `values`, dropping what is finished with; yields milliseconds."""
        outputs = set(self._graph.outputs)
        for node in self._graph.nodes:
            start = time.perf_counter()
            values[node.name] = evaluate(
                node, values, self._grids.get(node.inputs[0]) if node.inputs else None
            )
            for name in set(node.reads) - outputs:
                if self._last_reader[name] is node:
                    del values[name]
            yield 1e3 * (time.perf_counter() - start)
