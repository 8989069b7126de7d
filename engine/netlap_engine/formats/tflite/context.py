"""What the translation of one operator can see and do."""

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import MAX_PIECES, MAX_RANK, Budget, Coded, InPlace, Known, add_constant
from netlap_engine.formats.tflite.model import Operation, Tensor
from netlap_engine.formats.tflite.values import Computed, Constant, Value, file_order, inverse, permuted
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Shape, Weight

ACTIVATIONS = {  # by their numbers in the schema
    1: ops.Activation("relu"),
    2: ops.Activation("clip", -1.0, 1.0),
    3: ops.Activation("clip", 0.0, 6.0),
}


@dataclass(frozen=True)
class Context:
    """Inputs are named by their position. Shapes and axes are the file's, unless an order is given."""

    graph: GraphBuilder
    operation: Operation
    inputs: Sequence[Value | None]
    budget: Budget
    call: Callable[[int, Sequence[Value]], list[Value]]  # a subgraph, by its number

    def __getitem__(self, option: str) -> Any:
        """LiteRT takes zeros for an operator's options if it has none."""
        return self.operation.options.get(option, 0)

    @property
    def count(self) -> int:
        return len(self.inputs)

    @property
    def result(self) -> Tensor:
        require(bool(self.operation.outputs), "it has no output")
        return self.operation.outputs[0]

    def has(self, index: int) -> bool:
        return index < self.count and self.inputs[index] is not None

    def value(self, index: int) -> Value:
        value = self.inputs[index] if index < self.count else None
        require(value is not None, f"it needs input {index}")
        assert value
        return value

    def declared(self, index: int) -> Tensor:
        self.value(index)
        tensor = self.operation.inputs[index]
        assert tensor
        return tensor

    def is_known(self, index: int) -> bool:
        return isinstance(self.value(index), Constant)

    def constant(self, index: int) -> Constant:
        value = self.value(index)
        if not isinstance(value, Constant):
            raise UnsupportedError(f"input {index} must be a constant")
        return value

    def known(self, index: int, order: Shape | None = None) -> Known:
        """With an order, it first gets as many leading axes as that needs."""
        values = self.values_of(self.constant(index))
        return values if order is None else values.reshape(_in_rank(values.shape, order)).transpose(order)

    def values_of(self, constant: Constant) -> Known:
        if not isinstance(constant.stored, Coded):
            return constant.stored
        self.budget.spend(constant.shape)
        return constant.stored.values()

    def shape(self, index: int = 0, rank: int | None = None) -> Shape:
        shape = self.shape_of(self.value(index))
        require(rank in (None, len(shape)), f"input {index} needs {rank} axes, but is {format_shape(shape)}")
        return shape

    def shape_of(self, value: Value) -> Shape:
        return value.shape if isinstance(value, Constant) else value.file_shape(self.graph.shape(value.name))

    def number(self, index: int) -> Any:
        require(self.known(index).size == 1, f"input {index} must be one number")
        return self.known(index).item()

    def integers(self, index: int, count: int | None = None) -> list[int]:
        values = self.known(index)
        require(
            values.dtype.kind in "iu" and values.size <= MAX_PIECES, f"input {index} must be a few integers"
        )
        require(count in (None, values.size), f"input {index} must have {count} values, not {values.size}")
        return list(map(int, values.ravel()))

    def sizes(self, index: int) -> Shape:
        sizes = self.integers(index)
        require(len(sizes) <= MAX_RANK and min(sizes, default=0) >= 0, f"input {index} is not a shape")
        return tuple(sizes)

    def axis(self, axis: int, rank: int | None = None) -> int:
        """Counted from the front, by default of the first input."""
        rank = len(self.shape()) if rank is None else rank
        require(-rank <= axis < rank, f"there is no axis {axis} among {rank}")
        return axis % rank

    def order(self, *indices: int) -> Shape:
        """The order in which these inputs meet with least moving: that of the largest computed one."""
        rank = max(len(self.shape(index)) for index in indices)
        computed = (value for value in map(self.value, indices) if isinstance(value, Computed))
        sizes = [(math.prod(self.shape_of(each)), each.order) for each in computed if len(each.order) == rank]
        return max(sizes, default=(0, file_order(rank)))[1]

    def tensor(self, index: int = 0, order: Shape | None = None) -> str:
        return self.tensor_of(self.value(index), order)

    def tensor_of(self, value: Value, order: Shape | None = None) -> str:
        """As a tensor of the graph, with its axes in that order; it gets leading ones if it has too few."""
        shape = self.shape_of(value)
        order = file_order(len(shape)) if order is None else order
        if isinstance(value, Constant):
            values = self.values_of(value).reshape(_in_rank(shape, order)).transpose(order)
            return add_constant(self.graph, values, (value.key, order))
        if value.imaginary:
            raise UnsupportedError("it does not take complex numbers")
        if len(order) != len(shape):
            value = Computed(
                self.reshape(self.tensor_of(value), _in_rank(shape, order)), file_order(len(order))
            )
        return lowering.transpose(self.graph, value.name, permuted(inverse(value.order), order))

    def filters(self, index: int, order: Shape) -> Weight:
        """A constant with its axes in that order, without a copy, and in int8 if it can be."""
        self.shape(index, len(order))
        constant = self.constant(index)
        if isinstance(constant.stored, Coded) and constant.stored.has_byte_filters(order[0]):
            return constant.stored.filters(lambda codes: codes.transpose(order), (constant.key, order))
        values = self.known(index, order)
        if values.dtype.kind != "f" or not values.size:
            raise UnsupportedError(f"input {index} must hold floating-point numbers, or codes with scales")
        return InPlace(values, (constant.key, order))

    def bias(self, index: int, data: int = 0, filters: int = 1) -> dict[str, Weight]:
        """Integers without scales of their own count in units of the product of those two inputs' scales."""
        if not self.has(index):
            return {}
        values = self.known(index).ravel()
        if values.dtype.kind == "f":
            return {"bias": InPlace(values, (self.constant(index).key, "bias"))}
        factors = [self.declared(index).quantization]
        if factors == [None]:
            factors = [self.declared(data).quantization, self.declared(filters).quantization]
        scales = [each.scales for each in factors if each and len(each.scales) in (1, len(values))]
        require(len(scales) == len(factors), "its bias has no scale")
        with np.errstate(all="ignore"):
            return {"bias": InPlace(math.prod(scales, start=values.astype(np.float32)))}

    def activated(self, x: str) -> str:
        """After the activation that the operator has fused."""
        activation = self.fused_activation()
        if activation and not self.is_float(x):
            return self.clamped(x, int(activation.alpha), int(activation.beta) or None)
        return self.graph.add(activation, x) if activation else x

    def fused_activation(self) -> ops.Activation | None:
        number = self["fused_activation_function"]
        if number and number not in ACTIVATIONS:
            raise UnsupportedError(f"the fused activation {number} is not supported")
        return ACTIVATIONS.get(number)

    def apply(self, kind: str, x: str, alpha: float = 0.0, beta: float = 0.0) -> str:
        return self.graph.add(ops.Activation(kind, alpha, beta), x)

    def combine(self, kind: str, *terms: str) -> str:
        return lowering.combine(self.graph, kind, *terms)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        require(len(shape) <= MAX_RANK, f"its result is over the limit of {MAX_RANK} axes")
        return lowering.reshape(self.graph, x, tuple(shape))

    def without_axes(self, x: Computed, axes: Container[int]) -> Computed:
        """They have size 1. The others stay in their order."""
        kept, shape = [axis for axis in x.order if axis not in axes], self.shape_of(x)
        return Computed(self.reshape(x.name, permuted(shape, kept)), tuple(map(sorted(kept).index, kept)))

    def is_float(self, x: str) -> bool:
        return self.graph.dtype(x) == "float32"

    def like(self, x: str, number: int) -> str:
        """A constant of the type of `x`."""
        dtype = self.graph.dtype(x)
        return lowering.constant(self.graph, np.array(number).astype(dtype), dtype)

    def clamped(self, x: str, low: int, high: int | None) -> str:
        x = self.combine("max", x, self.like(x, low))
        return x if high is None else self.combine("min", x, self.like(x, high))


def _in_rank(shape: Shape, order: Shape) -> Shape:
    require(len(shape) <= len(order), f"{format_shape(shape)} has more than {len(order)} axes")
    return (1,) * (len(order) - len(shape)) + shape
