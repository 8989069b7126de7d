"""The contents of an ONNX file as plain data, with everything checked that does not depend on shapes."""

import functools
import graphlib
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.onnx.reading import wire
from netlap_engine.formats.onnx.reading.tensors import FLOAT_TYPES, MAX_RANK, Known, TensorReader, type_name
from netlap_engine.formats.source import blame

OLDEST_OPSET = 11
MAX_NODES = 1_000_000
_STANDARD_DOMAINS = ("", "ai.onnx")
_Attribute = onnx.AttributeProto


@dataclass(frozen=True)
class Operation:
    """An ONNX node. An optional input or output that is absent has the name ""."""

    name: str
    type: str
    domain: str  # "" for the standard operators
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]  # as written
    defaults: Mapping[str, Any]  # of the model's opset

    @property
    def full_type(self) -> str:
        return f"{self.domain}::{self.type}" if self.domain else self.type


@dataclass(frozen=True)
class Model:
    opset: int
    inputs: Mapping[str, tuple[int | str, ...] | None]  # an open dimension is its name; None: even the rank
    outputs: tuple[str, ...]
    initializers: Mapping[str, Known]
    operations: tuple[Operation, ...]  # in an order in which they can run
    data_keys: tuple[Hashable, ...]  # of the files of external data
    problems: tuple[str, ...]  # what is valid but unsupported, for the one error that lists it all


def parse(data: memoryview, folder: Path | None) -> Model:
    structure, raw_data = wire.split_raw_data(data)
    try:
        proto = onnx.ModelProto.FromString(structure)
    except DecodeError:
        raise ModelError(wire.DAMAGED) from None
    graph = proto.graph
    if not graph.output:
        raise ModelError("the graph has no outputs" if proto.HasField("graph") else wire.DAMAGED)
    if len(graph.node) > MAX_NODES:
        raise ModelError(f"over the limit of {MAX_NODES:,} nodes")
    parser = _Parser(_opset(proto), TensorReader(folder))
    if graph.sparse_initializer:
        raise UnsupportedError("sparse initializers are not supported")
    initializers = {
        as_text(tensor.name): parser.tensor(f"initializer {tensor.name!r}", tensor, raw)
        for tensor, raw in zip(graph.initializer, raw_data, strict=True)
    }
    inputs = {as_text(each.name): parser.input(each) for each in graph.input if each.name not in initializers}
    outputs = tuple(dict.fromkeys(as_text(each.name) for each in graph.output))
    operations = _in_order([parser.operation(node) for node in graph.node], {*inputs, *initializers}, outputs)
    keys, problems = parser.tensors.file_keys, tuple(parser.problems)
    return Model(parser.opset, inputs, outputs, initializers, operations, keys, problems)


def _opset(proto: onnx.ModelProto) -> int:
    versions = [int(each.version) for each in proto.opset_import if each.domain in _STANDARD_DOMAINS]
    if not versions:
        raise ModelError("it names no opset, so it is cut short or damaged")
    if versions[0] < OLDEST_OPSET:
        raise UnsupportedError(
            f"opset {versions[0]} is older than {OLDEST_OPSET}; "
            "export the model again, or upgrade it with onnx.version_converter"
        )
    if versions[0] > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {versions[0]} needs a newer onnx package: `pip install -U onnx`")
    return versions[0]


