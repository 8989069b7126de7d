"""An ONNX model as a graph for any input size."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from netlap_engine.errors import UsageError
from netlap_engine.formats import heads_note
from netlap_engine.formats.constants import Known
from netlap_engine.formats.files import map_file
from netlap_engine.formats.onnx.reading import patterns, support
from netlap_engine.formats.onnx.reading.context import NeedsConstants
from netlap_engine.formats.onnx.reading.model import Model, parse
from netlap_engine.formats.onnx.reading.operators.quantization import warn_of_float_products
from netlap_engine.formats.onnx.reading.translation import Translation
from netlap_engine.formats.source import as_constant, blame
from netlap_engine.graph import Graph, Tensor, format_shape
from netlap_engine.weights import Shape

_MOST_EXPANSIONS = 4  # of functions that use functions


class OnnxSource:
    def __init__(self, model: Path | bytes) -> None:
        if isinstance(model, Path):
            mapped, key = map_file(model)
            self._label, data, folder = str(model), memoryview(mapped), model.parent
        else:
            self._label, data, folder, key = "the ONNX model", memoryview(model), None, object()
        with blame(self._label):
            self._model = _readable(data, folder)
        self._key = (key, self._model.data_keys)
        self.inputs = tuple(self._model.inputs)
        self.metadata = {"format": "onnx", "weights": "file", "opset": self._model.opset}
        self.metadata |= heads_note.metadata_of(self._model.notes.get(heads_note.KEY))
        self._as_written = None
        if all(self._fixed_shape(name) is not None for name in self.inputs):
            with contextlib.suppress(NeedsConstants):  # so that loading reports every other fault that it can
                self._as_written = self.build_with({}, {})

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        return self.build_with(input_shapes, {})

    def build_with(self, input_shapes: Mapping[str, Shape], constants: Mapping[str, Known]) -> Graph:
        as_in_file = all(shape == self._fixed_shape(name) for name, shape in input_shapes.items())
        if self._as_written and as_in_file and not constants:
            return self._as_written
        tensors, fixed = {}, {}
        for name, port in self._model.inputs.items():
            if name not in constants:
                tensors[name] = Tensor(self._shape(name, input_shapes.get(name)), port.dtype)
                continue
            own = self._fixed_shape(name) if constants[name].size == 1 else None
            shape = input_shapes.get(name, constants[name].shape if own is None else own)
            fixed[name] = as_constant(name, constants[name], Tensor(shape, port.dtype))
        with blame(self._label):
            graph = patterns.recognise(
                Translation(self._model, self._key, tensors, fixed).graph(self.metadata)
            )
        warn_of_float_products(graph, self._model.body.operations, self._label)
        return graph

    def _fixed_shape(self, name: str) -> Shape | None:
        """The shape in the file, with an open batch as 1; None if anything else is open."""
        declared = self._model.inputs[name].shape
        if declared is None or any(isinstance(size, str) for size in declared[1:]):
            return None
        return tuple(1 if isinstance(size, str) else size for size in declared)

    def _shape(self, name: str, given: Shape | None) -> Shape:
        declared = self._model.inputs[name].shape
        written = "no shape" if declared is None else f"the shape [{', '.join(map(str, declared))}]"
        shape = self._fixed_shape(name) if given is None else given
        if shape is None:
            raise UsageError(f"{self._label}: input {name!r} has {written}; give --size or input_shapes")
        if min(shape, default=1) < 1 or (declared is not None and len(shape) != len(declared)):
            raise UsageError(f"{self._label}: input {name!r} has {written}, so not {format_shape(shape)}")
        return shape


def _readable(data: memoryview, folder: Path | None) -> Model:
    model, expanded = parse(data, folder), set[str]()
    for _ in range(_MOST_EXPANSIONS):
        if not (more := support.expandable(model) - expanded):
            break
        expanded |= more
        model = parse(data, folder, expanded)
    support.require_supported(model)
    return model
