"""The contents of a TFLite file as plain data, read through the classes that its schema generates.

Those follow offsets without checking them, so all is read here, at once, and any slip means damage.
"""

import functools
import re
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import tflite
from numpy.typing import NDArray

from netlap_engine.errors import ModelError
from netlap_engine.formats.constants import MAX_RANK
from netlap_engine.weights import Shape

MAX_ITEMS = 1_000_000  # tensors and operators
DAMAGED = "this TFLite model is cut short or damaged"
_Item = TypeVar("_Item")


def _names(enumeration: type) -> dict[int, str]:
    return {number: name for name, number in vars(enumeration).items() if isinstance(number, int)}


_OPERATORS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_OPTIONS, _LATER_OPTIONS = _names(tflite.BuiltinOptions), _names(tflite.BuiltinOptions2)
_INDEX_VECTORS = _names(tflite.SparseIndexVector)


@dataclass(frozen=True)
class Quantization:
    """A code stands for scale * (code - zero point). Several scales run along `axis`."""

    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int


@dataclass(frozen=True)
class Level:
    """One axis of a sparse tensor: dense, or compressed as the rows of a CSR matrix are."""

    dense_size: int
    segments: NDArray[Any] | None
    indices: NDArray[Any] | None


@dataclass(frozen=True)
class Sparsity:
    order: Shape  # in which the levels run over the axes, and then over the axes of a block
    blocked_axes: Shape
    levels: tuple[Level, ...]


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str  # made unique in its subgraph
    type: str
    shape: Shape
    signature: Shape  # the shape with -1 for each open axis
    data: memoryview | None
    quantization: Quantization | None
    sparsity: Sparsity | None
    is_variable: bool  # the state of a recurrent layer

    @property
    def is_quantized(self) -> bool:
        """Converters leave scales on other tensors too, where they mean nothing."""
        return self.quantization is not None and self.type in ("int4", "int8", "uint8", "int16")


@dataclass(frozen=True)
class Operation:
    type: str
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Mapping[str, Any]  # by the schema's names
    custom_options: bytes


@dataclass(frozen=True)
class Subgraph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]
    operations: tuple[Operation, ...]


def parse(data: memoryview) -> list[Subgraph]:
    """The first is the one that runs."""
    if bytes(data[4:8]) != b"TFL3":
        raise ModelError("this is not a TFLite model, which has TFL3 at its fifth byte")
    try:
        return _subgraphs(tflite.Model.GetRootAs(data), data)
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, AttributeError):
        raise ModelError(DAMAGED) from None


def _subgraphs(model: Any, data: memoryview) -> list[Subgraph]:
    types = [_operator_type(code) for code in _items(model.OperatorCodes, model.OperatorCodesLength())]
    buffers = [_buffer(each, data) for each in _items(model.Buffers, model.BuffersLength())]
    written = _items(model.Subgraphs, model.SubgraphsLength())
    _require_few(sum(each.TensorsLength() + each.OperatorsLength() for each in written))
    if not written[0].OutputsLength():
        raise ModelError("the model has no outputs")
    return [_subgraph(each, types, buffers) for each in written]


def _subgraph(graph: Any, types: list[str], buffers: list[memoryview | None]) -> Subgraph:
    inputs, outputs = _numbers(graph.InputsAsNumpy()), _numbers(graph.OutputsAsNumpy())
    written = _items(graph.Tensors, graph.TensorsLength())
    names = _distinct_names([_text(each.Name()) for each in written], first=(*inputs, *outputs))
    tensors = {index: _tensor(each, names[index], buffers) for index, each in enumerate(written)}
    return Subgraph(
        tuple(tensors[index] for index in inputs),
        tuple(tensors[index] for index in outputs),
        tuple(tensors.values()),
        tuple(_operation(each, types, tensors) for each in _items(graph.Operators, graph.OperatorsLength())),
    )


def _require_few(count: int) -> None:
    if count > MAX_ITEMS:
        raise ModelError(f"it is damaged, or over the limit of {MAX_ITEMS:,} tensors and operators")


def _items(item: Callable[[int], _Item], count: int) -> list[_Item]:
    _require_few(count)
    return list(map(item, range(count)))


def _array(vector: NDArray[Any] | int) -> NDArray[Any]:
    """The generated classes give 0 for a vector that is absent."""
    return np.zeros(0, np.uint8) if isinstance(vector, int) else vector


def _numbers(vector: NDArray[Any] | int) -> tuple[Any, ...]:
    return tuple(_items(_array(vector).item, len(_array(vector))))


def _text(written: bytes | None) -> str:
    return (written or b"").decode(errors="backslashreplace")


