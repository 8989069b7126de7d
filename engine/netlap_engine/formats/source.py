"""What every reader makes of a model file, and how it says where a fault lies."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol, runtime_checkable

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError, UsageError
from netlap_engine.graph import Graph, Node, Tensor, converted, format_shape
from netlap_engine.weights import Shape, Values, as_weight


class Source(Protocol):
    """A parsed model, from which a graph can be built for any input size."""

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def metadata(self) -> Mapping[str, object]: ...

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        """Inputs not named keep the file's shape. Weights that no file gives are `Unset`."""


@runtime_checkable
class Folding(Protocol):
    """A source in whose graph an input's values may decide shapes and branches."""

    def build_with(self, input_shapes: Mapping[str, Shape], constants: Mapping[str, Values]) -> Graph: ...


def build_with_constants(
    source: Source, shapes: Mapping[str, Shape], constants: Mapping[str, Values]
) -> Graph:
    """The graph without the inputs that `constants` fixes."""
    if isinstance(source, Folding):
        return source.build_with(shapes, constants)
    graph = source.build({name: x.shape for name, x in constants.items() if x.size > 1} | dict(shapes))
    nodes = []
    for name, values in constants.items():
        tensor = graph.tensors[name]
        weights = {"value": as_weight(as_constant(name, values, tensor))}
        nodes.append(Node(name, ops.Constant(tensor.shape, tensor.dtype), (), weights, (name,)))
    inputs = tuple(name for name in graph.inputs if name not in constants)
    return replace(graph, inputs=inputs, nodes=(*nodes, *graph.nodes))


def as_constant(name: str, values: Values, tensor: Tensor) -> Values:
    """In the input's type and shape. One number does for any shape that holds one."""
    if values.shape != tensor.shape and not values.size == math.prod(tensor.shape) == 1:
        wanted, given = format_shape(tensor.shape), format_shape(values.shape)
        raise UsageError(f"the constant {name!r} must have shape {wanted}, not {given}")
    return converted(values, tensor.dtype, f"the constant {name!r}").reshape(tensor.shape)


@dataclass(frozen=True)
class Calibrated:
    """The source of a network that was quantised in memory, at one size."""

    graph: Graph

    @property
    def inputs(self) -> tuple[str, ...]:
        return self.graph.inputs

    @property
    def metadata(self) -> Mapping[str, object]:
        return self.graph.metadata

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        for name, shape in input_shapes.items():
            if shape != (own := self.graph.shape(name)):
                raise UsageError(
                    f"the network was quantised with {name!r} of shape {format_shape(own)}; "
                    f"for {format_shape(shape)}, give those input_shapes to quantize"
                )
        return self.graph


@contextlib.contextmanager
def blame(place: str) -> Iterator[None]:
    """Errors about the model that arise in the block begin with `place`."""
    try:
        yield
    except (ModelError, UnsupportedError) as error:
        raise type(error)(f"{place}: {error}") from None
