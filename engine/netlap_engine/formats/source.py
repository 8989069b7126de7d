"""What every reader makes of a model file, and how it says where a fault lies."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from netlap_engine.errors import ModelError, UnsupportedError, UsageError
from netlap_engine.graph import Graph, format_shape
from netlap_engine.weights import Shape


class Source(Protocol):
    """A parsed model, from which a graph can be built for any input size."""

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def metadata(self) -> Mapping[str, object]: ...

    def build(self, input_shapes: Mapping[str, Shape]) -> Graph:
        """Inputs not named keep the file's shape. Weights that no file gives are `Unset`."""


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
