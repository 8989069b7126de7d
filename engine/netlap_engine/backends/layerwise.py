"""Runs a network one layer at a time, with callbacks in between. Nothing is fused across layers."""

import contextlib
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from netlap_engine.backends.base import Program, Timing, joined_settings
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph
from netlap_engine.passes.grids import known_grids, with_integer_products
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Values


class StopRun(Exception):
    """Raised by a layer callback to end the run, which returns the outputs that it has by then."""


@dataclass(frozen=True)
class LayerEvent:
    """The arrays are read-only, and may be kept."""

    name: str
    type: str
    flops: int
    inputs: Mapping[str, Values]
    outputs: Mapping[str, Values]  # empty before the layer has run


Callback = Callable[[LayerEvent], object]


@dataclass(frozen=True)
class _Stage:
    event: LayerEvent
    reads: tuple[str, ...]
    program: Program


class LayerwiseProgram(Program):
    def __init__(
        self, graph: Graph, build: Callable[[Graph], Program], before: Callback | None, after: Callback | None
    ) -> None:
        graph = remove_dead(graph)
        self._outputs, self._before, self._after = graph.outputs, before, after
        self._stages: list[_Stage] = []
        layers, readers = {layer.name: layer for layer in graph.layers}, graph.readers()
        grids = known_grids(graph)
        with contextlib.ExitStack() as on_failure:
            for name, group in itertools.groupby(graph.nodes, key=lambda node: node.sources[0]):
                nodes = {node.name: node for node in group}
                reads = tuple(
                    dict.fromkeys(x for node in nodes.values() for x in node.reads if x not in nodes)
                )
                shown = (*graph.outputs, *(layers[name].outputs if name in layers else ()))
                outputs = [x for x in nodes if x in shown or any(r.name not in nodes for r in readers[x])]
                part = replace(graph, inputs=reads, nodes=tuple(nodes.values()), outputs=tuple(outputs))
                program = build(with_integer_products(part, grids))
                on_failure.callback(program.close)
                kind = layers[name].type if name in layers else nodes[outputs[-1]].op.type
                flops = sum(map(graph.flops, nodes.values()))
                self._stages.append(_Stage(LayerEvent(name, kind, flops, {}, {}), reads, program))
            if not self._stages:
                raise UnsupportedError("these outputs need no layer, so there is nothing to call back for")
            self._closer = on_failure.pop_all()
        programs = [stage.program for stage in self._stages]
        parts = [program.settings for program in programs]
        self.settings = joined_settings(
            parts[0], parts, (reason for part in parts for reason in part.fallbacks)
        )
        self.steps = tuple(step for program in programs for step in program.steps)
        self.packed = tuple(program.packed for program in programs)
        self._last_reader = {name: stage for stage in self._stages for name in stage.reads}

    def run(self, inputs: Mapping[str, Values]) -> dict[str, Values]:
        values = {name: _read_only(array.copy()) for name, array in inputs.items()}
        with contextlib.suppress(StopRun):
            for stage in self._stages:
                operands = {name: values[name] for name in stage.reads}
                if self._before:
                    self._before(replace(stage.event, inputs=dict(operands)))
                results = {name: _read_only(array) for name, array in stage.program.run(operands).items()}
                values.update(results)
                if self._after:
                    self._after(replace(stage.event, inputs=operands, outputs=results))
                for name in stage.reads:
                    if self._last_reader[name] is stage and name not in self._outputs:
                        del values[name]
        return {name: values[name].copy() for name in self._outputs if name in values}

    def profile(self, inputs: Mapping[str, Values]) -> Timing:
        raise UnsupportedError(
            "a runner with layer callbacks is unfused and copies every tensor: profile another"
        )

    def close(self) -> None:
        self._closer.close()


def _read_only(array: Values) -> Values:
    array.flags.writeable = False
    return array
