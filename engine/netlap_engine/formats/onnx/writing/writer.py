"""The file: its nodes, and its weights inside it or, past protobuf's size limit, beside it."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx

from netlap_engine import passes
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import heads_note
from netlap_engine.formats.new_files import new_files
from netlap_engine.formats.onnx.writing.draft import Draft, Initializer, type_number
from netlap_engine.formats.onnx.writing.operators import TRANSLATIONS
from netlap_engine.formats.onnx.writing.recurrent import join_recurrent_layers
from netlap_engine.formats.onnx.writing.typed import needs_later_opset
from netlap_engine.formats.response_norm import join_response_norms
from netlap_engine.graph import Graph

OPSET = 17  # the first with LayerNormalization, and old enough for every current runtime
LATER_OPSET = 20  # for the graphs that need it
MAX_EMBEDDED_BYTES = 2**31 - 2**26  # a protobuf message holds under 2 GiB
_WEIGHT_TYPES = {"fp32": "float32", "fp16": "float16", "int8": "int8"}
_PAGE = 4096  # runtimes map external tensors that start on a page


def write(graph: Graph, path: Path, precision: str) -> None:
    graph = join_recurrent_layers(join_response_norms(passes.simplify(graph)))
    draft = _translate(graph, _WEIGHT_TYPES[precision])
    size = sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in draft.initializers)
    data_path = path.with_name(f"{path.name}.data")
    with new_files(path, *([data_path] if size > MAX_EMBEDDED_BYTES else [])) as (file, *data_files):
        model = _model(draft, path.stem)
        for initializer in draft.initializers:
            tensor = model.graph.initializer.add(
                name=initializer.name, dims=initializer.shape, data_type=type_number(initializer.dtype)
            )
            if data_files:
                _store_outside(tensor, initializer, data_files[0], data_path.name)
            else:
                tensor.raw_data = b"".join(_encoded(initializer))
        file.write(model.SerializeToString())


def _translate(graph: Graph, weight_dtype: str) -> Draft:
    lacking = {node.op.type: node.name for node in graph.nodes if type(node.op) not in TRANSLATIONS}
    if lacking:
        listed = ", ".join(f"{kind} ({name})" for kind, name in lacking.items())
        raise UnsupportedError(
            f"ONNX has no standard operator for {listed}; name the tensors before it as the outputs"
        )
    draft = Draft(graph, weight_dtype, LATER_OPSET if needs_later_opset(graph) else OPSET)
    for node in graph.nodes:
        draft.begin(node)
        draft.end(node, TRANSLATIONS[type(node.op)](draft, node, node.op))
    return draft


def _model(draft: Draft, name: str) -> onnx.ModelProto:
    inputs, outputs = (
        [
            onnx.helper.make_tensor_value_info(name, type_number(draft.graph.dtype(name)), draft.shape(name))
            for name in names
        ]
        for names in (draft.graph.inputs, draft.graph.outputs)
    )
    opsets = [onnx.helper.make_opsetid("", draft.opset)]
    title = name.encode(errors="replace").decode()
    model = onnx.helper.make_model(
        onnx.helper.make_graph(draft.nodes, title, inputs, outputs, draft.constants),
        opset_imports=opsets,
        ir_version=onnx.helper.find_min_ir_version_for(opsets),
        producer_name="netlap",
    )
    if heads_note.KEY in draft.graph.metadata:
        model.metadata_props.add(key=heads_note.KEY, value=str(draft.graph.metadata[heads_note.KEY]))
    return model


def _encoded(initializer: Initializer) -> Iterator[bytes]:
    weight = initializer.weight
    pieces = [weight.load().T] if initializer.transposed else (rows for _, rows in weight.slabs())
    for piece in pieces:
        if initializer.dtype == "int8" != weight.dtype:
            yield piece.clip(-128, 127).astype(np.int8).tobytes()  # a code of -128 may have changed its sign
            continue
        try:
            with np.errstate(over="raise"):
                narrowed = piece.astype(np.dtype(initializer.dtype).newbyteorder("<"), copy=False)
        except FloatingPointError:
            layer = initializer.name.rpartition(":")[0]
            raise UnsupportedError(f"{layer} has a weight too large for fp16; save it as fp32") from None
        yield narrowed.tobytes()


def _store_outside(tensor: onnx.TensorProto, initializer: Initializer, file: BinaryIO, location: str) -> None:
    file.write(bytes(-file.tell() % _PAGE))
    offset = file.tell()
    file.writelines(_encoded(initializer))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", file.tell() - offset)):
        tensor.external_data.add(key=key, value=str(value))
