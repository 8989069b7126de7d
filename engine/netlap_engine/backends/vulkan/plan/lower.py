"""Turns each node of a graph into dispatches."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import copies, prepare, reductions
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.constants import ACTIVATIONS
from netlap_engine.backends.vulkan.plan.dispatch import GpuPlan
from netlap_engine.backends.vulkan.plan.layout import HOLE, Term, Value, View, merge_terms
from netlap_engine.backends.vulkan.plan.products import Products, multiply_matrices
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph, Node, format_shape
from netlap_engine.passes import optimise
from netlap_engine.rounding import round_up
from netlap_engine.weights import Shape, Stored

_MOVES = (ops.Identity, ops.Reshape, ops.Transpose, ops.Slice, ops.Upsample)
HAVE_SHADERS = (
    *_MOVES,
    *(ops.Pad, ops.Concat, ops.Resize, ops.Constant, ops.Binary, ops.Affine, ops.BatchNorm, ops.YoloHead),
    *(ops.Conv, ops.Dense, ops.Linear, ops.MatMul, ops.Pool, ops.Reduce, ops.Softmax, ops.LayerNorm),
)


def obstacle(graph: Graph, node: Node, limits: Limits, precision: str) -> str | None:
    """Why the node cannot run on the GPU, if it cannot."""
    op = node.op
    if not (isinstance(op, HAVE_SHADERS) or (isinstance(op, ops.Activation) and op.kind in ACTIVATIONS)):
        return "runs on the CPU: it has no shader"
    builder = Builder(limits, precision)
    for name in (*node.reads, node.name):
        shape = graph.shape(name)
        axis = len(shape) - 3 if isinstance(op, ops.Conv | ops.Pool | ops.Resize) else _thrifty_axis(shape)
        if builder.new_view(shape, axis).block.nbytes > limits.binding_bytes:
            return (
                f"runs on the CPU: a {format_shape(shape)} tensor is over the {limits.binding_bytes:,} bytes "
                "that this GPU can bind"
            )
    return None


def lower(graph: Graph, limits: Limits, precision: str) -> GpuPlan:
    return _Lowering(prepare.expand_heads(optimise(graph)), Builder(limits, precision)).plan()


class _Lowering:
    def __init__(self, graph: Graph, builder: Builder) -> None:
        self._graph = graph
        self._builder = builder
        self._wanted_axes = prepare.wanted_axes(graph)
        self._homes = prepare.homes_in_joins(graph, builder)
        self._poolings = prepare.poolings_taken_along(graph)
        self._values: dict[str, Value] = {}

    def plan(self) -> GpuPlan:
        graph, builder = self._graph, self._builder
        readers = graph.readers()
        inputs = {}
        for name in graph.inputs:
            if name in readers or name in graph.outputs:
                view = self._result(name, self._free_axis(name))
                inputs[name] = copies.upload(builder, name, view.shape, view)
                self._values[name] = Value(name, "Input", view.shape, views={view.axis: view})
        for node in graph.nodes:
            builder.current_sources = node.sources
            self._values[node.name] = self._lower(node)
        builder.current_sources = ()
        outputs = {name: copies.download(builder, self._values[name]) for name in graph.outputs}
        return GpuPlan(tuple(builder.dispatches), inputs, outputs)

    def _lower(self, node: Node) -> Value:
        operands = [self._values[name] for name in node.inputs]
        if (moved := self._move(node, operands)) is not None:
            sources = tuple(dict.fromkeys((*moved.sources, *node.sources)))
            return replace(moved, name=node.name, type=node.op.type, sources=sources)
        first = len(self._builder.dispatches)
        result = self._compute(node, operands, self._step(node))
        self._credit_free_layers(node, first)
        if isinstance(result, View):
            return Value(node.name, node.op.type, result.shape, views={result.axis: result})
        return replace(result, name=node.name)

    def _move(self, node: Node, operands: list[Value]) -> Value | None:
        """The node's value, if it needs no arithmetic."""
        op = node.op
        if isinstance(op, ops.Constant):
            return self._builder.constant(node.weights["value"], op.shape)
        if isinstance(op, _MOVES) or (isinstance(op, ops.Resize) and op.mode != "linear"):
            reference: Any = op.reference  # it moves addresses as well as it does values
            return operands[0].moved(lambda addresses: reference([addresses], {}))
        if isinstance(op, ops.Pad):
            return self._pad(op, operands[0])
        if prepare.joins_channels(self._graph, node, self._builder.vector):
            return self._join_in_place(node)
        if isinstance(op, ops.Concat):
            return _join(op.axis, operands, self._graph.shape(node.name))
        return None

    def _pad(self, op: ops.Pad, operand: Value) -> Value:
        padded = operand.moved(lambda addresses: np.pad(addresses, op.pads, constant_values=HOLE))
        if op.value == 0 or padded.shape == operand.shape:
            return padded
        value = Stored(np.full(1, op.value, np.float32), ("pad", op.value))
        (filler,) = self._builder.constant(value, (1,)).terms
        border = np.pad(np.full(operand.shape, HOLE, np.int32), op.pads, constant_values=0)
        return replace(padded, terms=(*padded.terms, Term(filler.source, border)))

    def _join_in_place(self, node: Node) -> Value:
        whole = self._homes[node.name]
        sources: list[str] = []
        for name, place in prepare.parts_of(self._graph, node, whole):
            part = self._values[name]
            if part.views.get(place.axis) != place:
                copies.copy(self._builder, part, place)
            sources += part.take_sources()
        return Value(node.name, node.op.type, whole.shape, views={whole.axis: whole}, sources=tuple(sources))

    def _compute(self, node: Node, operands: list[Value], step: Step) -> View | Value:
        builder, op, shape = self._builder, node.op, step.shape
        last = len(shape) - 1
        match op:
            case ops.Activation() | ops.Binary() | ops.Affine():
                return self._elementwise(node, operands, step)
            case ops.Conv() if pooling := self._poolings.get(node.name):
                pooled = self._result(pooling.name, last - 2)
                products = Products(builder, node, pooled, None, _followed_by(step, self._step(pooling)))
                return products.convolve_and_pool(op, operands[0])
            case ops.Pool() if node.inputs[0] in self._poolings:
                return operands[0]
            case ops.Conv():
                return self._products(node, last - 2, step).convolve(op, operands[0])
            case ops.Dense():
                axis = last - shape[::-1].index(op.outputs) if op.outputs > 1 else self._free_axis(node.name)
                return self._products(node, axis, step).dense(operands[0])
            case ops.Linear():
                return self._products(node, last, step).linear(operands[0])
            case ops.MatMul():
                return multiply_matrices(
                    builder, operands[0], operands[1], self._result(node.name, last), step
                )
            case ops.Pool():
                return reductions.pool(builder, op, operands[0], self._result(node.name, last - 2), step)
            case ops.Resize():
                return reductions.resize(builder, op, operands[0], self._result(node.name, last - 2), step)
            case ops.Softmax():
                return reductions.softmax(builder, operands[0], self._result(node.name, op.axis), step)
            case ops.LayerNorm():
                result = self._result(node.name, last)
                return reductions.layer_norm(builder, op, node.weights, operands[0], result, step)
            case ops.Reduce():
                return reductions.reduce(builder, op, operands[0], step)
        raise UnsupportedError(f"{node.name}: there is no shader for {op.type}")

    def _elementwise(self, node: Node, operands: list[Value], step: Step) -> View:
        builder, op = self._builder, node.op
        stored_axes = (axis for operand in operands if operand.shape == step.shape for axis in operand.views)
        result = self._result(node.name, next(stored_axes, self._free_axis(node.name)))
        activations = node.epilogue.activation, node.epilogue.final
        if isinstance(op, ops.Affine):
            per_position = (step.shape[op.axis], *[1] * (len(step.shape) - op.axis - 1))
            roles = (role for role in ("scale", "bias") if role in node.weights)
            operands = [*operands, *(builder.constant(node.weights[role], per_position) for role in roles)]
            operation = "multiply_add"
        elif isinstance(op, ops.Binary):
            operation = op.kind
        else:
            operation, activations = "add", (op, None)
        readings = [copies.as_operand(builder, operand, result) for operand in operands]
        copies.elementwise(builder, operation, readings, result, step, activations)
        return result

    def _products(self, node: Node, axis: int, step: Step) -> Products:
        name = node.epilogue.residual
        residual = None if name is None else copies.stored(self._builder, self._values[name], axis)
        return Products(self._builder, node, self._result(node.name, axis), residual, step)

    def _result(self, name: str, axis: int) -> View:
        home = self._homes.get(name)
        return home if home and home.axis == axis else self._builder.new_view(self._graph.shape(name), axis)

    def _free_axis(self, name: str) -> int:
        """The lane axis for a tensor whose maker does not mind."""
        if name in self._homes:
            return self._homes[name].axis
        return self._wanted_axes.get(name, _thrifty_axis(self._graph.shape(name)))

    def _step(self, node: Node) -> Step:
        step = Step.of(self._graph, node, "")
        return replace(step, bytes=step.bytes * self._builder.value_bytes // 4)

    def _credit_free_layers(self, node: Node, first: int) -> None:
        """Layers that needed no dispatch are listed with the first step that reads their result."""
        free = [source for name in node.reads for source in self._values[name].take_sources()]
        dispatches = self._builder.dispatches
        for index in range(first, len(dispatches)):
            step = dispatches[index].step
            if step.name == node.name:
                sources = tuple(dict.fromkeys((*free, *step.sources)))
                dispatches[index] = replace(dispatches[index], step=replace(step, sources=sources))


def _followed_by(first: Step, second: Step) -> Step:
    """Both as one, so that the tensor between them is neither written nor read."""
    between = second.bytes * math.prod(first.shape) // (math.prod(first.shape) + math.prod(second.shape))
    flops, moved = first.flops + second.flops, first.bytes + second.bytes - 2 * between
    return replace(
        first, sources=first.sources + second.sources, shape=second.shape, flops=flops, bytes=moved
    )


def _join(axis: int, parts: list[Value], shape: Shape) -> Value:
    """Each part padded with holes to the whole's shape."""
    terms: list[Term] = []
    sources: list[str] = []
    start = 0
    for part in parts:
        pads = [(0, 0)] * len(shape)
        pads[axis] = (start, shape[axis] - start - part.shape[axis])
        start += part.shape[axis]
        terms += (
            Term(term.source, np.pad(term.addresses, pads, constant_values=HOLE)) for term in part.read()
        )
        sources += part.take_sources()
    return Value("", "", shape, merge_terms(terms), sources=tuple(sources))


def _thrifty_axis(shape: Shape) -> int:
    """The first of an image's channels, the last axis and the others that wastes little on padding."""
    axes = [axis for axis in (prepare.channel_axis(shape), *reversed(range(len(shape)))) if axis is not None]
    return min(axes, key=lambda axis: max(round_up(shape[axis], 8) / shape[axis], 1.5), default=0)
