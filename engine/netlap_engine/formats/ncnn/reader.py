"""A param and its weights as a graph."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from netlap_engine import ops
from netlap_engine.errors import ModelError, NetlapWarning, UnsupportedError, UsageError
from netlap_engine.formats import custom
from netlap_engine.formats.files import MAX_TEXT_BYTES, map_file
from netlap_engine.formats.ncnn import param
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers import LAYERS
from netlap_engine.formats.ncnn.layers.products import INT8, follow_requantised
from netlap_engine.formats.ncnn.param import Entry
from netlap_engine.formats.ncnn.weights_file import Cursor, WeightsFile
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
        self._file = None
        if isinstance(weights, Path):
            self._file = WeightsFile(str(weights), *map_file(weights))
        elif weights is not None:
            self._file = WeightsFile("<weights>", weights, object())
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
            if not 1 <= len(shape) <= 4 or min(shape) < 1:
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
    graph, entry = layer.graph, layer.entry
    for name in entry.inputs:
        graph.shape(name)
    follow_requantised(layer, _is_int8(entry))
    graph.begin_layer(entry.name, entry.type, entry.outputs)
    results = _custom(layer) if custom.is_registered(entry.type) else LAYERS[entry.type].translate(layer)
    for name, result in zip(entry.outputs, [results] if isinstance(results, str) else results, strict=True):
        if result in entry.inputs:
            graph.add(ops.Identity(), result, name=name)
        else:
            graph.rename_last(name)


def _is_int8(entry: Entry) -> bool:
    kind = None if custom.is_registered(entry.type) else LAYERS[entry.type]
    return kind is not None and kind.int8_id == INT8 and bool(entry.values.get(INT8))


def _custom(layer: Context) -> Iterator[str]:
    graph, entry = layer.graph, layer.entry
    results = custom.add(graph, entry.type, entry.inputs, entry.values, len(entry.outputs), layer.cursor.raw)
    for result in results:
        yield graph.add(ops.Identity(), result) if len(results) > 1 else result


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
        if custom.is_registered(entry.type):
            continue
        if (kind := LAYERS.get(entry.type)) is None:
            missing.setdefault(entry.type[:60], entry)
            continue
        for key, value in entry.values.items():
            if value and key not in kind.ids and key not in (param.SHAPE_HINTS, param.FEATURE_MASK):
                feature = "int8" if key == kind.int8_id else f"parameter {key} of"
                missing.setdefault(f"{feature} {entry.type}", entry)
    if missing:
        places = (
            entry.where.removeprefix(file).replace(":", "line ") or entry.name for entry in missing.values()
        )
        listed = ", ".join(f"{what} ({place})" for what, place in zip(missing, places, strict=True))
        raise UnsupportedError(f"{file}: not supported: {listed}")


def _check_blob_counts(entry: Entry) -> None:
    if not custom.is_registered(entry.type):
        kind = LAYERS[entry.type]
        for names, allowed, what in ((entry.inputs, kind.inputs, "in"), (entry.outputs, kind.outputs, "out")):
            if len(names) not in allowed:
                raise ModelError(f"it cannot have {len(names)} {what}puts")


@contextlib.contextmanager
def _blame(entry: Entry) -> Iterator[None]:
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{entry.where}: {entry.name[:80]} [{entry.type[:60]}]: {error}") from None
