"""A param and its weights as a graph."""

import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path

from netlap_engine import ops
from netlap_engine.errors import ModelError, NetlapWarning, UnsupportedError, UsageError
from netlap_engine.formats import custom
from netlap_engine.formats.files import MAX_TEXT_BYTES, map_file
from netlap_engine.formats.ncnn import param
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers import layer_type
from netlap_engine.formats.ncnn.layers.products import INT8, follow_requantised
from netlap_engine.formats.ncnn.param import Entry
from netlap_engine.formats.ncnn.weights_file import Cursor, WeightsFile
from netlap_engine.formats.source import blame
from netlap_engine.graph import Graph, GraphBuilder, format_shape
from netlap_engine.weights import Shape


class NcnnSource:
    def __init__(self, model: Path | bytes, weights: Path | bytes | None) -> None:
        self._name = str(model) if isinstance(model, Path) else "<param>"
        text = map_file(model)[0][: MAX_TEXT_BYTES + 1] if isinstance(model, Path) else model
        self._entries = _with_distinct_names(param.parse(text, self._name))
        _require_support(self._entries, self._name)
        self._declared: dict[str, Shape] = {}
        for entry in self._entries:
            with _blame(entry):
                _check_blob_counts(entry)
                if entry.type == "Input":
                    self._declared[entry.outputs[0]] = _declared_shape(entry)
        if not self._declared:
            raise ModelError(f"{self._name}: it has no Input layer")
        self._file = None if weights is None else WeightsFile.open(weights)
        self.inputs = tuple(self._declared)
        self.metadata = {"format": "ncnn", "weights": "synthetic" if weights is None else "file"}
        # Built now if it can be, so that loading reports every fault.
        self._as_written = self._build_as_written() if all(self._declared.values()) else None

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        shapes = {**self._declared, **input_shapes}
        for name, shape in shapes.items():
            if name not in input_shapes and not shape:
                raise UsageError(
                    f"{self._name} does not state the shape of its input {name!r}; "
                    "give it with --size, or input_shapes in Python"
                )
            if not 1 <= len(shape) <= param.MAX_RANK or min(shape) < 1:
                raise UsageError(f"an ncnn input has one to four positive sizes, not {format_shape(shape)}")
        return self._as_written if self._as_written and shapes == self._declared else self._build(shapes)

    def _build_as_written(self) -> Graph:
        """Early converters wrote an Input as c, h, w. ncnn never looks at it, so such files still work."""
        try:
            return self._build(self._declared)
        except ModelError:
            if not all(len(shape) == 3 and shape[2] <= 4 < shape[0] for shape in self._declared.values()):
                raise
        self._declared = {name: shape[::-1] for name, shape in self._declared.items()}
        graph = self._build(self._declared)
        message = f"{self._name}: its Input fits only when read as c, h, w instead of w, h, c, so we do that"
        warnings.warn(message, NetlapWarning, stacklevel=1)
        return graph

    def _build(self, shapes: Mapping[str, Shape]) -> Graph:
        graph, cursor, requantised = GraphBuilder(), Cursor(self._file), dict[str, ops.Grid]()
        detections = (e for e in self._entries if "Detection" in e.type and not custom.is_registered(e.type))
        boxes = {name for entry in detections for name in entry.outputs}
        for entry in self._entries:
            with _blame(entry):
                if boxes.intersection(entry.inputs):  # kernels need a shape that is known beforehand
                    raise UnsupportedError("it reads a detection layer's boxes, whose number varies")
                if entry.type == "Input":
                    graph.input(entry.outputs[0], shapes[entry.outputs[0]])
                else:
                    _translate(Context(graph, cursor, entry, requantised))
        cursor.check_finished(Path(self._name).name)
        read = {name for entry in self._entries for name in entry.inputs}
        outputs = [name for entry in self._entries for name in entry.outputs if name not in read]
        return graph.finish(outputs, self.metadata)


def _with_distinct_names(entries: list[Entry]) -> list[Entry]:
    """ncnn lets layers share a name, but profiles and tables tell them apart by it."""
    counts = Counter(entry.name for entry in entries)
    return [
        replace(entry, name=f"{entry.name} ({index})") if counts[entry.name] > 1 else entry
        for index, entry in enumerate(entries)
    ]


def _translate(layer: Context) -> None:
    graph, entry, kind = layer.graph, layer.entry, layer_type(layer.entry.type)
    for name in entry.inputs:
        graph.shape(name)  # raises unless an earlier layer makes it
    follow_requantised(layer, is_int8=kind.int8_id == INT8 and bool(entry.values.get(INT8)))
    graph.begin_layer(entry.name, entry.type, entry.outputs)
    results = kind.translate(layer)
    for name, result in zip(entry.outputs, [results] if isinstance(results, str) else results, strict=True):
        if result in entry.inputs:
            graph.add(ops.Identity(), result, name=name)
        else:
            graph.rename_last(name)


def _declared_shape(entry: Entry) -> Shape:
    """An Input's shape, from its parameters or else its shape hint; () if it has neither whole."""
    layer = Context(GraphBuilder(), Cursor(None), entry)
    shape = layer.stated_shape()
    if shape and min(shape) > 0:
        return shape
    rank, *sizes = layer.integers(param.SHAPE_HINTS) or [0]
    if len(sizes) == 4 and rank < 4:
        del sizes[2]  # the depth
    return tuple(sizes[:rank][::-1]) if 0 < rank <= len(sizes) and min(sizes[:rank]) > 0 else ()


def _require_support(entries: list[Entry], file: str) -> None:
    """One error for all that we cannot run. A parameter that we do not know may be there only as 0."""
    missing: dict[str, Entry] = {}
    for entry in entries:
        try:
            kind = layer_type(entry.type)
        except KeyError:
            missing.setdefault(entry.type[:60], entry)
            continue
        for key, value in entry.values.items():
            if value and key not in kind.ids and key not in (param.SHAPE_HINTS, param.FEATURE_MASK):
                feature = "int8" if key == kind.int8_id else f"parameter {key} of"
                missing.setdefault(f"{feature} {entry.type}", entry)
    if missing:
        listed = ", ".join(f"{what} ({_place(entry)})" for what, entry in missing.items())
        raise UnsupportedError(f"{file}: not supported: {listed}")


def _place(entry: Entry) -> str:
    """Its line, or in a binary param its name."""
    return entry.name if entry.untyped else f"line {entry.where.rpartition(':')[2]}"


def _check_blob_counts(entry: Entry) -> None:
    kind = layer_type(entry.type)
    if len(entry.inputs) not in kind.inputs:
        raise ModelError(f"it cannot have {len(entry.inputs)} inputs")
    if len(entry.outputs) not in kind.outputs:
        raise ModelError(f"it cannot have {len(entry.outputs)} outputs")


def _blame(entry: Entry) -> AbstractContextManager[None]:
    return blame(f"{entry.where}: {entry.name[:80]} [{entry.type[:60]}]")
