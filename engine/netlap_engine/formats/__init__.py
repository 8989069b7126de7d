"""Model files to graphs and back."""

from pathlib import Path

from netlap_engine.errors import ModelError, UsageError, nearest
from netlap_engine.formats import onnx
from netlap_engine.formats.darknet.reader import DarknetSource
from netlap_engine.formats.ncnn.reader import NcnnSource
from netlap_engine.formats.ncnn.writing.writer import write as write_ncnn
from netlap_engine.formats.new_files import refuse_existing, require_folder
from netlap_engine.formats.source import Source
from netlap_engine.graph import Graph

SAVED_PRECISIONS = ("fp32", "fp16", "int8")
_WRITERS = {".onnx": onnx.write, ".param": write_ncnn}


def open_model(model: Path | bytes, weights: Path | bytes | None, fork: str | None) -> Source:
    if onnx.is_onnx(model):
        return onnx.read(model, weights)
    if isinstance(model, bytes) or model.name.lower().endswith((".param", ".param.bin")):
        return NcnnSource(model, weights)
    if isinstance(weights, bytes):
        raise UsageError(f"{model}: only an ncnn model can take its weights from memory")
    suffix = model.suffix.lower()
    if suffix == ".cfg":
        return DarknetSource(model, weights, fork)
    if described_by := {".weights": ".cfg", ".bin": ".param"}.get(suffix):
        raise ModelError(
            f"{model}: this is a weights file; name the {described_by} as the model, "
            "and give this with --weights, or second in Python"
        )
    raise ModelError(f"{model}: unknown kind of model; expected .cfg, .param, .param.bin or .onnx")


def check_destination(path: Path, precision: str = "fp32") -> list[Path]:
    """The files that saving always writes. Raises now what would otherwise come after a long calibration."""
    if precision not in SAVED_PRECISIONS:
        raise UsageError(f"cannot save weights as {precision!r}{nearest(precision, SAVED_PRECISIONS)}")
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"{path}: unknown kind of model; the name must end in .param or .onnx")
    require_folder(path)
    paths = [path, path.with_suffix(".bin")] if path.suffix.lower() == ".param" else [path]
    for each in paths:
        refuse_existing(each)
    return paths


def save_model(graph: Graph, path: Path, precision: str) -> None:
    check_destination(path, precision)
    _WRITERS[path.suffix.lower()](graph, path, precision)
