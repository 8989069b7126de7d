"""What the translation of one node can see and do."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.codes import Centred, Coded, Codes
from netlap_engine.formats.onnx.reading.model import Operation
from netlap_engine.formats.onnx.reading.tensors import MAX_RANK, Known, widened
from netlap_engine.graph import GraphBuilder, Op, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Quantized, Shape, Stored, Weight

Value = str | Known  # a tensor of the graph, by name, or values that are known already

MAX_FOLDED_VALUES = 1 << 28  # made in all while a model's constants are computed
MAX_PIECES = 4096  # into which one node may be cut


class Budget:
    """A few bytes of a file can ask for any amount of memory, so folding asks here first."""

    def __init__(self) -> None:
        self._left = MAX_FOLDED_VALUES

    def spend(self, shape: Sequence[int]) -> None:
        require(min(shape, default=0) >= 0, f"the shape {format_shape(shape)} is negative")
        require(len(shape) <= MAX_RANK, f"its result is over the limit of {MAX_RANK} axes")
        self._left -= math.prod(size or 1 for size in shape)
        require(self._left >= 0, f"the computed constants are over the limit of {MAX_FOLDED_VALUES:,} values")


class Values(dict[str, Value]):
    """By the file's names. A quantised constant becomes float when it is first asked for."""

    def __init__(self, given: Mapping[str, Value], codes: Codes, budget: Budget) -> None:
        super().__init__(given)
        self._codes = codes
        self._budget = budget

    def __missing__(self, name: str) -> Value:
        coded = self._codes.constants[name]
        self._budget.spend(coded.codes.shape)
        return self.setdefault(name, coded.values())


class InPlace(Stored):
    """Protobuf puts arrays at any byte, so rows are copied where they are not aligned."""

    def rows(self, start: int, stop: int) -> Array:
        return np.require(super().rows(start, stop), requirements="A")


def add_constant(graph: GraphBuilder, values: Known, key: Hashable, name: str | None = None) -> str:
    if not values.size:
        raise UnsupportedError("tensors without any values are not supported")
    weight = InPlace(np.atleast_1d(values), (key, "", values.shape))
    return graph.add(ops.Constant(values.shape), weights={"value": weight}, name=name)


