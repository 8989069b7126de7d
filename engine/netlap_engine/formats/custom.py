"""Operators that users write in Python, and how a reader adds one to a graph."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UsageError
from netlap_engine.formats import lowering
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.weights import Array, Shape, Weight

Attributes = Mapping[Any, Any]
Compute = Callable[[list[Array], Attributes], Any]
ShapeRule = Callable[[list[Shape], Attributes], Sequence[Sequence[int]]]


@dataclass(frozen=True)
class _Registration:
    compute: Compute
    output_shapes: ShapeRule | None
    weight_shapes: ShapeRule | None


_REGISTERED: dict[str, _Registration] = {}


def register_operator(
    type_name: str,
    compute: Compute,
    *,
    output_shapes: ShapeRule | None = None,
    weight_shapes: ShapeRule | None = None,
) -> None:
    """Have `compute(inputs, attributes)` run the layers of this type. Call it before `load`.

    It gets a list of float32 arrays, and returns one array or a list with one for each output.
    `output_shapes(input_shapes, attributes)` lists the outputs' shapes; without it, each is the first
    input's. `weight_shapes(input_shapes, attributes)` lists the arrays that the layer has in a Darknet or
    ncnn weights file, which `compute` gets after its inputs.
    """
    if not isinstance(type_name, str) or not type_name:
        raise UsageError(f"an operator's type name must be some text, not {type_name!r}")
    rules = [rule for rule in (output_shapes, weight_shapes) if rule is not None]
    if not all(map(callable, (compute, *rules))):
        raise UsageError(f"operator {type_name}: compute, output_shapes and weight_shapes must be functions")
    _REGISTERED[type_name] = _Registration(compute, output_shapes, weight_shapes)


def is_registered(type_name: str) -> bool:
    """Readers ask this first: a registered operator replaces the built-in one of that name."""
    return type_name in _REGISTERED


def add(
    graph: GraphBuilder,
    type_name: str,
    inputs: Sequence[str],
    attributes: Attributes,
    output_count: int = 1,
    take: Callable[[Shape], Weight] | None = None,
) -> list[str]:
    """Append a registered operator and return its outputs. `take` reads the weights file's next array."""
    registration = _REGISTERED[type_name]
    attributes = MappingProxyType(dict(attributes))
    operands = [graph.shape(name) for name in inputs]
    weights = {}
    if take is not None and registration.weight_shapes is not None:
        listed = _shapes(registration.weight_shapes(list(operands), attributes), "weight_shapes")
        weights = {f"array_{index}": take(shape or (1,)) for index, shape in enumerate(listed)}
    if registration.output_shapes is None:
        shapes = tuple(operands[:1] * output_count)
    else:
        shapes = _shapes(registration.output_shapes(list(operands), attributes), "output_shapes")
    if not shapes or len(shapes) != output_count:
        raise ModelError(f"it has {output_count} outputs, but output_shapes gives {len(shapes)}")

    inputs = [lowering.cast(graph, name, "float32") for name in inputs]
    joined = graph.add(Custom(type_name, registration.compute, attributes, shapes), *inputs, weights=weights)
    if len(shapes) == 1:
        return [joined]
    outputs, start = [], 0
    for shape in shapes:
        part = lowering.cut(graph, joined, 0, range(start, start + math.prod(shape)))
        outputs.append(lowering.reshape(graph, part, shape))
        start += math.prod(shape)
    return outputs


def _shapes(listed: Sequence[Sequence[int]], rule: str) -> tuple[Shape, ...]:
    try:
        shapes = tuple(tuple(map(operator.index, shape)) for shape in listed)
    except TypeError:
        raise ModelError(
            f"{rule} must return a list of shapes, such as [(3, 8, 8)], not {listed!r}"
        ) from None
    if any(size < 1 for shape in shapes for size in shape):
        raise ModelError(f"{rule} gives an empty shape: {listed!r}")
    return shapes


@dataclass(frozen=True, eq=False)
class Custom(ops.HostOp):
    """A node makes one tensor, so several outputs are laid end to end in a vector and cut apart after it."""

    name: str
    compute: Compute
    attributes: Attributes
    shapes: tuple[Shape, ...]

    @property
    def type(self) -> str:
        return self.name

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return self.shapes[0] if len(self.shapes) == 1 else (sum(map(math.prod, self.shapes)),)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        operands = [array.view() for array in (*inputs, *(weight.load() for weight in weights.values()))]
        for operand in operands:
            operand.flags.writeable = False  # other layers read the same memory
        returned = self.compute(operands, self.attributes)
        results = [
            np.asarray(each) for each in (returned if isinstance(returned, list | tuple) else [returned])
        ]
        if any(result.dtype.kind not in "fiub" for result in results):
            raise UsageError(f"operator {self.name} must return arrays of real numbers")
        if (shapes := tuple(result.shape for result in results)) != self.shapes:
            got, wanted = (", ".join(map(format_shape, each)) for each in (shapes, self.shapes))
            raise UsageError(f"operator {self.name} returned {got or 'nothing'}, but should give {wanted}")
        joined = np.concatenate([result.ravel() for result in results], dtype=np.float32)
        return joined.reshape(self.infer([], {}))
