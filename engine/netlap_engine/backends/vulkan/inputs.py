"""Takes a run's inputs to the GPU's mapped memory."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from netlap_engine.backends.base import Halving
from netlap_engine.backends.vulkan import placement
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Dispatch, GpuPlan, Indices
from netlap_engine.backends.vulkan.plan.layout import Block, Region
from netlap_engine.graph import Graph
from netlap_engine.ops.indexing import Outside, out_of_range, within
from netlap_engine.rounding import round_up
from netlap_engine.weights import Values

_LEAST_HALVED = 128 << 10  # bytes; fewer cross in microseconds


def uploads_of_halves(graph: Graph, plan: GpuPlan) -> dict[Dispatch, Dispatch]:
    """For the dispatch that converts each large input, one that reads it as halves."""
    found = {}
    for dispatch in (each for each in plan.dispatches if each.step.type == "Upload" and each.is_transfer):
        result, source = dispatch.bindings
        if source.block.nbytes >= _LEAST_HALVED and graph.dtype(dispatch.step.name) == "float32":
            halves = Binding(Block(Region.INPUT, round_up(source.block.nbytes // 2, 4)))
            kernel = replace(dispatch.kernel, constants=(("AS_HALVES", True), *dispatch.kernel.constants))
            found[dispatch] = replace(dispatch, kernel=kernel, bindings=(result, halves))
    return found


class Inputs:
    def __init__(
        self,
        graph: Graph,
        plan: GpuPlan,
        locations: placement.Locations,
        halved: Mapping[Dispatch, Dispatch],
        halving: Halving | None,
    ) -> None:
        self.floats = {
            name: placement.mapped(locations[block], graph.shape(name)) for name, block in plan.inputs.items()
        }
        # On one thread: four made these copies slower.
        self._fillers: dict[str, Callable[[Values], None]] = {
            name: functools.partial(np.copyto, x) for name, x in self.floats.items()
        }
        for dispatch in halved.values():
            assert halving
            name = dispatch.step.name
            self._fillers[name] = halving(
                placement.mapped(locations[dispatch.bindings[1].block], graph.shape(name), "float16")
            )
        self._indices: list[tuple[Indices, Values]] = [
            (each, placement.mapped(locations[each.block], graph.shape(each.name), "uint32"))
            for each in plan.indices
        ]
        self.are_all_floats = not self._indices and all(
            name in self.floats and graph.dtype(name) == "float32" for name in graph.inputs
        )

    def send(self, inputs: Mapping[str, Values]) -> None:
        for name, fill in self._fillers.items():
            fill(inputs[name])
        for each, target in self._indices:
            indices = each.known.load().reshape(target.shape) if each.known else inputs[each.name]
            try:
                target[...] = within(indices, each.size) % each.size
            except Outside as fault:
                raise out_of_range(each.layer, fault) from None
