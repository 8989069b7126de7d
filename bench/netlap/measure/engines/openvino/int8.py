"""Quantises a model for OpenVINO, in the form that its CPU plugin runs best.

Rounding goes where a kernel can fuse it: after a layer's activation, and above the operators that only move
values. A tensor that is never negative is unsigned and any other is symmetric, so none has a zero point.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from openvino import Core, Model, Type
from openvino import opset13 as opset
from openvino._offline_transformations import apply_moc_transformations

from netlap.shapes import Array

Port = Any  # an output of a node

_CONVOLUTIONS = ("Convolution", "GroupConvolution")
_MEANS = ("AvgPool", "ReduceMean")
_MOVEMENTS = (
    *("Concat", "Interpolate", "MaxPool", "Reshape", "ShuffleChannels", "Slice", "Split", "Squeeze"),
    *("StridedSlice", "Transpose", "Unsqueeze", "VariadicSplit"),
)


def quantize(core: Core, model: Model, inputs: Sequence[Array], seven_bits: bool) -> None:
    """In place, with the ranges that `inputs` lead to."""
    apply_moc_transformations(model, cf=True)  # as its converter does: folds, and finds swish and the like
    nodes = model.get_ordered_ops()
    groups = _merged([set(_makers(port)) for node in nodes for port in _wanted_in_int8(node)])
    if not groups:
        return
    ports = [port for group in groups for port in group]
    probe = Model([opset.result(port) for port in ports], model.get_parameters())
    compiled = core.compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    values = dict(zip(ports, compiled(list(inputs)).to_tuple(), strict=True))
    for group in groups:
        least, most = min(values[port].min() for port in group), max(values[port].max() for port in group)
        for port in group:
            _round_tensor(port, max(-least, most, 1e-12), signed=least < 0)
    for node in filter(_has_weights, nodes):
        _round_weights(node, 63 if seven_bits else 127)
    model.validate_nodes_and_infer_types()


def _is_constant(port: Port) -> bool:
    return bool(port.get_node().get_type_name() == "Constant")


def _has_weights(node: Any) -> bool:
    if node.get_type_name() == "MatMul":
        return _is_constant(node.input_value(1)) and len(node.get_input_shape(1)) == 2
    return node.get_type_name() in _CONVOLUTIONS and _is_constant(node.input_value(1))


def _wanted_in_int8(node: Any) -> list[Port]:
    """What products multiply, and the images that are averaged, added or gated on the way between them."""
    if _has_weights(node) or (node.get_type_name() in _MEANS and len(node.get_input_shape(0)) == 4):
        return [node.input_value(0)]
    if node.get_type_name() in ("Add", "Multiply") and not any(map(_is_constant, node.input_values())):
        readers = {reader.get_node().get_type_name() for reader in node.output(0).get_target_inputs()}
        are_scores = "Softmax" in readers  # of attention, whose mask would take the whole range
        return list(node.input_values()) if len(node.get_output_shape(0)) == 4 and not are_scores else []
    return []


def _makers(port: Port) -> Iterator[Port]:
    """The tensors whose values are moved into this one."""
    waiting, seen = [port], set()
    while waiting:
        if (port := waiting.pop()) not in seen:
            seen.add(port)
            node = port.get_node()
            if node.get_type_name() in _MOVEMENTS:
                waiting += node.input_values() if node.get_type_name() == "Concat" else [node.input_value(0)]
            elif port.get_element_type() == Type.f32:
                yield port


def _merged(groups: list[set[Port]]) -> list[set[Port]]:
    """Tensors that meet in a concatenation need one range."""
    merged: list[set[Port]] = []
    for group in filter(None, groups):
        apart = [other for other in merged if not other & group]
        merged = [*apart, group.union(*(other for other in merged if other & group))]
    return merged


def _round_tensor(port: Port, extent: float, signed: bool) -> None:
    readers = [reader for reader in port.get_target_inputs() if reader.get_node().get_type_name() != "Result"]
    low, high = (opset.constant(np.float32(end)) for end in (-extent * 128 / 127 * signed, extent))
    rounded = opset.fake_quantize(port, low, high, low, high, 256)
    for reader in readers:
        reader.replace_source_output(rounded.output(0))


def _round_weights(node: Any, top: int) -> None:
    """With a step for each filter."""
    weights, kind = node.input_value(1).get_node().data, node.get_type_name()
    within_filter = tuple(range(2 if kind == "GroupConvolution" else 1, weights.ndim))
    if kind == "MatMul" and not node.get_attributes()["transpose_b"]:
        within_filter = (0,)
    steps = np.maximum(np.abs(weights).max(within_filter, keepdims=True), 1e-12) / np.float32(top)
    codes = opset.constant(np.rint(weights / steps).astype(np.int8))
    restored = opset.multiply(opset.convert(codes, Type.f32), opset.constant(steps.astype(np.float32)))
    node.input(1).replace_source_output(restored.output(0))
