"""The judge's outputs, whole or sampled."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from netlap.shapes import Array
from netlap_engine import Graph
from netlap_engine.internal import inspection

REFERENCE = "reference"
_BLOCKS = 256
_BEST_BOXES = 64


@dataclass(frozen=True)
class Output:
    name: str
    size: int
    scale: float  # the largest magnitude; of what went into it, if it is a softmax or has scores
    softmax: bool
    values: Array  # flat: all of them, or what `sample` keeps
    boxes: bool = False  # a detection layer's rows, best first; `values` holds the best of them
    scores: Array | None = None  # if the values are places of the best of these, along their middle axis
    noise: float = 0.0  # the error that rounding only the input and sums makes, once that has been tried
    int8_cosine: float = 1.0  # that of the int8 reference with it, once that has been tried

    @property
    def is_sampled(self) -> bool:
        return not self.boxes and self.values.size != self.size


@dataclass(frozen=True)
class Expected:
    outputs: tuple[Output, ...]
    signature: tuple[float, ...] = ()  # of the weights and input that shipped samples were made from
    quantized: Expected | None = None  # the int8 reference's, for an engine that runs the same int8 model
    judge: str = REFERENCE
    rounds_inside: bool = False  # the model quantises as it goes, and there is no float form to compare with
    halves: bool = False  # the file asks for 16-bit floats, so an engine may round to them in fp32 too
    tolerance: float | None = None  # the user's

    @classmethod
    def of(cls, graph: Graph, tensors: Mapping[str, Array]) -> Expected:
        """`tensors` holds those that `tensors_to_judge` names."""
        before, rankings = inspection.softmax_inputs(graph), inspection.rankings(graph)
        detections = inspection.detection_inputs(graph)
        outputs = []
        for name in graph.outputs:
            output = _plain(name, tensors[name])
            if name in detections:
                best = tensors[name][np.argsort(-tensors[name][:, 1], kind="stable")[:_BEST_BOXES]]
                output = replace(output, scale=1.0, values=best.ravel(), boxes=True)
            elif name in before:
                output = replace(output, scale=_largest(tensors[before[name]]), softmax=True)
            elif name in rankings:
                source, shape = rankings[name]
                output = replace(
                    output, scale=_largest(tensors[source]), scores=tensors[source].reshape(shape)
                )
            outputs.append(output)
        return cls(tuple(outputs))

    @classmethod
    def by(cls, judge: str, outputs: Mapping[str, Array]) -> Expected:
        """Of a model that only another engine understands."""
        return cls(tuple(_plain(name, array) for name, array in outputs.items()), judge=judge)

    @property
    def is_sampled(self) -> bool:
        return any(output.is_sampled for output in self.outputs)

    def sampled(self, signature: Sequence[float]) -> Expected:
        return Expected(tuple(replace(o, values=sample(o.values)) for o in self.outputs), tuple(signature))

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {
            "names": np.array([output.name for output in self.outputs]),
            "facts": np.array([(output.size, output.scale, output.softmax) for output in self.outputs]),
            "boxes": np.array([output.boxes for output in self.outputs]),
            "signature": np.array(self.signature),
            "judge": np.array(self.judge),
            **{f"scores_{i}": o.scores for i, o in enumerate(self.outputs) if o.scores is not None},
        }
        file = io.BytesIO()
        np.savez(file, *(output.values for output in self.outputs), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Expected:
        with np.load(io.BytesIO(data)) as arrays:
            rows = zip(*(arrays[column].tolist() for column in ("names", "facts", "boxes")), strict=True)
            outputs = tuple(
                Output(
                    name,
                    int(size),
                    scale,
                    bool(softmax),
                    arrays[f"arr_{i}"],
                    boxes,
                    arrays.get(f"scores_{i}"),
                )
                for i, (name, (size, scale, softmax), boxes) in enumerate(rows)
            )
            return cls(
                outputs, tuple(arrays["signature"].tolist()), judge=str(arrays.get("judge", REFERENCE))
            )


def tensors_to_judge(graph: Graph) -> list[str]:
    scores = (source for source, _ in inspection.rankings(graph).values())
    return [*graph.outputs, *inspection.softmax_inputs(graph).values(), *scores]


def flat(values: object) -> Array:
    """Floats of any width as float32, and whatever is no number as its text."""
    array = np.asarray(values).ravel()
    if array.dtype.kind in "iub":
        return array
    if array.dtype.kind in "OUS":
        return array.astype(str)
    return (
        np.stack([array.real, array.imag], 1).ravel()
        if array.dtype.kind == "c"
        else array.astype(np.float32, copy=False)
    )


def sample(values: Array) -> Array:
    """The first, least, greatest and mean value of each of 256 blocks, so that every value has a say.

    None of the four can differ by more than the largest error in its block.
    """
    if values.size <= 4 * _BLOCKS:
        return values
    edges = np.arange(_BLOCKS + 1, dtype=np.int64) * values.size // _BLOCKS
    starts = edges[:-1].astype(np.intp)
    means = np.add.reduceat(values, starts, dtype=np.float64) / np.diff(edges)
    parts = values[starts], np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts), means
    return np.concatenate(parts).astype(np.float32)


def _plain(name: str, array: Array) -> Output:
    values = flat(array)
    return Output(name, values.size, _largest(values), False, values)


def _largest(values: Array) -> float:
    if values.dtype.kind == "U":
        return 1.0
    return float(np.abs(values.astype(np.float32, copy=False)).max(initial=0, where=np.isfinite(values)))