def _distinct_names(written: list[str], first: tuple[int, ...]) -> dict[int, str]:
    """Tensors go by their numbers, so nothing makes names unique. Inputs and outputs keep theirs."""
    names: dict[int, str] = {}
    taken = set()
    for index in dict.fromkeys((*first, *range(len(written)))):
        name = written[index] or f"tensor_{index}"
        while name in taken:
            name = f"{name}@{index}"
        taken.add(name)
        names[index] = name
    return names


def _operator_type(code: Any) -> str:
    """Early files have only the old field, of one byte; later ones have both."""
    number = max(code.DeprecatedBuiltinCode(), code.BuiltinCode())
    if number == tflite.BuiltinOperator.CUSTOM:
        return _text(code.CustomCode())[:80]
    return _OPERATORS.get(number, f"operator number {number}")


def _buffer(buffer: Any, data: memoryview) -> memoryview | None:
    """A model over 2 GB has its buffers after the flatbuffer, each at an offset above 1."""
    if (start := buffer.Offset()) <= 1:
        return _array(buffer.DataAsNumpy()).data or None
    if start + buffer.Size() > len(data):
        raise ModelError(DAMAGED)
    return data[start : start + buffer.Size()] or None


def _tensor(tensor: Any, name: str, buffers: list[memoryview | None]) -> Tensor:
    shape = _numbers(tensor.ShapeAsNumpy())
    signature = _numbers(tensor.ShapeSignatureAsNumpy()) or shape
    if len(shape) > MAX_RANK or len(signature) != len(shape) or min(shape, default=0) < 0:
        raise ModelError(f"the shape of {name[:80]!r} is damaged, or over the limit of {MAX_RANK} axes")
    return Tensor(
        name,
        _TYPES.get(tensor.Type(), f"number {tensor.Type()}").lower(),
        shape,
        signature,
        buffers[tensor.Buffer()] if tensor.Buffer() else None,
        _quantization(tensor.Quantization()),
        _sparsity(tensor.Sparsity()),
        tensor.IsVariable(),
    )


def _quantization(written: Any) -> Quantization | None:
    if written is None or not _array(written.ScaleAsNumpy()).any():
        return None
    zero_points = _array(written.ZeroPointAsNumpy()).astype(np.int64)
    return Quantization(np.array(written.ScaleAsNumpy()), zero_points, written.QuantizedDimension())


def _sparsity(written: Any) -> Sparsity | None:
    if written is None:
        return None
    levels = tuple(map(_level, _items(written.DimMetadata, written.DimMetadataLength())))
    return Sparsity(_numbers(written.TraversalOrderAsNumpy()), _numbers(written.BlockMapAsNumpy()), levels)


def _level(written: Any) -> Level:
    if written.Format() == tflite.DimensionType.DENSE:
        return Level(written.DenseSize(), None, None)
    segments = _member(_INDEX_VECTORS[written.ArraySegmentsType()], written.ArraySegments())
    indices = _member(_INDEX_VECTORS[written.ArrayIndicesType()], written.ArrayIndices())
    return Level(0, _array(segments.ValuesAsNumpy()), _array(indices.ValuesAsNumpy()))


def _member(kind: str, table: Any) -> Any:
    """What a union holds."""
    member = getattr(tflite, kind)()
    member.Init(table.Bytes, table.Pos)
    return member


def _operation(operator: Any, types: list[str], tensors: Mapping[int, Tensor]) -> Operation:
    kind, table = _OPTIONS.get(operator.BuiltinOptionsType(), "NONE"), operator.BuiltinOptions()
    if kind == "NONE":
        kind, table = _LATER_OPTIONS.get(operator.BuiltinOptions2Type(), "NONE"), operator.BuiltinOptions2()
    return Operation(
        types[operator.OpcodeIndex()],
        tuple(None if index == -1 else tensors[index] for index in _numbers(operator.InputsAsNumpy())),
        tuple(tensors[index] for index in _numbers(operator.OutputsAsNumpy())),
        {} if kind == "NONE" or table is None else _options(_member(kind, table)),
        _array(operator.CustomOptionsAsNumpy()).tobytes(),
    )


def _options(written: Any) -> dict[str, Any]:
    return {
        name: _numbers(read(written)) if is_vector else read(written)
        for name, read, is_vector in _fields(written.__class__)
    }


@functools.cache
def _fields(generated: type) -> list[tuple[str, Callable[[Any], Any], bool]]:
    """Each field's name in the schema, the method that reads it, and whether it is a vector."""
    methods = {name: each for name, each in vars(generated).items() if callable(each) and name != "Init"}
    helpers = {name + suffix for name in methods for suffix in ("AsNumpy", "Length", "IsNone")}
    return [
        (re.sub("(?<!^)(?=[A-Z])", "_", name).lower(), vector or read, vector is not None)
        for name, read in methods.items()
        if name not in helpers
        for vector in [methods.get(f"{name}AsNumpy")]
    ]
