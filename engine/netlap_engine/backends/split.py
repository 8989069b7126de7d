"""Runs a graph of which one back end can take only a part."""

import contextlib
import time
from collections.abc import Callable, Mapping

from netlap_engine import ops
from netlap_engine.backends.base import Program, Settings, Timing, joined_settings
from netlap_engine.graph import Graph, Node, Tensor
from netlap_engine.passes.partition import Segment, partition
from netlap_engine.passes.prune import remove_dead
from netlap_engine.weights import Values

Build = Callable[[Graph], Program]

_IDLE = Graph(("idle",), (), ("idle",), {"idle": Tensor((1,))})


def build_split(graph: Graph, obstacle: Callable[[Node], str | None], device: Build, host: Build) -> Program:
    """`device`'s program, except that `host` runs each node for which `obstacle` gives a reason."""
    graph = remove_dead(graph)
    carried = {node.name for node in graph.nodes if isinstance(node.op, ops.Constant)} - set(graph.outputs)
    fallbacks = {  # a constant goes wherever its readers do
        node.name: f"{', '.join(node.sources) or node.name} ({node.op.type}) {reason}"
        for node in graph.nodes
        if node.name not in carried and (reason := obstacle(node))
    }
    if not fallbacks:
        return device(graph)
    segments = partition(graph, fallbacks)
    if not graph.inputs and all(segment.on_host for segment in segments):
        return host(graph)  # one layer of a runner with callbacks, whose other layers use the device
    with contextlib.ExitStack() as on_failure:

        def opened(build: Build, part: Graph) -> Program:
            return on_failure.enter_context(contextlib.closing(build(part)))

        parts = [(each, opened(host if each.on_host else device, each.graph)) for each in segments]
        on_device = [program for segment, program in parts if not segment.on_host]
        # The device is opened in any case, so that asking for a missing one is always an error.
        own = (on_device[0] if on_device else opened(device, _IDLE)).settings
        reasons = (*own.fallbacks, *fallbacks.values())
        settings = joined_settings(own, (program.settings for _, program in parts), reasons)
        return SplitProgram(graph, parts, settings, on_failure.pop_all())


class SplitProgram(Program):
    """Programs run one after another; tensors pass between them as host arrays."""

    def __init__(
        self,
        graph: Graph,
        parts: list[tuple[Segment, Program]],
        settings: Settings,
        closer: contextlib.ExitStack,
    ) -> None:
        self._outputs = graph.outputs
        self._parts = parts
        self._closer = closer
        self.settings = settings
        self.steps = tuple(step for _, program in parts for step in program.steps)
        self.packed = tuple(program.packed for _, program in parts)

    def run(self, inputs: Mapping[str, Values]) -> dict[str, Values]:
        values = dict(inputs)
        for segment, program in self._parts:
            values.update(program.run({name: values[name] for name in segment.graph.inputs}))
        return {name: values[name].copy() if name in inputs else values[name] for name in self._outputs}

    def profile(self, inputs: Mapping[str, Values]) -> Timing:
        """A profiled run gives no outputs, so each segment but the last also runs once, off the clock."""
        values = dict(inputs)
        timings = []
        wall_s = 0.0
        for segment, program in self._parts:
            start = time.perf_counter()
            operands = {name: values[name] for name in segment.graph.inputs}
            timings.append(program.profile(operands))
            wall_s += time.perf_counter() - start
            if len(timings) < len(self._parts):
                values.update(program.run(operands))
        return Timing(
            1e3 * wall_s,
            tuple(step for timing in timings for step in timing.steps_ms),
            sum(timing.upload_ms for timing in timings),
            sum(timing.download_ms for timing in timings),
        )

    def close(self) -> None:
        self._closer.close()
