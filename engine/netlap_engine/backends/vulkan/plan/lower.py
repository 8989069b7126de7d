"""Turns each node of a graph into dispatches."""

import functools
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import attention, copies, prepare
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import GpuPlan
from netlap_engine.backends.vulkan.plan.layout import FLOATS, HALVES, Value, View
from netlap_engine.backends.vulkan.plan.planner import LOWERINGS, Planner
from netlap_engine.backends.vulkan.plan.storage import choose_storages, values_read
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph, Node, format_shape
from netlap_engine.passes import optimise
from netlap_engine.passes.attention import fuse_attention
from netlap_engine.passes.grids import storage_grids, without_idle_quantizers
from netlap_engine.passes.pooling import fuse_pooling
from netlap_engine.passes.prune import remove_dead


def obstacle(graph: Graph, node: Node, limits: Limits, precision: str) -> str | None:
    """Why the node cannot run on the GPU, if it cannot."""
    if not (LOWERINGS.find(graph, node) or isinstance(node.op, ops.YoloHead)):  # `lower` takes a head apart
        return "runs on the CPU: it has no shader"
    builder = Builder(limits, HALVES if precision == "fp16" else FLOATS)
    for name in (*node.reads, node.name):
        shape = graph.shape(name)
        axis = len(shape) - 3 if node.op.on_images else prepare.thrifty_axis(shape)
        if builder.new_view(shape, axis).block.nbytes > limits.binding_bytes:
            return (
                f"runs on the CPU: a {format_shape(shape)} tensor is over the {limits.binding_bytes:,} bytes "
                "that this GPU can bind"
            )
    return None


def lower(graph: Graph, limits: Limits, precision: str) -> GpuPlan:
    graph = optimise(graph, functools.partial(fuse_attention, fits=functools.partial(attention.fits, limits)))
    grids = storage_grids(graph)
    graph = prepare.expand_heads(fuse_pooling(without_idle_quantizers(graph, grids), grouped=False))
    storages, builder = choose_storages(graph, precision, grids), Builder(limits, FLOATS)
    graph, planner = remove_dead(storages.graph), Planner(storages, builder)
    used = {*graph.outputs, *(name for node in graph.nodes for name in _values_of(node))}
    inputs = {}
    for name in graph.inputs:
        if name in used:
            view = planner.result(name, planner.free_axis(name))
            inputs[name] = copies.upload(builder, name, view.shape, view)
            planner.values[name] = Value.of(view, name, "Input")
    for node in (node for node in graph.nodes if node.name in used):
        planner.builder, builder.progress.sources = builder.reading(storages.read[node.name]), node.sources
        planner.values[node.name] = _lower_node(planner, node)
    builder.progress.sources = ()
    outputs = {name: copies.download(builder, planner.values[name]) for name in graph.outputs}
    return GpuPlan(tuple(builder.dispatches), inputs, outputs, tuple(planner.indices))


def _values_of(node: Node) -> tuple[str, ...]:
    """What it reads, but for indices."""
    return (*values_read(node), *node.reads[len(node.inputs) :])


def _lower_node(planner: Planner, node: Node) -> Value:
    lowering = LOWERINGS.find(planner.graph, node)
    if lowering is None:
        raise UnsupportedError(f"{node.name}: there is no shader for {node.op.type}")
    first = len(planner.builder.dispatches)
    result = lowering.function(planner, node, node.op)
    if isinstance(result, View):
        result = Value.of(result, node.name, node.op.type)
    if lowering.only_moves:
        sources = tuple(dict.fromkeys((*result.sources, *node.sources)))
        return replace(result, name=node.name, type=node.op.type, sources=sources)
    _credit_free_layers(planner, node, first)
    return replace(result, name=node.name)


def _credit_free_layers(planner: Planner, node: Node, first: int) -> None:
    """Layers that needed no dispatch are listed with the first step that reads their result."""
    free = [source for name in _values_of(node) for source in planner.values[name].take_sources()]
    dispatches = planner.builder.dispatches
    for index in range(first, len(dispatches)):
        step = dispatches[index].step
        if step.name == node.name:
            sources = tuple(dict.fromkeys((*free, *step.sources)))
            dispatches[index] = replace(dispatches[index], step=replace(step, sources=sources))
