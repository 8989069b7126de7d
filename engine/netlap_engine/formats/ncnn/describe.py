"""A param's inputs and outputs, whether or not we know its other layers."""

import contextlib
from pathlib import Path

from netlap_engine.errors import ModelError, NetlapError
from netlap_engine.formats.files import MAX_TEXT_BYTES, map_file
from netlap_engine.formats.info import ModelInfo, Port
from netlap_engine.formats.ncnn import param
from netlap_engine.formats.ncnn.layers import layer_type
from netlap_engine.formats.ncnn.reader import NcnnSource, _declared_shape
from netlap_engine.formats.source import blame


def describe(path: Path) -> ModelInfo:
    entries = param.parse(map_file(path)[0][: MAX_TEXT_BYTES + 1], str(path))
    with blame(str(path)):
        inputs = (entry for entry in entries if entry.type == "Input")
        shapes = {name: _declared_shape(entry) for entry in inputs for name in entry.outputs[:1]}
        if not shapes:
            raise ModelError("it has no Input layer")
    if all(len(shape) == 3 and shape[2] <= 4 < shape[0] for shape in shapes.values()):
        with contextlib.suppress(NetlapError):  # only the graph can tell whether it was written as c, h, w
            graph = NcnnSource(path, None).build({})
            shapes = {name: graph.shape(name) for name in shapes}
    read = {name for entry in entries for name in entry.inputs}
    return ModelInfo(
        tuple(Port(name, "float32", shape or None) for name, shape in shapes.items()),
        tuple(Port(name, "float32", None) for entry in entries for name in entry.outputs if name not in read),
        quantized=any(map(_is_int8, entries)),
    )


def _is_int8(entry: param.Entry) -> bool:
    try:
        key = layer_type(entry.type).int8_id
    except KeyError:
        return False
    return key is not None and bool(entry.values.get(key))
