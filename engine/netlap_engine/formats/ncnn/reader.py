"""A param and its weights as a graph."""

import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from netlap_engine import ops
from netlap_engine.errors import ModelError, NetlapWarning, UnsupportedError, UsageError
from netlap_engine.formats import custom, heads_note
from netlap_engine.formats.ncnn import blobs, param
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers import is_quantised, layer_type
from netlap_engine.formats.ncnn.layers.products import IN_INT8, follow_requantised
from netlap_engine.formats.ncnn.param import Entry
from netlap_engine.formats.ncnn.weights_file import Cursor, WeightsFile
from netlap_engine.graph import Graph, GraphBuilder, format_shape
from netlap_engine.weights import Shape


class NcnnSource:
    def __init__(self, model: Path | bytes, weights: Path | bytes | None) -> None:
        self._name = str(model) if isinstance(model, Path) else "<param>"
        data = param.contents(model)
        self._entries = _with_distinct_names(param.parse(data, self._name))
        _require_support(self._entries, self._name)
        for entry in self._entries:
            with entry.blamed():
                _check_blob_counts(entry)
        self._declared = blobs.declared_shapes(self._entries, self._name)
        self._caches = blobs.caches(self._entries)
        _warn_of_widening(self._entries)
        self._file = None if weights is None else WeightsFile.open(weights)
        self.inputs = tuple(self._declared)
        self.metadata: dict[str, object] = {
            "format": "ncnn",
            "weights": "synthetic" if weights is None else "file",
        }
        self.metadata |= heads_note.metadata_of(param.remark(data, self._name, heads_note.KEY))
        # Built now if it can be, so that loading reports every fault.
        self._as_written = None if self._unsized(self._declared) else self._build_as_written()

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        for shape in input_shapes.values():
            if not 1 <= len(shape) <= param.MAX_RANK or min(shape) < 1:
                raise UsageError(f"an ncnn input has one to four positive sizes, not {format_shape(shape)}")
        shapes = {**self._declared, **input_shapes}
        if unsized := self._unsized(shapes):
            named = f"input{'s' * (len(unsized) > 1)} {', '.join(map(repr, unsized))}"
            flags = " ".join(f"--shape {name}=..." for name in unsized)
            flags = f"--size or {flags}" if len(self.inputs) == 1 else flags
            raise UsageError(
                f"{self._name} does not state the shape of its {named}; "
                f"give it with {flags}, or input_shapes in Python"
            )
        return self._as_written if self._as_written and shapes == self._declared else self._build(shapes)

    def _unsized(self, shapes: Mapping[str, Shape]) -> list[str]:
        return [name for name, shape in shapes.items() if not shape and name not in self._caches]

    def _build_as_written(self) -> Graph:
        try:
            return self._build(self._declared)
        except ModelError:
            if not blobs.may_be_reversed(self._declared):
                raise
        self._declared = {name: shape[::-1] for name, shape in self._declared.items()}
        graph = self._build(self._declared)
        message = f"{self._name}: its Input fits only when read as c, h, w instead of w, h, c, so we do that"
        warnings.warn(message, NetlapWarning, stacklevel=1)
        return graph

    def _build(self, shapes: Mapping[str, Shape]) -> Graph:
        graph, cursor, requantised = GraphBuilder(), Cursor(self._file), dict[str, ops.Grid]()
        ids, past = blobs.token_ids(self._entries), dict[str, int]()
        detections = (e for e in self._entries if "Detection" in e.type and not custom.is_registered(e.type))
        boxes = {name for entry in detections for name in entry.outputs}
        for entry in self._entries:
            with entry.blamed():
                if boxes.intersection(entry.inputs):  # kernels need a shape that is known beforehand
                    raise UnsupportedError("it reads a detection layer's boxes, whose number varies")
                if entry.type != "Input":
                    _translate(Context(entry, graph, cursor, requantised, ids, past))
                    continue
                for name in filter(shapes.__getitem__, entry.outputs):
                    graph.input(name, shapes[name], "int32" if name in ids else "float32")
                past |= self._unsized_caches(entry, shapes)
        cursor.check_finished(Path(self._name).name)
        if not (outputs := blobs.unread(self._entries)):
            raise ModelError(f"{self._name}: a layer reads each of its blobs, so it has no output")
        return graph.finish(outputs, self.metadata)

    def _unsized_caches(self, entry: Entry, shapes: Mapping[str, Shape]) -> dict[str, int]:
        """They hold as many tokens as another cache of their Input layer does, or else none."""
        caches = [name for name in entry.outputs if name in self._caches]
        tokens = next((param.sizes_by_letter(shapes[name])["h"] for name in caches if shapes[name]), 0)
        return {name: tokens for name in caches if not shapes[name]}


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
        if name not in layer.past:
            graph.shape(name)  # raises unless an earlier layer makes it
    follow_requantised(layer, is_int8=entry.type in IN_INT8 and is_quantised(entry))
    graph.begin_layer(entry.name, entry.type, entry.outputs)
    results = kind.translate(layer)
    for name, result in zip(entry.outputs, [results] if isinstance(results, str) else results, strict=True):
        if result != graph.newest or result in (*entry.inputs, *entry.outputs):
            graph.add(ops.Identity(), result, name=name)
        else:
            graph.rename_last(name)


def _warn_of_widening(entries: list[Entry]) -> None:
    if widened := [entry for entry in entries if is_quantised(entry) and entry.type not in IN_INT8]:
        kinds = ", ".join(sorted({entry.type for entry in widened}))
        message = (
            f"{widened[0].where}: we widen the quantised weights of {kinds} layers, and compute in float"
        )
        warnings.warn(message, NetlapWarning, stacklevel=1)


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
                missing.setdefault(f"parameter {key} of {entry.type}", entry)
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
