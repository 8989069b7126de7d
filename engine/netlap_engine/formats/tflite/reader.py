"""A TFLite model as a graph for any input size."""

import contextlib
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from netlap_engine.errors import UnsupportedError, UsageError
from netlap_engine.formats.files import map_file
from netlap_engine.formats.onnx.reading import patterns
from netlap_engine.formats.source import blame
from netlap_engine.formats.tflite.model import Subgraph, Tensor, parse
from netlap_engine.formats.tflite.operators import operator_for
from netlap_engine.formats.tflite.translation import Translation
from netlap_engine.graph import Graph, format_shape
from netlap_engine.weights import Shape, Values


class TfliteSource:
    def __init__(self, model: Path | bytes) -> None:
        data, self._key = map_file(model) if isinstance(model, Path) else (model, object())
        self._label = str(model) if isinstance(model, Path) else "the TFLite model"
        with blame(self._label):
            self._subgraphs = parse(memoryview(data))
            _require_support(self._subgraphs)
        self._inputs = {tensor.name: tensor for tensor in self._subgraphs[0].inputs}
        self.inputs = tuple(self._inputs)
        self.metadata: dict[str, object] = {"format": "tflite", "weights": "file"}
        # So that loading reports every fault that it can.
        self._as_written = None
        if all(map(_has_size, self._inputs.values())):
            with contextlib.suppress(UnsupportedError):  # which constants for its inputs may yet mend
                self._as_written = self.build_with({}, {})

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        as_written = all(shape == self._inputs[name].shape for name, shape in input_shapes.items())
        return self._as_written if self._as_written and as_written else self.build_with(input_shapes, {})

    def build_with(self, input_shapes: Mapping[str, Shape], constants: Mapping[str, Values]) -> Graph:
        given = {name: values.shape for name, values in constants.items() if values.size > 1} | dict(
            input_shapes
        )
        shapes = {tensor: self._shape(tensor, given.get(name)) for name, tensor in self._inputs.items()}
        with blame(self._label):
            return patterns.recognise(
                Translation(self._subgraphs, self._key).graph(shapes, constants, self.metadata)
            )

    def _shape(self, tensor: Tensor, given: Shape | None) -> Shape:
        sizes = ", ".join("?" if size < 0 else str(size) for size in tensor.signature)
        written = f"{self._label}: input {tensor.name!r} has the shape [{sizes}]"
        if given is None and not _has_size(tensor):
            raise UsageError(f"{written}; give --size, --shape or input_shapes")
        if given is not None and (min(given, default=1) < 1 or len(given) != len(tensor.shape)):
            raise UsageError(f"{written}, so not {format_shape(given)}")
        return tensor.shape if given is None else given


def _has_size(tensor: Tensor) -> bool:
    """The converter writes 1 for an open axis, which is a fair guess only for the batch."""
    return (-1, 1) not in zip(tensor.signature[1:], tensor.shape[1:], strict=True)


def _require_support(subgraphs: Sequence[Subgraph]) -> None:
    """One error for all the operators that we lack, in the subgraphs that the first one calls."""
    missing, reached = Counter[str](), [0]
    for number in reached:
        for operation in subgraphs[number].operations:
            if operator_for(operation) is None:
                missing[operation.type] += 1
            called = {value for name, value in operation.options.items() if name.endswith("subgraph_index")}
            reached += sorted(called.intersection(range(len(subgraphs))).difference(reached))
    if missing:
        listed = (kind if count == 1 else f"{kind} ({count} times)" for kind, count in missing.items())
        raise UnsupportedError(f"not supported: {'; '.join(listed)}")
