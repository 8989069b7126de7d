"""What any valid ONNX file declares, whether or not we can run it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from netlap_engine.errors import ModelError
from netlap_engine.formats.files import map_file
from netlap_engine.formats.info import ModelInfo, Port
from netlap_engine.formats.onnx.reading import wire
from netlap_engine.formats.onnx.reading.model import as_text
from netlap_engine.formats.onnx.reading.tensors import TensorReader
from netlap_engine.formats.source import blame

_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_RANDOM = re.compile("Random|Bernoulli|Multinomial")
_QUANTIZED = re.compile(r"(Dynamic)?Quantize|QLinear|QGemm|QAttention|\w+Integer")


def describe(path: Path) -> ModelInfo:
    data = memoryview(map_file(path)[0])
    with blame(str(path)):
        try:
            model = onnx.ModelProto.FromString(wire.split_raw_data(data)[0])
        except DecodeError:
            raise ModelError(wire.DAMAGED) from None
        graph = model.graph
        if not graph.output or not model.opset_import:
            raise ModelError(wire.DAMAGED)
        nodes = list(_with_nested([*graph.node, *(node for each in model.functions for node in each.node)]))
        constants = {
            each.name for each in (*graph.initializer, *(s.values for s in graph.sparse_initializer))
        }
        outputs = {each.name: each for each in graph.output}
        return ModelInfo(
            tuple(_port(each) for each in graph.input if each.name not in constants),
            tuple(map(_port, outputs.values())),
            _data_files(_tensors(graph, nodes), path.parent),
            quantized=any(_QUANTIZED.match(as_text(node.op_type)) for node in nodes),
            random=any(map(_is_random, nodes)),
            halves=any(map(_makes_halves, nodes))
            or any(
                each.type.tensor_type.elem_type in _HALVES and each.name not in constants
                for each in graph.input
            ),
        )


def _makes_halves(node: onnx.NodeProto) -> bool:
    return node.op_type == "Cast" and any(each.name == "to" and each.i in _HALVES for each in node.attribute)


def _port(value: onnx.ValueInfoProto) -> Port:
    name, tensor = as_text(value.name), value.type.tensor_type
    if value.type.WhichOneof("value") not in (None, "tensor_type"):
        return Port(name, "object", None)
    try:  # an output may leave its type to be inferred
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type or onnx.TensorProto.FLOAT)
    except KeyError:
        raise ModelError(f"{name!r} has the unknown type {tensor.elem_type}") from None
    shape = tuple(d.dim_value if d.dim_value > 0 else _axis_name(d.dim_param) for d in tensor.shape.dim)
    return Port(name, dtype.name, shape if tensor.HasField("shape") else None)


def _axis_name(written: str | bytes) -> str | None:
    return None if written in ("", "?") else as_text(written)


def _is_random(node: onnx.NodeProto) -> bool:
    may_train = node.op_type == "Dropout" and any(node.input[2:])
    return may_train or bool(_RANDOM.match(as_text(node.op_type)))


def _subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [graph for each in node.attribute for graph in (*[each.g] * each.HasField("g"), *each.graphs)]


def _with_nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from _with_nested(graph.node)


def _tensors(graph: onnx.GraphProto, nodes: list[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
    for each in (graph, *(subgraph for node in nodes for subgraph in _subgraphs(node))):
        yield from each.initializer
        yield from (part for sparse in each.sparse_initializer for part in (sparse.values, sparse.indices))
    for node in nodes:
        yield from (tensor for each in node.attribute for tensor in (each.t, *each.tensors))


def _data_files(tensors: Iterable[onnx.TensorProto], folder: Path) -> tuple[Path, ...]:
    reader, names = TensorReader(folder), set[str]()
    for tensor in tensors:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            with blame(f"initializer {tensor.name!r}"):
                reader.external(tensor, 0)
            names.add({entry.key: entry.value for entry in tensor.external_data}["location"])
    return tuple(folder / name for name in sorted(names))
