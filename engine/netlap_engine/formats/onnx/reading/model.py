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
from netlap_engine.formats.constants import MAX_RANK, Known
from netlap_engine.formats.onnx.reading import upgrade, wire
from netlap_engine.formats.onnx.reading.tensors import TensorReader, held_as, numpy_type, type_name
from netlap_engine.formats.source import blame

MAX_NODES = 1_000_000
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
    def reads(self) -> tuple[str, ...]:
        """With what its subgraphs take from around them."""
        bodies = (each for each in self.attributes.values() if isinstance(each, Body))
        return (*filter(None, self.inputs), *(name for body in bodies for name in body.captured))

    @property
    def full_type(self) -> str:
        return f"{self.domain}::{self.type}" if self.domain else self.type


@dataclass(frozen=True)
class Body:
    """A model's graph, or a subgraph of one of its nodes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    initializers: Mapping[str, Known]
    operations: tuple[Operation, ...]  # in an order in which they can run
    captured: tuple[str, ...] = ()  # the names that it reads from the graphs around it


@dataclass(frozen=True)
class Input:
    dtype: str  # as a graph holds it
    shape: tuple[int | str, ...] | None  # an open dimension is its name; None: even the rank


@dataclass(frozen=True)
class Model:
    opset: int
    inputs: Mapping[str, Input]
    body: Body
    data_keys: tuple[Hashable, ...]  # of the files of external data
    problems: tuple[str, ...]  # what is valid but unsupported, for the one error that lists it all
    notes: Mapping[str, str]  # its metadata


def parse(data: memoryview, folder: Path | None, expanded: Collection[str] = ()) -> Model:
    """The operators in `expanded` give way to the functions by which the standard defines them."""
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
    notes = {each.key: as_text(each.value) for each in proto.metadata_props}
    raw = {tensor.name: data for tensor, data in zip(graph.initializer, raw_data, strict=True)}
    proto = upgrade.rewritten(proto, raw, expanded)
    parser = _Parser(upgrade.opset_of(proto), TensorReader(folder))
    body = parser.body(proto.graph, raw)
    for name in body.captured:
        reader = next((each for each in body.operations if name in each.reads), None)
        label = f"node {reader.name!r} reads" if reader else "the graph has the output"
        raise ModelError(f"{label} {name!r}, which nothing makes")
    ports = {as_text(each.name): each for each in proto.graph.input}
    inputs = {name: parser.input(ports[name]) for name in body.inputs}
    doubles = any(each.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for each in proto.graph.output)
    if doubles and any(each.type == "Log1p" for each in body.operations):
        parser.problems.append("Log1p of float64, whose digits near -1 float32 would lose")
    return Model(parser.opset, inputs, body, parser.tensors.file_keys, tuple(parser.problems), notes)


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
    has_function: bool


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
        schema.has_function or schema.has_context_dependent_function,  # type: ignore[attr-defined]
    )


def has_function(operation: Operation, opset: int) -> bool:
    """Whether the standard also defines it in terms of other operators."""
    schema = None if operation.domain else _schema(operation.type, opset)
    return schema is not None and schema.has_function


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

    def body(self, graph: onnx.GraphProto, raw: Mapping[str, memoryview | None]) -> Body:
        if graph.sparse_initializer:
            raise UnsupportedError("sparse initializers are not supported")
        initializers = {
            as_text(each.name): self.tensor(f"initializer {each.name!r}", each, raw.get(each.name))
            for each in graph.initializer
        }
        inputs = tuple(
            dict.fromkeys(as_text(each.name) for each in graph.input if each.name not in initializers)
        )
        outputs = tuple(as_text(each.name) for each in graph.output)
        operations = _in_order([self.operation(node) for node in graph.node], {*inputs, *initializers})
        own = {*inputs, *initializers, *(name for each in operations for name in each.outputs)} - {""}
        read = (*(name for each in operations for name in each.reads), *outputs)
        return Body(
            inputs,
            outputs,
            initializers,
            operations,
            tuple(name for name in dict.fromkeys(read) if name not in own),
        )

    def input(self, value: onnx.ValueInfoProto) -> Input:
        tensor, dtype = value.type.tensor_type, "float32"
        try:
            dtype = held_as(numpy_type(tensor.elem_type))
        except UnsupportedError:
            kind = type_name(tensor.elem_type) if tensor.elem_type else value.type.WhichOneof("value")
            self.problems.append(f"input {value.name!r} of type {str(kind).removesuffix('_type')}")
        if len(tensor.shape.dim) > MAX_RANK:
            raise ModelError(f"input {value.name!r} is over the limit of {MAX_RANK} axes")
        shape = tuple(
            d.dim_value if d.dim_value > 0 else as_text(d.dim_param) or "?" for d in tensor.shape.dim
        )
        return Input(dtype, shape if tensor.HasField("shape") else None)

    def _attribute(self, name: str, attribute: onnx.AttributeProto) -> Any:
        if attribute.type == _Attribute.GRAPH:
            return self.body(attribute.g, {})
        return self.tensor(name, attribute.t) if attribute.type == _Attribute.TENSOR else _plain(attribute)

    def operation(self, node: onnx.NodeProto) -> Operation:
        op_type, domain = (
            as_text(node.op_type),
            "" if node.domain in upgrade.STANDARD_DOMAINS else as_text(node.domain),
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
                attributes[key] = self._attribute(key, each)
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


def _in_order(operations: list[Operation], given: set[str]) -> tuple[Operation, ...]:
    makers: dict[str, int] = {}
    for index, operation in enumerate(operations):
        for name in filter(None, operation.outputs):
            if name in given or name in makers:
                raise ModelError(f"node {operation.name!r}: two tensors are named {name!r}")
            makers[name] = index
    needs = {i: [makers[name] for name in each.reads if name in makers] for i, each in enumerate(operations)}
    if all(earlier < index for index, listed in needs.items() for earlier in listed):
        return tuple(operations)
    try:
        return tuple(operations[index] for index in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise ModelError(f"node {operations[error.args[1][0]].name!r} is part of a cycle") from None
