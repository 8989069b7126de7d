"""The reference's outputs, whole or sampled."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine import Graph
from netlap_engine.internal import inspection

Array = NDArray[Any]

_BLOCKS = 256
_BEST_BOXES = 64


@dataclass(frozen=True)
class Output:
    name: str
    size: int
    scale: float  # the largest magnitude; of what went into it, if a softmax made this output
    softmax: bool
    values: Array  # flat: all of them, or what `sample` keeps
    boxes: bool = False  # a detection layer's rows, best first; `values` holds the best of them

    @property
    def is_sampled(self) -> bool:
        return not self.boxes and self.values.size != self.size


@dataclass(frozen=True)
class Expected:
    outputs: tuple[Output, ...]
    signature: tuple[float, ...] = ()  # of the weights and input that shipped samples were made from
    quantized: Expected | None = None  # the int8 reference's, for an engine that runs the same int8 model

    @classmethod
    def of(cls, graph: Graph, tensors: Mapping[str, Array]) -> Expected:
        """`tensors` holds the graph's outputs and those that `softmax_inputs` names."""
        before = inspection.softmax_inputs(graph)
        detections = inspection.detection_inputs(graph)
        outputs = []
        for name in graph.outputs:
            if name in detections:
                best = tensors[name][np.argsort(-tensors[name][:, 1], kind="stable")[:_BEST_BOXES]]
                outputs.append(Output(name, tensors[name].size, 1.0, False, best.ravel(), boxes=True))
                continue
            scale = float(np.abs(tensors[before.get(name, name)]).max())
            outputs.append(Output(name, tensors[name].size, scale, name in before, tensors[name].ravel()))
        return cls(tuple(outputs))

    def sampled(self, signature: Sequence[float]) -> Expected:
        return Expected(tuple(replace(o, values=sample(o.values)) for o in self.outputs), tuple(signature))

    def to_bytes(self) -> bytes:
        arrays: dict[str, Any] = {
            "names": np.array([output.name for output in self.outputs]),
            "facts": np.array([(output.size, output.scale, output.softmax) for output in self.outputs]),
            "boxes": np.array([output.boxes for output in self.outputs]),
            "signature": np.array(self.signature),
        }
        file = io.BytesIO()
        np.savez(file, *(output.values for output in self.outputs), **arrays)
        return file.getvalue()

    @classmethod
    def from_bytes(cls, data: bytes) -> Expected:
        with np.load(io.BytesIO(data)) as arrays:
            rows = zip(*(arrays[column].tolist() for column in ("names", "facts", "boxes")), strict=True)
            outputs = tuple(
                Output(name, int(size), scale, bool(softmax), arrays[f"arr_{index}"], boxes)
                for index, (name, (size, scale, softmax), boxes) in enumerate(rows)
            )
            return cls(outputs, tuple(arrays["signature"].tolist()))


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
