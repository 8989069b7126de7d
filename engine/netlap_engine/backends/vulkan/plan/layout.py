"""Where tensors lie in GPU memory; shaders/common.glsl sketches the layout."""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.ops import Grid
from netlap_engine.weights import Shape

VECTOR_BYTES = 16
HOLE = -1

Addresses = NDArray[np.int32]  # for each value of a tensor, its position in a block, or HOLE
Content = Callable[[], Iterable[NDArray[Any]]]  # a block's bytes, piece by piece


def power_of_two_within(limit: int) -> int:
    return 1 << (max(limit, 1).bit_length() - 1)


@dataclass(frozen=True)
class Storage:
    """How values are held: as floats, as halves, or as the codes of a grid."""

    precision: str
    grid: Grid | None = None

    @property
    def bits(self) -> int:
        return {"fp32": 32, "fp16": 16, "int8": 8}[self.precision]

    @property
    def vector(self) -> int:
        """The values in one."""
        return 8 * VECTOR_BYTES // self.bits


FLOATS, HALVES = Storage("fp32"), Storage("fp16")


class Region(enum.Enum):
    ARENA = enum.auto()  # activations; those never alive together share space
    WEIGHTS = enum.auto()  # shared among runners of the same weights
    TABLES = enum.auto()  # a runner's own addresses and counters
    INPUT = enum.auto()
    OUTPUT = enum.auto()


@dataclass(frozen=True, eq=False)
class Block:
    """A range of GPU memory that a shader binds as a whole."""

    region: Region
    nbytes: int
    content: Content | None = None
    key: Hashable = None  # weights with equal keys have equal content


@dataclass(frozen=True)
class View:
    """A tensor as a matrix in a block: `axis` runs along the lanes. Offset and pitch count values."""

    block: Block
    shape: Shape
    axis: int
    offset: int
    pitch: int
    storage: Storage

    @property
    def lanes(self) -> int:
        return self.shape[self.axis] if self.shape else 1

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.lanes

    def lane_slice(self, start: int, count: int) -> View:
        shape = (*self.shape[: self.axis], count, *self.shape[self.axis + 1 :])
        return replace(self, shape=shape, offset=self.offset + start)

    def term(self) -> Term:
        starts = np.arange(self.rows, dtype=np.int32) * self.pitch + self.offset
        outer = math.prod(self.shape[: self.axis])
        addresses = starts.reshape(outer, 1, -1) + np.arange(self.lanes, dtype=np.int32)[:, None]
        return Term(self, addresses.reshape(self.shape))


@dataclass(frozen=True, eq=False)
class Term:
    """Values picked out of a view in any order."""

    source: View
    addresses: Addresses

    def as_matrix(self, axis: int) -> Addresses:
        lanes_last = np.moveaxis(np.atleast_1d(self.addresses), axis, -1)
        return lanes_last.reshape(-1, lanes_last.shape[-1])


@dataclass(eq=False)
class Value:
    """A tensor of the graph. Operators that only move values are not run, but change where it is read from.

    It is the sum of its `terms`, whose holes complement each other, until a reader needs it stored. From
    then on it has `views`, one for each lane axis that was asked for.
    """

    name: str
    type: str
    shape: Shape
    terms: tuple[Term, ...] = ()
    views: dict[int, View] = field(default_factory=dict)
    sources: tuple[str, ...] = ()  # the model's layers behind it that no step has accounted for yet

    @classmethod
    def of(cls, view: View, name: str = "", type: str = "") -> Value:
        return cls(name, type, view.shape, views={view.axis: view})

    @property
    def storage(self) -> Storage:
        return (next(iter(self.views.values())) if self.views else self.terms[0].source).storage

    def read(self) -> tuple[Term, ...]:
        return (next(iter(self.views.values())).term(),) if self.views else self.terms

    def moved(self, move: Callable[[Addresses], Any]) -> Value:
        """`move` does to an array of addresses what is to be done to the values."""
        terms = [Term(term.source, np.asarray(move(term.addresses))) for term in self.read()]
        present = tuple(term for term in terms if term.addresses.max() != HOLE) or (terms[0],)
        return Value(self.name, self.type, terms[0].addresses.shape, present, sources=self.take_sources())

    def take_sources(self) -> tuple[str, ...]:
        sources, self.sources = self.sources, ()
        return sources


def merge_terms(terms: Iterable[Term]) -> tuple[Term, ...]:
    """Terms that pick from the same view become one."""
    merged: dict[View, Addresses] = {}
    for term in terms:
        earlier = merged.get(term.source)
        merged[term.source] = term.addresses if earlier is None else np.maximum(earlier, term.addresses)
    return tuple(Term(source, addresses) for source, addresses in merged.items())
