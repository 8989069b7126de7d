"""From a graph to kernel launches."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from netlap_engine import ops, passes
from netlap_engine.backends.base import Step
from netlap_engine.backends.cpu.chains import Chain, fuse_chains
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.layout import Layout, external
from netlap_engine.backends.cpu.lowering import convolutions, elementwise, products, reductions
from netlap_engine.backends.cpu.lowering.plan import CpuPlan, Launch
from netlap_engine.backends.cpu.lowering.pooled import PooledConv, fuse_pooling
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.views import External, View
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.passes.grids import storage_grids, without_idle_quantizers

# Identity, Slice, Transpose and Constant are never computed: the layout makes them views.
LOWERINGS: dict[type[Op], Callable[[CpuPlan, Node, Any, View], None]] = {
    ops.Activation: elementwise.activation,
    ops.Affine: elementwise.affine,
    ops.Binary: elementwise.binary,
    ops.Concat: elementwise.concat,
    ops.Conv: convolutions.convolution,
    ops.Dense: products.linear,
    ops.LayerNorm: reductions.layer_norm,
    ops.Linear: products.linear,
    ops.MatMul: products.matmul,
    ops.Pad: elementwise.pad,
    ops.Pool: reductions.pool,
    ops.Quantize: elementwise.quantize,
    ops.Reduce: reductions.reduce,
    ops.Reshape: elementwise.reshape,
    ops.Resize: reductions.resize,
    ops.Softmax: reductions.softmax,
    ops.Upsample: elementwise.upsample,
    ops.YoloHead: reductions.yolo_head,
    Chain: elementwise.binary,
    PooledConv: convolutions.convolution,
}


@dataclass(frozen=True)
class Lowered:
    launches: tuple[Launch, ...]
    steps: tuple[Step, ...]
    step_ends: tuple[int, ...]  # for each step, the index of the launch after its last


def lower(graph: Graph, machine: Machine) -> Lowered:
    graph = passes.optimise(graph)
    grids = storage_grids(graph)
    graph = fuse_chains(fuse_pooling(without_idle_quantizers(graph, grids)), grids)
    layout = Layout(graph, machine.arithmetic.inputs, grids)
    plan = CpuPlan(machine, layout.views)
    plan.twins.update(_twins(graph, layout))
    steps: list[Step] = []
    ends = [0]

    def new_kernels() -> str:
        names = dict.fromkeys(launch.kernel.name for launch in plan.launches[ends[-1] :])
        ends.append(len(plan.launches))
        return ", ".join(names)

    for node in graph.nodes:
        if node.name in layout.computed:
            if type(node.op) not in LOWERINGS:
                raise UnsupportedError(f"{node.name}: the CPU has no kernel for {node.op.type}")
            LOWERINGS[type(node.op)](plan, node, node.op, layout.views[node.name])
        if len(plan.launches) > ends[-1]:
            steps.append(replace(Step.of(graph, node, new_kernels()), bytes=_bytes_moved(plan, node)))

    sources = {node.name: node.sources[-1:] for node in graph.nodes}
    for name in graph.outputs:
        view = layout.views[name]
        if not (isinstance(view.buffer, External) and view.buffer.is_output):
            elementwise.apply(plan, external(graph, name, is_output=True), [view])
            moved = 2 * graph.tensors[name].nbytes
            steps.append(
                Step(f"{name} (out)", "Output", sources.get(name, ()), new_kernels(), view.shape, 0, moved)
            )
    return Lowered(tuple(plan.launches), tuple(steps), tuple(ends[1:]))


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
    tensors = sum(
        view.size * view.element.size for view in map(plan.views.__getitem__, (*node.reads, node.name))
    )
    arithmetic: Arithmetic = getattr(plan.launches[-1].kernel, "arithmetic", plan.machine.arithmetic)
    sizes = {"weight": arithmetic.weights.size}
    return tensors + sum(weight.size * sizes.get(role, 4) for role, weight in node.weights.items())
