"""Model files to graphs and back."""

from dataclasses import replace
from pathlib import Path

from netlap_engine.errors import UsageError, nearest
from netlap_engine.formats import files, heads_note, new_files
from netlap_engine.formats.info import ModelInfo, Port
from netlap_engine.formats.new_files import refuse_existing, require_folder
from netlap_engine.formats.source import Source
from netlap_engine.formats.table import FORMATS, SUFFIXES, Format, format_named, format_of
from netlap_engine.graph import Graph

__all__ = [
    "FORMATS",
    "SUFFIXES",
    "Format",
    "ModelInfo",
    "Port",
    "check_destination",
    "files",
    "format_named",
    "format_of",
    "new_files",
    "open_model",
    "save_model",
]

SAVED_PRECISIONS = ("fp32", "fp16", "int8")
_WRITTEN = {each.suffixes[0]: each for each in reversed(FORMATS) if each.writer}


def open_model(model: Path | bytes, weights: Path | bytes | None, fork: str | None) -> Source:
    return format_of(model).read(model, weights, fork)


def check_destination(path: Path, precision: str = "fp32") -> list[Path]:
    """The files that saving always writes. Raises now what would otherwise come after a long calibration."""
    if precision not in SAVED_PRECISIONS:
        raise UsageError(f"cannot save weights as {precision!r}{nearest(precision, SAVED_PRECISIONS)}")
    if path.suffix.lower() not in _WRITTEN:
        raise UsageError(f"{path}: cannot write such a model; the name must end in {' or '.join(_WRITTEN)}")
    require_folder(path)
    paths = format_of(path).files_written(path)
    for each in paths:
        refuse_existing(each)
    return paths


def save_model(graph: Graph, path: Path, precision: str) -> None:
    check_destination(path, precision)
    if (note := heads_note.note_of(graph)) is not None:
        graph = replace(graph, metadata={**graph.metadata, heads_note.KEY: note})
    format_of(path).write(graph, path, precision)
