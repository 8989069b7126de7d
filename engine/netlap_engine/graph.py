"""The format-neutral graph: named tensors, and nodes in an order in which they can run.

Shapes are logical and channel-first. An image is (C, H, W), with any number of leading ones.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine.errors import ModelError, UnsupportedError, UsageError
from netlap_engine.weights import Shape, Values, Weight

MAX_TENSOR_ELEMENTS = 2**31 - 1
INTEGER_TYPES = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
DTYPES = ("float32", "bool", *INTEGER_TYPES)  # of tensors; a precision is only how floats are held


class Op(ABC):
    """An operator with its attributes. Subclasses are frozen dataclasses.

    Passes and back ends go by the traits below. Leaving one out is safe, and only costs speed.
    """

    is_view: ClassVar[bool] = False  # it picks its operand's values at even steps, so it may need no copy
    is_elementwise: ClassVar[bool] = False  # each value comes from those at its own place, after broadcasting
    is_product: ClassVar[bool] = False  # sums of products: the arithmetic that published figures count
    has_filters: ClassVar[bool] = False  # a product with "weight": it takes a residual, and can be int8
    takes_activation: ClassVar[bool] = False  # as its node's epilogue
    keeps_axes: ClassVar[bool] = False  # each axis of the result means what it does in the operands
    on_images: ClassVar[bool] = False  # it wants the channels of a pixel adjacent
    on_rows: ClassVar[bool] = False  # it wants the last axis adjacent

    @property
    def keeps_grid(self) -> bool:
        """Whether quantising its operands gives the same as quantising its result."""
        return self.is_view

    @property
    def keeps_order(self) -> bool:
        """Whether it is elementwise, and the largest value is still the largest afterwards."""
        return False

    def filter_axis(self, output: Shape) -> int:
        """With `has_filters`, the axis of the result that has a position for each row of the weight."""
        return len(output) - 1

    @property
    def type(self) -> str:
        return type(self).__name__

    @abstractmethod
    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        """The output's shape, or a ModelError that says why the operands do not fit."""

    def result_type(self, inputs: Sequence[str]) -> str:
        """One of DTYPES, or an error that says why the operands' types do not fit."""
        for dtype in inputs:
            if dtype != "float32":
                raise UnsupportedError(f"{self.type} computes on floating-point numbers, not on {dtype}")
        return "float32"

    @abstractmethod
    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        """The plain NumPy computation, which every back end is tested against."""

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        """Arithmetic of the textbook algorithm, a multiply-add counting as two."""
        return 0


@dataclass(frozen=True)
class Tensor:
    shape: Shape
    dtype: str = "float32"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Epilogue:
    """Work fused into a node: final(activation(result) + residual, *operands), each part optional."""

    activation: Op | None = None
    residual: str | None = None
    final: Op | None = None
    operands: tuple[str, ...] = ()


@dataclass(frozen=True)
class Node:
    """One operator. It makes one tensor, which has the node's name."""

    name: str
    op: Op
    inputs: tuple[str, ...]
    weights: Mapping[str, Weight] = field(default_factory=dict)
    sources: tuple[str, ...] = ()  # the layers of the model file that it computes
    epilogue: Epilogue = Epilogue()

    @property
    def reads(self) -> tuple[str, ...]:
        residual = self.epilogue.residual
        return (*self.inputs, *(() if residual is None else (residual,)), *self.epilogue.operands)


@dataclass(frozen=True)
class Layer:
    """A layer as the model file has it; several nodes may compute it."""

    name: str
    type: str
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]
    tensors: Mapping[str, Tensor]
    layers: tuple[Layer, ...] = ()
    metadata: Mapping[str, object] = field(default_factory=dict)

    def shape(self, name: str) -> Shape:
        return self.tensors[name].shape

    def dtype(self, name: str) -> str:
        return self.tensors[name].dtype

    @property
    def input_tensors(self) -> dict[str, Tensor]:
        return {name: self.tensors[name] for name in self.inputs}

    def with_nodes(self, nodes: Iterable[Node]) -> Graph:
        return replace(self, nodes=tuple(nodes))

    def readers(self) -> dict[str, list[Node]]:
        """For each tensor, the nodes that read it, once for each time they do."""
        readers = defaultdict(list)
        for node in self.nodes:
            for name in node.reads:
                readers[name].append(node)
        return readers

    def flops(self, node: Node) -> int:
        return node.op.flops([self.shape(name) for name in node.inputs], self.shape(node.name))

    def bytes_moved(self, node: Node) -> int:
        """The least memory traffic: every operand read once and the result written once."""
        tensors = sum(self.tensors[name].nbytes for name in (*node.reads, node.name))
        return tensors + sum(
            weight.size * np.dtype(weight.dtype).itemsize for weight in node.weights.values()
        )