@dataclass(frozen=True)
class Context:
    """Inputs are named by their position."""

    graph: GraphBuilder
    operation: Operation
    opset: int
    values: Mapping[str, Value]
    key_of: Callable[[str], Hashable]  # what identifies a known tensor's values
    budget: Budget
    codes: Codes

    def __getitem__(self, attribute: str) -> Any:
        """As written, or the standard's default."""
        value = self.get(attribute)
        require(value is not None, f"it needs the attribute {attribute}")
        return value

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.operation.attributes.get(attribute, self.operation.defaults.get(attribute, default))

    @property
    def count(self) -> int:
        return len(self.operation.inputs)

    def has(self, index: int) -> bool:
        return index < self.count and bool(self.operation.inputs[index])

    def value(self, index: int) -> Value:
        require(self.has(index), f"it needs input {index}")
        return self.values[self.operation.inputs[index]]

    def coded(self, index: int) -> Coded | None:
        return self.codes.constants.get(self.operation.inputs[index]) if self.has(index) else None

    def is_known(self, index: int) -> bool:
        return self.coded(index) is not None or not isinstance(self.value(index), str)

    def known(self, index: int) -> Known:
        value = self.value(index)
        if isinstance(value, str):
            raise UnsupportedError(f"input {index} must be a constant")
        return value

    def shape(self, index: int = 0) -> Shape:
        coded = self.coded(index)
        return self.shape_of(coded.codes if coded else self.value(index))

    def shape_of(self, value: Value) -> Shape:
        return self.graph.shape(value) if isinstance(value, str) else value.shape

    def number(self, index: int, default: float) -> float:
        if not self.has(index):
            return default
        require(self.known(index).size == 1, f"input {index} must be one number")
        return float(self.known(index).item())

    def integers(self, index: int, attribute: str = "") -> list[int] | None:
        """An input, which older opsets may have as an attribute; None if it is absent."""
        if not self.has(index):
            return self.get(attribute)  # type: ignore[no-any-return]
        values = self.known(index)
        require(
            values.dtype.kind in "iu" and values.ndim <= 1 and values.size <= MAX_PIECES,
            f"input {index} must be a short list of integers",
        )
        return list(map(int, values.ravel()))

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Counted from the front, by default of the first input."""
        rank = len(self.shape()) if rank is None else rank
        require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
        return axis % rank

    def axes(self, axes: Sequence[int], rank: int | None = None) -> list[int]:
        found = [self.axis(axis, rank) for axis in axes]
        require(len(set(found)) == len(found), f"the axes {list(axes)} repeat")
        return found

    def weight(self, index: int, form: str = "", change: Callable[[Known], Known] = np.asarray) -> Weight:
        """A constant input, without a copy if `change` makes a view. `form` names that change."""
        if self.known(index).dtype.kind != "f" or not self.known(index).size:
            raise UnsupportedError(f"input {index} must hold one or more floating-point numbers")
        values = np.atleast_1d(change(self.known(index)))
        return InPlace(values, (self.key_of(self.operation.inputs[index]), form, values.shape))

    def filters(self, form: str = "", change: Callable[[Known], Known] = np.asarray, axis: int = 0) -> Weight:
        """As `weight`, for a product's second input, but in int8 if it can be. `change` puts `axis` first."""
        coded = self.coded(1)
        if coded is None or not coded.has_byte_filters(axis):
            return self.weight(1, form, change)
        values, key = change(coded.codes), (self.key_of(self.operation.inputs[1]), form)
        steps, zeros = (np.broadcast_to(each.ravel(), len(values)) for each in (coded.scale, coded.zero))
        codes = Stored(values, (*key, "codes", values.shape))
        return Quantized(Centred(codes, zeros) if zeros.any() else codes, Stored(steps, (*key, "steps")))

    def vector(self, index: int) -> Weight:
        return self.weight(index, "flat", np.ravel)

    def tensor(self, index: int = 0, *, any_type: bool = False) -> str:
        """An input as a tensor of the graph, which is float32."""
        value = self.value(index)
        if isinstance(value, str):
            return value
        if value.dtype.kind != "f" and not any_type:
            raise UnsupportedError(f"input {index} holds {value.dtype}, not floating-point numbers")
        return add_constant(self.graph, value, self.key_of(self.operation.inputs[index]))

    def apply(self, kind: str, x: str, alpha: float = 0.0, beta: float = 0.0) -> str:
        return self.graph.add(ops.Activation(kind, alpha, beta), x)

    def combine(self, kind: str, *terms: str) -> str:
        return lowering.combine(self.graph, kind, *terms)

    def move(self, op: Op, *values: Value) -> Value:
        """Apply an operator that only moves values: at once, and in their own type, if they are known."""
        names = [value for value in values if isinstance(value, str)]
        if names and isinstance(op, ops.Slice) and not all(op.ranges):  # as in a roll by 0; Concat drops it
            return np.empty(tuple(map(len, op.ranges)), np.float32)
        if names:
            return self.graph.add(op, *names)
        arrays = [value for value in values if not isinstance(value, str)]
        if all(array.size for array in arrays) and not isinstance(op, ops.Slice):  # a slice may be empty
            shape = op.infer([array.shape for array in arrays], {})
            if isinstance(op, ops.Concat | ops.Pad) or not arrays[0].flags.c_contiguous:
                self.budget.spend(shape)
        if isinstance(op, ops.Pad):  # its value may not fit float16
            arrays = [widened(arrays[0])]
        return np.asarray(op.reference(arrays, {}))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        require(len(shape) <= MAX_RANK, f"its result is over the limit of {MAX_RANK} axes")
        return value if self.shape_of(value) == tuple(shape) else self.move(ops.Reshape(tuple(shape)), value)

    def cut(self, value: Value, axis: int, kept: range) -> Value:
        shape = self.shape_of(value)
        return value if kept == range(shape[axis]) else self.move(ops.Slice.along(shape, axis, kept), value)
