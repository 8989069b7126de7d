"""The ONNX graph being written."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from netlap_engine.formats.table import format_named
from netlap_engine.graph import Graph, Node
from netlap_engine.weights import Quantized, ScaledRows, Shape, Stored, Weight


@dataclass(frozen=True)
class Value:
    """An ONNX tensor."""

    name: str
    shape: Shape


@dataclass(frozen=True)
class Initializer:
    """A weight, which is read only when the file is written."""

    name: str
    weight: Weight
    shape: Shape
    dtype: str
    transposed: bool


def type_number(dtype: str) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Draft:
    """Each of our tensors is held in whatever shape its operator gave, and reshaped when a reader needs
    another. Thus a chain of dense layers has no Reshape between them."""

    def __init__(self, graph: Graph, weight_dtype: str, opset: int) -> None:
        self.graph = graph
        self.opset = opset
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.initializers: list[Initializer] = []
        self.batch_axes = 0 if format_named(graph.metadata.get("format")).has_batch else 1
        self._weight_dtype = weight_dtype
        self._held = {name: Value(name, self.shape(name)) for name in graph.inputs}
        self._views: dict[tuple[str, Shape], str] = {}
        self._weights: dict[object, str] = {}
        self._stem = ""
        self._count = 0
        self._first_node = 0

    def shape(self, tensor: str) -> Shape:
        """A tensor's shape in the file, where images have a batch axis."""
        return (1,) * self.batch_axes + self.graph.shape(tensor)

    def held(self, tensor: str) -> Value:
        return self._held[tensor]

    def read(self, tensor: str, shape: Shape | None = None) -> str:
        """The ONNX tensor that has these values in `shape`, by default their own."""
        return self.reshape(self._held[tensor], self.shape(tensor) if shape is None else shape)

    def reshape(self, value: Value, shape: Shape) -> str:
        if value.shape == shape:
            return value.name
        if (value.name, shape) not in self._views:
            self._views[value.name, shape] = self.add("Reshape", value.name, self.integers(shape))
        return self._views[value.name, shape]

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(1, op_type, *inputs, **attributes)[0]

    def add_many(self, count: int, op_type: str, *inputs: str, **attributes: Any) -> list[str]:
        outputs = [self._new_name() for _ in range(count)]
        self.nodes.append(onnx.helper.make_node(op_type, inputs, outputs, outputs[0], **attributes))
        return outputs

    def integers(self, values: Sequence[int]) -> str:
        return self.constant(np.array(values, np.int64))

    def number(self, value: float, dtype: str = "float32") -> str:
        return self.constant(np.array(value, dtype))

    def cast(self, x: str, dtype: str) -> str:
        return self.add("Cast", x, to=type_number(dtype))

    def constant(self, values: NDArray[Any]) -> str:
        self.constants.append(onnx.numpy_helper.from_array(values, self._new_name()))
        return self.constants[-1].name

    def weights(self, node: Node, *roles: str) -> list[str]:
        return [self.weight(node, role) for role in roles if role in node.weights]

    def weight(self, node: Node, role: str, shape: Shape | None = None, *, transposed: bool = False) -> str:
        """An initializer. Only matrices and filters get the narrow type: the rest is small and delicate."""
        weight = node.weights[role]
        shape = weight.shape if shape is None else shape
        key = (weight.key, shape, transposed)
        if key not in self._weights and isinstance(weight, Quantized) and self._weight_dtype == "int8":
            self._weights[key] = self._dequantized(weight, shape, transposed)
        elif key not in self._weights:
            dtype = "float16" if role == "weight" and self._weight_dtype == "float16" else weight.dtype
            name = self._new_name()
            self.initializers.append(Initializer(name, weight, shape, dtype, transposed))
            self._weights[key] = name if dtype == weight.dtype else self.cast(name, "float32")
        return self._weights[key]

    def _dequantized(self, weight: Quantized, shape: Shape, transposed: bool) -> str:
        name, steps = self._new_name(), weight.steps.load()
        signed = ScaledRows(weight.codes, Stored(np.sign(steps)))  # scales must be positive
        self.initializers.append(Initializer(name, signed, shape, "int8", transposed))
        scales = self.constant(np.where(steps == 0, np.float32(1), np.abs(steps)))
        zeros = self.constant(np.zeros(len(steps), np.int8))
        return self.add("DequantizeLinear", name, scales, zeros, axis=int(transposed))

    def begin(self, node: Node) -> None:
        self._stem = node.name
        self._first_node = len(self.nodes)

    def end(self, node: Node, value: Value) -> None:
        """Record a node's result, under the node's name wherever the file has a tensor for it."""
        is_output = node.name in self.graph.outputs
        if is_output:
            value = Value(self.reshape(value, self.shape(node.name)), self.shape(node.name))
        is_new = len(self.nodes) > self._first_node and list(self.nodes[-1].output) == [value.name]
        if is_output and not is_new:
            self.add("Identity", value.name)
        if is_output or is_new:
            last = self.nodes[-1]
            if last.op_type == "Reshape":
                self._views.pop((last.input[0], value.shape), None)
            last.name = last.output[0] = node.name
            value = Value(node.name, value.shape)
        self._held[node.name] = value

    def _new_name(self) -> str:
        self._count += 1
        name = f"{self._stem}:{self._count}"
        return self._new_name() if name in self.graph.tensors else name