class GraphBuilder:
    """Builds a graph node by node, checking shapes as it goes. It makes up no name that is `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = set(reserved)
        self._inputs: list[str] = []
        self._nodes: list[Node] = []
        self._tensors: dict[str, Tensor] = {}
        self._layers: list[Layer] = []
        self._layer = ""

    def shape(self, name: str) -> Shape:
        return self._tensor(name).shape

    def dtype(self, name: str) -> str:
        return self._tensor(name).dtype

    def input(self, name: str, shape: Sequence[int], dtype: str = "float32") -> str:
        self._declare(name, Tensor(tuple(shape), dtype))
        self._inputs.append(name)
        return name

    def begin_layer(self, name: str, type: str, outputs: Sequence[str]) -> None:
        """Nodes added from here on belong to this layer of the model file."""
        self._layer = name
        self._layers.append(Layer(name, type, tuple(outputs)))

    def resume_layer(self, name: str) -> None:
        """After the layers that lie inside it."""
        self._layer = name

    @property
    def newest(self) -> str | None:
        return self._nodes[-1].name if self._nodes else None

    def add(
        self, op: Op, *inputs: str, weights: Mapping[str, Weight] | None = None, name: str | None = None
    ) -> str:
        """Append a node and return its tensor's name, which is made up unless given."""
        weights = dict(weights or {})
        name = name or unused_name(f"{self._layer}#{len(self._nodes)}", self._taken)
        for weight in weights.values():
            _require_within_limit(weight.shape, "the weights' shape")
        shape = op.infer([*map(self.shape, inputs)], {role: weight.shape for role, weight in weights.items()})
        self._declare(name, Tensor(shape, op.result_type([*map(self.dtype, inputs)])))
        self._nodes.append(Node(name, op, inputs, weights, (self._layer or name,)))
        return name

    def rename_last(self, name: str) -> str:
        """Give the newest node, which nothing reads yet, its final name."""
        node = self._nodes[-1]
        self._declare(name, self._tensors.pop(node.name))
        self._nodes[-1] = replace(node, name=name)
        return name

    def finish(self, outputs: Sequence[str], metadata: Mapping[str, object] | None = None) -> Graph:
        for name in outputs:
            self.shape(name)
        return Graph(
            tuple(self._inputs),
            tuple(self._nodes),
            tuple(outputs),
            dict(self._tensors),
            tuple(self._layers),
            dict(metadata or {}),
        )

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise ModelError(f"no earlier layer makes the tensor {name!r}")
        return self._tensors[name]

    def _declare(self, name: str, tensor: Tensor) -> None:
        shape = tensor.shape
        if tensor.dtype not in DTYPES:
            raise UnsupportedError(f"tensors of type {tensor.dtype} are not supported")
        if name in self._tensors:
            raise ModelError(f"two tensors are named {name!r}")
        if any(size < 1 for size in shape):
            raise ModelError(f"the shape would be {format_shape(shape)}, which holds nothing")
        _require_within_limit(shape, "the shape")
        self._tensors[name] = tensor
        self._taken.add(name)


def _require_within_limit(shape: Shape, what: str) -> None:
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise ModelError(f"{what} {format_shape(shape)} is over the limit of {MAX_TENSOR_ELEMENTS:,} values")


def converted(values: ArrayLike, dtype: str, what: str) -> Values:
    """As generated code reads it. A float tensor takes any real numbers; another, integers that it holds."""
    try:
        array = np.asarray(values)
    except ValueError:
        raise UsageError(f"{what} is not an array: its rows differ in length") from None
    if array.dtype.kind not in ("fiub" if dtype == "float32" else "iub"):
        raise UsageError(
            f"{what} must hold {'real numbers' if dtype == 'float32' else dtype}, not {array.dtype}"
        )
    result = np.require(array, dtype, ["C", "A", "E"])
    if dtype != "float32" and result.dtype != array.dtype and (lost := array[result != array]).size:
        raise UsageError(f"{what} must hold {dtype}, which {lost[0]} does not fit")
    return result


def unused_name(name: str, taken: Container[str]) -> str:
    """For a tensor that we make up. A file that we wrote has such names of its own."""
    while name in taken:
        name += "#"
    return name


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "scalar"