def as_text(value: str | bytes) -> str:
    """Protobuf gives bytes for what is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


@dataclass(frozen=True)
class _Schema:
    """What the ONNX standard says of one operator in one opset."""

    attribute_types: Mapping[str, int]
    required: frozenset[str]
    defaults: Mapping[str, Any]
    inputs: range
    outputs: range


@functools.cache
def _schema(op_type: str, opset: int) -> _Schema | None:
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    attributes: dict[str, Any] = schema.attributes
    return _Schema(
        {name: int(each.type) for name, each in attributes.items()},
        frozenset(name for name, each in attributes.items() if each.required),
        {name: _plain(each.default_value) for name, each in attributes.items() if each.default_value.name},
        range(schema.min_input, schema.max_input + 1),
        range(schema.min_output, schema.max_output + 1),
    )


def standard_attributes(operation: Operation, opset: int) -> Collection[str] | None:
    """The names of the attributes that the opset gives this operator; None if it lacks the operator."""
    schema = None if operation.domain else _schema(operation.type, opset)
    return None if schema is None else schema.attribute_types.keys()


def _plain(attribute: onnx.AttributeProto) -> Any:
    """Numbers, text, and lists of them; None for graphs and the like."""
    match attribute.type:
        case _Attribute.INT | _Attribute.FLOAT | _Attribute.INTS | _Attribute.FLOATS:
            return onnx.helper.get_attribute_value(attribute)
        case _Attribute.STRING:
            return as_text(attribute.s)
        case _Attribute.STRINGS:
            return list(map(as_text, attribute.strings))
    return None


class _Parser:
    def __init__(self, opset: int, tensors: TensorReader) -> None:
        self.opset = opset
        self.tensors = tensors
        self.problems: list[str] = []
        self._names: set[str] = set()

    def tensor(self, label: str, tensor: onnx.TensorProto, raw: memoryview | None = None) -> Any:
        try:
            with blame(label):
                return self.tensors.read(tensor, raw)
        except UnsupportedError:
            self.problems.append(f"tensors of type {type_name(tensor.data_type)}")
            return None

    def input(self, value: onnx.ValueInfoProto) -> tuple[int | str, ...] | None:
        tensor = value.type.tensor_type
        if tensor.elem_type not in FLOAT_TYPES:
            self.problems.append(f"input {value.name!r} of type {type_name(tensor.elem_type)}")
        if len(tensor.shape.dim) > MAX_RANK:
            raise ModelError(f"input {value.name!r} is over the limit of {MAX_RANK} axes")
        if not tensor.HasField("shape"):
            return None
        return tuple(
            d.dim_value if d.dim_value > 0 else as_text(d.dim_param) or "?" for d in tensor.shape.dim
        )

    def operation(self, node: onnx.NodeProto) -> Operation:
        op_type, domain = (
            as_text(node.op_type),
            "" if node.domain in _STANDARD_DOMAINS else as_text(node.domain),
        )
        inputs, outputs = tuple(map(as_text, node.input)), tuple(map(as_text, node.output))
        name = as_text(node.name) or next(filter(None, outputs), op_type)
        if name in self._names:  # names of nodes are optional, so nothing makes them unique
            name = f"{name}@{len(self._names)}"
        self._names.add(name)
        schema = None if domain else _schema(op_type, self.opset)
        attributes = {}
        with blame(f"node {name!r} ({op_type})"):
            for each in node.attribute:
                key = as_text(each.name)
                if each.ref_attr_name or (schema and schema.attribute_types.get(key, each.type) != each.type):
                    raise ModelError(f"its attribute {key} has the wrong type")
                attributes[key] = self.tensor(key, each.t) if each.type == _Attribute.TENSOR else _plain(each)
            if schema:
                _check_signature(schema, inputs, outputs, attributes)
        return Operation(
            name, op_type, domain, inputs, outputs, attributes, schema.defaults if schema else {}
        )


def _check_signature(
    schema: _Schema, inputs: tuple[str, ...], outputs: tuple[str, ...], attributes: Mapping[str, Any]
) -> None:
    if lacking := schema.required - attributes.keys():
        raise ModelError(f"it needs the attribute {min(lacking)}")
    if len(inputs) not in schema.inputs or len(outputs) not in schema.outputs:
        raise ModelError(f"it cannot have {len(inputs)} inputs and {len(outputs)} outputs")


def _in_order(
    operations: list[Operation], given: set[str], outputs: tuple[str, ...]
) -> tuple[Operation, ...]:
    makers: dict[str, int] = {}
    for index, operation in enumerate(operations):
        for name in filter(None, operation.outputs):
            if name in given or name in makers:
                raise ModelError(f"node {operation.name!r}: two tensors are named {name!r}")
            makers[name] = index
    readers = [(f"node {each.name!r} reads", filter(None, each.inputs)) for each in operations]
    for label, names in (*readers, ("the graph has the output", outputs)):
        for name in names:
            if name not in given and name not in makers:
                raise ModelError(f"{label} {name!r}, which nothing makes")
    needs = {i: [makers[name] for name in each.inputs if name in makers] for i, each in enumerate(operations)}
    if all(earlier < index for index, listed in needs.items() for earlier in listed):
        return tuple(operations)
    try:
        return tuple(operations[index] for index in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ModelError(f"node {operations[error.args[1][0]].name!r} is part of a cycle") from None
