"""What the translation of one node can see and do."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES, MAX_RANK, Budget, Coded, InPlace, Known, add_constant
from netlap_engine.formats.onnx.reading.codes import Codes
from netlap_engine.formats.onnx.reading.model import Body, Operation
from netlap_engine.formats.onnx.reading.tensors import held_as, widened
from netlap_engine.graph import GraphBuilder, Op, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape, Weight

Value = str | Known  # a tensor of the graph, by name, or values that are known already


class NeedsConstants(UnsupportedError):
    """The model could be read if some of its inputs were fixed."""


class Inline(Protocol):
    def __call__(
        self, body: Body, arguments: Sequence[Value], label: str, guard: str | None = None
    ) -> list[Value]:
        """Translate a subgraph once, under names that begin with `label`. It counts only if `guard` holds."""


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
    inline: Inline
    guard: str | None = None  # a truth value, without which the node's results are thrown away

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
            raise NeedsConstants(f"its input {index} must be a constant")
        return value

    def shape(self, index: int = 0) -> Shape:
        coded = self.coded(index)
        return self.shape_of(coded.codes if coded else self.value(index))

    def shape_of(self, value: Value) -> Shape:
        return self.graph.shape(value) if isinstance(value, str) else value.shape

    def dtype(self, index: int = 0) -> str:
        return "float32" if self.coded(index) else self.dtype_of(self.value(index))

    def dtype_of(self, value: Value) -> str:
        return self.graph.dtype(value) if isinstance(value, str) else held_as(value.dtype)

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
        return InPlace(values, (self.key(index), form, values.shape))

    def filters(self, form: str = "", change: Callable[[Known], Known] = np.asarray, axis: int = 0) -> Weight:
        """As `weight`, for a product's second input, but in int8 if it can be. `change` puts `axis` first."""
        coded = self.coded(1)
        if coded is None or not coded.has_byte_filters(axis):
            return self.weight(1, form, change)
        return coded.filters(change, (self.key(1), form))

    def vector(self, index: int) -> Weight:
        return self.weight(index, "flat", np.ravel)

    def key(self, index: int) -> Hashable:
        return self.key_of(self.operation.inputs[index])

    def tensor(self, index: int = 0) -> str:
        """An input as a tensor of the graph."""
        value = self.value(index)
        return value if isinstance(value, str) else add_constant(self.graph, value, self.key(index))

    def tensor_of(self, value: Value) -> str:
        return value if isinstance(value, str) else add_constant(self.graph, value, object())

    def cast(self, x: str, dtype: str = "float32") -> str:
        return lowering.cast(self.graph, x, dtype)

    def like(self, x: str, number: float) -> str:
        """A scalar of that tensor's type."""
        return lowering.constant(self.graph, number, self.graph.dtype(x))

    def where(self, condition: str, yes: str, no: str) -> str:
        return self.graph.add(ops.Where(), condition, yes, no)

    def apply(self, kind: str, x: str, alpha: float = 0.0, beta: float = 0.0) -> str:
        return self.graph.add(ops.Activation(kind, alpha, beta), x)

    def combine(self, kind: str, *terms: str) -> str:
        return lowering.combine(self.graph, kind, *terms)

    def move(self, op: Op, *values: Value) -> Value:
        """Apply an operator that only moves values: at once, and in their own type, if they are known."""
        names = [value for value in values if isinstance(value, str)]
        if names and isinstance(op, ops.Slice) and not all(op.ranges):  # as in a roll by 0; Concat drops it
            return np.empty(tuple(map(len, op.ranges)), self.graph.dtype(names[0]))
        if names:
            return self.graph.add(op, *map(self.tensor_of, values))
        arrays = [value for value in values if not isinstance(value, str)]
        if all(array.size for array in arrays) and not isinstance(op, ops.Slice):  # a slice may be empty
            shape = op.infer([array.shape for array in arrays], {})
            if not op.is_view or not arrays[0].flags.c_contiguous:
                self.budget.spend(shape)
        if isinstance(op, ops.Pad | ops.ScatterND | ops.ScatterElements | ops.CumSum):  # may outgrow float16
            arrays = list(map(widened, arrays))
        return np.asarray(op.reference(arrays, {}))

    def reshape(self, value: Value, shape: Sequence[int]) -> Value:
        own = self.shape_of(value)
        require(
            math.prod(own) == math.prod(shape), f"{format_shape(own)} cannot become {format_shape(shape)}"
        )
        require(len(shape) <= MAX_RANK, f"its result is over the limit of {MAX_RANK} axes")
        return value if self.shape_of(value) == tuple(shape) else self.move(ops.Reshape(tuple(shape)), value)

    def cut(self, value: Value, axis: int, kept: range) -> Value:
        shape = self.shape_of(value)
        return value if kept == range(shape[axis]) else self.move(ops.Slice.along(shape, axis, kept), value)

    def join(self, parts: Sequence[Value], axis: int) -> Value:
        return parts[0] if len(parts) == 1 else self.move(ops.Concat(axis), *parts)
