"""A graph as a param file and the .bin beside it."""

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import heads_note
from netlap_engine.formats.ncnn.listing import as_text, with_splits
from netlap_engine.formats.ncnn.param import Entry
from netlap_engine.formats.ncnn.weights_file import FLOAT16_TAG, FLOAT32_TAG, INT8_TAG
from netlap_engine.formats.ncnn.writing import arithmetic, images, movement, rewrites
from netlap_engine.formats.ncnn.writing.draft import Blob, Buffer, Draft, shape_values
from netlap_engine.formats.new_files import new_files
from netlap_engine.formats.response_norm import ResponseNorm
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.ops import detection
from netlap_engine.weights import Weight

_WRITERS: Mapping[type[Op], Callable[[Draft, Node, Any], Blob]] = {
    ops.Activation: arithmetic.activation,
    ops.Affine: arithmetic.affine,
    ops.Binary: arithmetic.binary,
    ops.Broadcast: arithmetic.broadcast,
    ops.Concat: movement.concat,
    ops.Conv: images.conv,
    ops.Dense: arithmetic.dense,
    ops.Identity: movement.same_values,
    ops.LayerNorm: arithmetic.layer_norm,
    ops.Linear: arithmetic.linear,
    ops.MatMul: arithmetic.mat_mul,
    ops.Pad: movement.pad,
    ops.Pool: images.pool,
    ops.Quantize: movement.same_values,  # the product that reads it does the rounding
    ops.Reduce: arithmetic.reduce,
    ops.Reshape: movement.same_values,
    ops.Resize: images.resize,
    ops.Slice: movement.slice_,
    ops.Softmax: arithmetic.softmax,
    ops.Transpose: movement.transpose,
    ops.Upsample: images.upsample,
    ops.YoloHead: images.yolo_head,
    ops.YoloV1Head: movement.same_values,
    detection.SsdDetection: images.ssd_detection,
    detection.RegionDetection: images.grid_detection,
    detection.YoloDetection: images.grid_detection,
    ResponseNorm: images.response_norm,
}


def write(graph: Graph, path: Path, precision: str) -> None:
    draft = _draft(rewrites.prepare(graph))
    text = as_text(_named(draft))
    if heads_note.KEY in graph.metadata:  # ncnn reads no further than the layers
        text += f"# {heads_note.KEY} {graph.metadata[heads_note.KEY]}\n"
    with new_files(path, path.with_suffix(".bin")) as (param, weights):
        param.write(text.encode())
        for buffer in draft.buffers:
            if buffer.int8:
                _write_codes(weights, buffer.weight)
            else:
                _write_buffer(weights, buffer, half=buffer.tagged and precision == "fp16")


def _draft(graph: Graph) -> Draft:
    nodes = [node for node in graph.nodes if not isinstance(node.op, ops.Constant)]  # written where read
    if missing := {node.op.type: node for node in nodes if type(node.op) not in _WRITERS}:
        listed = ", ".join(f"{kind} (reading {', '.join(node.inputs)})" for kind, node in missing.items())
        raise UnsupportedError(f"no standard ncnn layer does {listed}")
    for name in (*graph.inputs, *(name for node in nodes for name in (*node.inputs, node.name))):
        if graph.dtype(name) != "float32":
            raise UnsupportedError(
                f"ncnn's blobs hold floats, but {name} holds {graph.dtype(name)}; save as ONNX"
            )
    draft = Draft(graph)
    for name in graph.inputs:
        draft.current, shape = name, draft.natural(graph.shape(name))
        draft.blobs[name] = draft.add("Input", [], shape, shape_values(shape))
    for node in nodes:
        draft.current = node.name
        try:
            draft.blobs[node.name] = _WRITERS[type(node.op)](draft, node, node.op)
        except UnsupportedError as error:
            raise UnsupportedError(f"cannot write {node.name}: {error}") from None
    return draft


def _output_blob(draft: Draft, name: str) -> Blob:
    """Darknet's N x 1 x 1 results stay vectors, as ncnn's programs expect of a classifier."""
    graph, shape = draft.graph, draft.natural(draft.graph.shape(name))
    if graph.metadata.get("format") == "darknet" and math.prod(shape) == shape[0]:
        shape = shape[:1]
    return draft.held(name, shape)


def _named(draft: Draft) -> list[Entry]:
    """The finished layers, with each blob that holds one of the graph's tensors named after it."""
    graph = draft.graph
    names = {draft.blobs[name].name: draft.unique(name) for name in graph.inputs}
    outputs = []
    for name in graph.outputs:
        draft.current = name
        blob = _output_blob(draft, name)
        if blob.name in names:
            blob = draft.add("Noop", [blob], blob.shape)
        names[blob.name] = draft.unique(name)
        outputs.append(names[blob.name])
    for name, blob in draft.blobs.items():
        if blob.name not in names and name not in graph.outputs:
            names[blob.name] = draft.unique(name)

    def renamed(blobs: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names.get(blob, blob) for blob in blobs)

    entries = [
        replace(
            entry,
            name=renamed(entry.outputs)[0],
            inputs=renamed(entry.inputs),
            outputs=renamed(entry.outputs),
        )
        for entry in draft.entries
    ]
    return with_splits(entries, outputs)


def _write_codes(file: BinaryIO, codes: Weight) -> None:
    """ncnn's kernels count on there being no -128."""
    file.write(struct.pack("<I", INT8_TAG))
    for _, rows in codes.slabs():
        if np.isnan(rows).any():
            raise ModelError("a weight is NaN or infinite, so it cannot be written in int8")
        file.write(np.rint(rows).clip(-127, 127).astype(np.int8).tobytes())
    file.write(bytes(-codes.size % 4))


def _write_buffer(file: BinaryIO, buffer: Buffer, half: bool) -> None:
    if buffer.tagged:
        file.write(struct.pack("<I", FLOAT16_TAG if half else FLOAT32_TAG))
    for _, rows in buffer.weight.slabs():
        if half and (largest := np.abs(rows).max()) > np.finfo(np.float16).max:
            raise UnsupportedError(f"a weight of {largest:g} is too large for fp16; save as fp32")
        file.write(np.ascontiguousarray(rows, "<f2" if half else "<f4").data)
    file.write(bytes(2 * (buffer.weight.size % 2) if half else 0))
