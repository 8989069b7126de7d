"""From a graph to kernel launches."""

from dataclasses import dataclass, replace
from itertools import accumulate

from netlap_engine import ops, passes
from netlap_engine.backends.base import Step
from netlap_engine.backends.cpu.branches import find_guards
from netlap_engine.backends.cpu.chains import finish_with_chains, fuse_chains
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.layout import Layout, external
from netlap_engine.backends.cpu.lowering import elementwise
from netlap_engine.backends.cpu.lowering.plan import CpuPlan, Launch
from netlap_engine.backends.cpu.lowering.registry import LOWERINGS, Lowering
from netlap_engine.backends.cpu.lowering.rows import Work, join_rows
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.rescaled import fuse_rescaling
from netlap_engine.backends.cpu.views import External, View
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph, Node
from netlap_engine.passes.attention import fuse_attention
from netlap_engine.passes.grids import storage_grids, without_idle_quantizers
from netlap_engine.passes.pooling import fuse_pooling
from netlap_engine.passes.prologues import fuse_gates


@dataclass(frozen=True)
class Lowered:
    launches: tuple[Launch, ...]
    steps: tuple[Step, ...]
    step_ends: tuple[int, ...]  # for each step, the index of the launch after its last


def obstacle(graph: Graph, node: Node) -> str | None:
    """Why the node cannot run in kernels, if it cannot."""
    return None if LOWERINGS.find(graph, node) else "runs in Python: it has no CPU kernel"


def lower(graph: Graph, machine: Machine) -> Lowered:
    graph = fuse_rescaling(passes.optimise(graph, fuse_attention))
    grids = storage_grids(graph)
    graph = fuse_pooling(without_idle_quantizers(graph, grids), grouped=True)
    graph = graph if grids else fuse_gates(graph)
    guards = find_guards(graph)
    stored = {*grids, *(guard.condition for each in guards.values() for guard in each)}
    graph = finish_with_chains(fuse_chains(graph, stored), {*stored, *filter(guards.get, guards)})
    lowerings = {node.name: _lowering(graph, node) for node in graph.nodes}
    anywhere = {name for name, lowering in lowerings.items() if lowering.writes_anywhere}
    layout = Layout(graph, machine.arithmetic.inputs, grids, anywhere)
    plan = CpuPlan(machine, layout.views)
    plan.twins.update(_twins(graph, layout))
    steps: list[Step] = []
    ends = [0]

    def close(step: Step) -> None:
        steps.append(step)
        ends.append(len(plan.launches))

    for node in graph.nodes:
        plan.guards = guards.get(node.name, ())
        if node.name in layout.computed:
            lowerings[node.name].launch(plan, node, node.op, layout.views[node.name])
        if len(plan.launches) > ends[-1]:
            close(replace(Step.of(graph, node, ""), bytes=_bytes_moved(plan, node)))

    plan.guards = ()
    sources = {node.name: node.sources[-1:] for node in graph.nodes}
    for name in graph.outputs:
        view = layout.views[name]
        if not (isinstance(view.buffer, External) and view.buffer.is_output):
            elementwise.apply(plan, external(graph, name, is_output=True), [view])
            moved = 2 * graph.tensors[name].nbytes
            close(Step(f"{name} (out)", "Output", sources.get(name, ()), "", view.shape, 0, moved))
    work = join_rows(
        [_named(step, plan.launches[ends[i] : ends[i + 1]]) for i, step in enumerate(steps)], machine
    )
    launches = tuple(launch for _, own in work for launch in own)
    return Lowered(launches, tuple(step for step, _ in work), tuple(accumulate(len(own) for _, own in work)))


def _named(step: Step, launches: list[Launch]) -> Work:
    """Only now, since lowering a node may change an earlier one's kernel."""
    return replace(step, kernel=", ".join(dict.fromkeys(each.kernel.name for each in launches))), launches


def _lowering(graph: Graph, node: Node) -> Lowering:
    if lowering := LOWERINGS.find(graph, node):
        return lowering
    raise UnsupportedError(f"{node.name}: the CPU has no kernel for {node.op.type}")


def _twins(graph: Graph, layout: Layout) -> dict[str, View]:
    """Where a convolution's result is needed both as it is and quantised, it stores both."""
    convolved = {node.name for node in graph.nodes if type(node.op) is ops.Conv}
    twins = {}
    for node in graph.nodes:
        if isinstance(node.op, ops.Quantize) and node.inputs[0] in convolved:
            view = layout.views[node.name]
            image, source = view.image, layout.views[node.inputs[0]].element
            if image.channel == 1 and image.row == image.width * image.pixel and not source.grid:
                twins[node.inputs[0]] = view
    return twins


def _bytes_moved(plan: CpuPlan, node: Node) -> int:
    """`Graph.bytes_moved`, in the element types that were chosen."""
    read = [plan.read_instead.get(node.name, plan.views[name]) for name in node.reads]
    tensors = sum(view.size * view.element.size for view in (*read, plan.views[node.name]))
    arithmetic: Arithmetic = getattr(plan.launches[-1].kernel, "arithmetic", plan.machine.arithmetic)
    sizes = {"weight": arithmetic.weights.size}
    return tensors + sum(weight.size * sizes.get(role, 4) for role, weight in node.weights.items())
