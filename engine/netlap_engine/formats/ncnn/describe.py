"""A param's inputs and outputs, whether or not we know its other layers."""

import contextlib
from pathlib import Path

from netlap_engine.errors import NetlapError
from netlap_engine.formats.info import ModelInfo, Port
from netlap_engine.formats.ncnn import blobs, param
from netlap_engine.formats.ncnn.layers import is_quantised
from netlap_engine.formats.ncnn.layers.products import IN_INT8
from netlap_engine.formats.ncnn.reader import NcnnSource


def describe(path: Path) -> ModelInfo:
    entries = param.parse(param.contents(path), str(path))
    shapes, ids = blobs.declared_shapes(entries, str(path)), blobs.token_ids(entries)
    caches = blobs.caches(entries)
    if blobs.may_be_reversed(shapes):
        with contextlib.suppress(NetlapError):  # only the graph can tell
            graph = NcnnSource(path, None).build({})
            shapes = {name: graph.shape(name) for name in shapes}
    return ModelInfo(
        tuple(
            Port(
                name,
                "int32" if name in ids else "float32",
                shape or None,
                optional=not shape and name in caches,
            )
            for name, shape in shapes.items()
        ),
        tuple(Port(name, "float32", None) for name in blobs.unread(entries)),
        quantized=any(entry.type in IN_INT8 and is_quantised(entry) for entry in entries),
    )
