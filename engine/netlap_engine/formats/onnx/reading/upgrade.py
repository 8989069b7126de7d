"""Bringing a model into the forms that we read, with the onnx package's own tools."""

import contextlib
from collections.abc import Collection, Iterator, Mapping

import onnx
import onnx.inliner
import onnx.version_converter

from netlap_engine.errors import ModelError, UnsupportedError

OLDEST_OPSET = 11
STANDARD_DOMAINS = ("", "ai.onnx")
_SMALL_BYTES = 1024  # of a constant that may be a shape or a list of axes


def opset_of(proto: onnx.ModelProto) -> int:
    versions = [int(each.version) for each in proto.opset_import if each.domain in STANDARD_DOMAINS]
    if not versions and not proto.opset_import:
        raise ModelError("it names no opset, so it is cut short or damaged")
    if versions and versions[0] > onnx.defs.onnx_opset_version():
        raise UnsupportedError(f"opset {versions[0]} needs a newer onnx package: `pip install -U onnx`")
    return versions[0] if versions else OLDEST_OPSET


def rewritten(
    proto: onnx.ModelProto, raw: Mapping[str, memoryview | None], expanded: Collection[str]
) -> onnx.ModelProto:
    """In a recent opset, and without functions. `raw` holds the initializers' bytes, which `proto` lacks."""
    opset = opset_of(proto)
    if opset >= OLDEST_OPSET and not proto.functions and not expanded:
        return proto
    for tensor in proto.graph.initializer:  # both tools infer shapes
        if (data := raw.get(tensor.name)) is not None and len(data) <= _SMALL_BYTES:
            tensor.raw_data = bytes(data)
    if proto.functions:
        with _tool("its functions cannot be expanded"):
            proto = onnx.inliner.inline_local_functions(proto)
    if opset < OLDEST_OPSET:
        with _tool(f"opset {opset} cannot be upgraded to {OLDEST_OPSET}"):
            proto = _upgraded(proto)
    if expanded:
        with _tool(f"{', '.join(sorted(expanded))} cannot be expanded"):
            proto = onnx.shape_inference.infer_shapes(proto)
            names = [("", name) for name in expanded]
            proto = onnx.inliner.inline_selected_functions(proto, names, inline_schema_functions=True)
    return proto


def _upgraded(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The converter gives Resize the newer defaults, which sample other pixels than the old operators did."""
    proto.ir_version = max(proto.ir_version, 4)  # before which every initializer had to be an input
    proto = onnx.version_converter.convert_version(proto, OLDEST_OPSET)
    for node in _all_nodes(proto.graph):
        if node.op_type == "Resize" and not node.domain:
            kept = [each for each in node.attribute if each.name == "mode"]
            old_ways = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "old"}
            del node.attribute[:]
            node.attribute.extend([*kept, *(onnx.helper.make_attribute(*pair) for pair in old_ways.items())])
    return proto


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from _all_nodes(attribute.g)


@contextlib.contextmanager
def _tool(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its C++ raises classes with no common base
        cause = " ".join(str(error).rpartition("failed: ")[2].split())
        raise UnsupportedError(
            f"{failure}: {cause[:300]}; export the model again in a recent opset"
        ) from None
