"""Dispatches for activations and for arithmetic between tensors."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.backends.registry import all_float
from netlap_engine.backends.vulkan.plan import copies
from netlap_engine.backends.vulkan.plan.constants import ACTIVATIONS, ARITHMETIC
from netlap_engine.backends.vulkan.plan.layout import Value, View
from netlap_engine.backends.vulkan.plan.planner import Planner, lowers
from netlap_engine.backends.vulkan.plan.storage import Convert
from netlap_engine.graph import Epilogue, Graph, Node


def _has_function(graph: Graph, node: Node) -> bool:
    match node.op:
        case ops.Activation(kind=kind):
            return kind in ACTIVATIONS and all_float(graph, node)
        case ops.Binary(kind=kind):
            return kind in ARITHMETIC and all_float(graph, node)
    return False


@lowers(ops.Activation, when=_has_function)
def activation(planner: Planner, node: Node, op: ops.Activation) -> View:
    return dispatch(planner, replace(node, epilogue=Epilogue(op)), "add")


@lowers(ops.Quantize, Convert, when=lambda graph, node: True)
def convert(planner: Planner, node: Node, op: ops.Quantize | Convert) -> View:
    """Storing the result does it."""
    return dispatch(planner, node, "add")


@lowers(ops.Binary, when=_has_function)
def binary(planner: Planner, node: Node, op: ops.Binary) -> View:
    return dispatch(planner, node, op.kind)


@lowers(ops.Affine, ops.BatchNorm)  # which arrives as an Affine
def affine(planner: Planner, node: Node, op: ops.Affine) -> View:
    shape = planner.graph.shape(node.name)
    per_position = (shape[op.axis], *[1] * (len(shape) - op.axis - 1))
    weights = (node.weights[role] for role in ("scale", "bias") if role in node.weights)
    factors = (planner.builder.constant(weight, per_position) for weight in weights)
    return dispatch(planner, node, "multiply_add", *factors)


def dispatch(planner: Planner, node: Node, operation: str, *constants: Value) -> View:
    builder, step = planner.builder, planner.step(node)
    operands = [planner.values[name] for name in node.inputs]
    stored_axes = (axis for operand in operands if operand.shape == step.shape for axis in operand.views)
    result = planner.result(node.name, next(stored_axes, planner.free_axis(node.name)))
    readings = [copies.as_operand(builder, operand, result) for operand in (*operands, *constants)]
    activations = node.epilogue.activation, node.epilogue.final
    copies.elementwise(builder, operation, readings, result, step, activations)
    return result
