"""What a model loses by being quantised, measured on pictures."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from netlap.shapes import Shapes
from netlap.vision.preparation import Array
from netlap_engine import Graph, Network
from netlap_engine.internal import inspection

MOST_COMPARED = 32


@dataclass(frozen=True)
class Loss:
    """Of one tensor. An error is the largest difference over the largest float value."""

    tensor: str
    mean_cosine: float
    least_cosine: float
    largest_error: float


def spread(paths: Sequence[Path]) -> list[Path]:
    """The pictures to compare on, from all over the folder."""
    count = min(len(paths), MOST_COMPARED)
    return [paths[index * len(paths) // count] for index in range(count)]


def losses(original: Network, shapes: Shapes, written: Network, inputs: Iterable[Array]) -> list[Loss]:
    """Both run on the reference, whose int8 sums are those of every device."""
    graph, copy = original.graph(input_shapes=shapes), written.graph()
    pairs = _counterparts(graph, copy)
    figures: dict[str, list[tuple[float, float]]] = {name: [] for name in pairs}
    with (
        original.compile("reference", precision="fp32", input_shapes=shapes, outputs=list(pairs)) as exact,
        written.compile("reference", outputs=list(pairs.values())) as rounded,
    ):
        for x in inputs:
            expected, got = exact.run(x), rounded.run(x.reshape(copy.shape(copy.inputs[0])))
            for name, counterpart in pairs.items():
                figures[name].append(_cosine_and_error(got[counterpart], expected[name]))
    columns = {name: np.transpose(rows) for name, rows in figures.items()}
    return [Loss(name, cosine.mean(), cosine.min(), error.max()) for name, (cosine, error) in columns.items()]


def _counterparts(graph: Graph, copy: Graph) -> dict[str, str]:
    """The outputs, which a writer may rename and reorder, but a detection layer's inputs for its boxes."""
    ours, theirs = inspection.before_detection(graph), inspection.before_detection(copy)
    renamed = iter([name for name in theirs if name not in ours])
    return {name: name if name in theirs else next(renamed) for name in ours}


def _cosine_and_error(got: Array, expected: Array) -> tuple[float, float]:
    a, b = got.ravel().astype(np.float64), expected.ravel().astype(np.float64)
    lengths = np.linalg.norm(a) * np.linalg.norm(b)
    cosine = a @ b / lengths if lengths else np.array_equal(a, b)
    return float(cosine), float(np.abs(a - b).max() / (np.abs(b).max() or 1))
