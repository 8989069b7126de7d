"""Reading and writing at computed places. The operands are data, indices and, for writing, updates.

Indices are int32 or int64. A negative one counts from the end, and one outside its axis is an error.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.errors import UsageError
from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.arithmetic import BINARY_FUNCTIONS
from netlap_engine.ops.checks import common_type, require, require_axis
from netlap_engine.weights import Shape, Values, Weight

Places = tuple[Values | slice, ...]  # an index into the data, as NumPy takes it


class Outside(IndexError):
    """From a reference, which does not know its layer."""

    def __init__(self, index: int, size: int) -> None:
        super().__init__(f"the index {index} is outside an axis of size {size}")


def out_of_range(layer: str, fault: Outside) -> UsageError:
    """What every back end raises."""
    return UsageError(f"{layer}: {fault}; check the inputs that it follows from")


def within(indices: Values, size: int) -> Values:
    if (outside := indices[(indices < -size) | (indices >= size)]).size:
        raise Outside(int(outside[0]), size)
    return indices


class Indexed(Op):
    @abstractmethod
    def picked(self, data: Shape, indices: Shape) -> Shape:
        """The shape of what lies at the places, once the operands are checked."""

    @abstractmethod
    def places(self, data: Shape, indices: Values) -> Places: ...

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        return self.picked(inputs[0], inputs[1])

    def result_type(self, inputs: Sequence[str]) -> str:
        require(inputs[1] in ("int32", "int64"), f"its indices must be int32 or int64, not {inputs[1]}")
        return common_type([inputs[0], *inputs[2:]])

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        return np.asarray(inputs[0][self.places(inputs[0].shape, np.asarray(inputs[1]))])


@dataclass(frozen=True)
class Gather(Indexed):
    """The axes of the indices take the place of `axis`. An embedding gathers from a Constant."""

    axis: int = 0

    def picked(self, data: Shape, indices: Shape) -> Shape:
        require_axis(self.axis, data)
        return (*data[: self.axis], *indices, *data[self.axis + 1 :])

    def places(self, data: Shape, indices: Values) -> Places:
        return (*[slice(None)] * self.axis, within(indices, data[self.axis]))


class _ByElement(Indexed):
    """Each index stands for its own place, but along `axis`."""

    axis: int

    def picked(self, data: Shape, indices: Shape) -> Shape:
        require_axis(self.axis, data)
        require(
            len(indices) == len(data)
            and all(axis == self.axis or size <= data[axis] for axis, size in enumerate(indices)),
            f"indices of shape {format_shape(indices)} do not fit data of shape {format_shape(data)}",
        )
        return indices

    def places(self, data: Shape, indices: Values) -> Places:
        own = np.indices(indices.shape, sparse=True)
        return (*own[: self.axis], within(indices, data[self.axis]), *own[self.axis + 1 :])


class _ByPoint(Indexed):
    """Each row of the indices is a place along the data's first axes, after `batch_dims` that both share."""

    batch_dims: int = 0

    def picked(self, data: Shape, indices: Shape) -> Shape:
        shared = self.batch_dims
        require(
            0 <= shared < len(indices)
            and 1 <= indices[-1] <= len(data) - shared
            and data[:shared] == indices[:shared],
            f"points of shape {format_shape(indices)} do not fit data of shape {format_shape(data)}",
        )
        return (*indices[:-1], *data[shared + indices[-1] :])

    def places(self, data: Shape, indices: Values) -> Places:
        batch = np.indices(indices.shape[:-1], sparse=True)[: self.batch_dims]
        sizes = data[self.batch_dims :]
        return (*batch, *(within(indices[..., axis], sizes[axis]) for axis in range(indices.shape[-1])))


class _Writing(Indexed):
    """A copy of the data, with the updates at the places. A `reduction` combines them; else the last wins."""

    reduction: str | None

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.reduction in (None, "add", "mul", "max", "min"), f"unknown reduction {self.reduction!r}")
        wanted = super().infer(inputs, weights)
        require(
            inputs[2] == wanted,
            f"its updates have shape {format_shape(inputs[2])}, not {format_shape(wanted)}",
        )
        return inputs[0]

    def reference(self, inputs: Sequence[Values], weights: Mapping[str, Weight]) -> Values:
        data, indices, updates = inputs
        result, places = data.copy(), self.places(data.shape, indices)
        if self.reduction is None:
            result[places] = updates
        else:
            with np.errstate(all="ignore"):
                BINARY_FUNCTIONS[self.reduction].at(result, places, updates)
        return result


@dataclass(frozen=True)
class GatherElements(_ByElement):
    axis: int = 0


@dataclass(frozen=True)
class GatherND(_ByPoint):
    batch_dims: int = 0


@dataclass(frozen=True)
class ScatterElements(_Writing, _ByElement):
    axis: int = 0
    reduction: str | None = None


@dataclass(frozen=True)
class ScatterND(_Writing, _ByPoint):
    reduction: str | None = None
