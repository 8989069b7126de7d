"""The Fourier transform of audio models, as products with its matrix."""

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import add_constant
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed, file_order
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Stored


def _waves(node: Context, length: int, frequencies: int, samples: int) -> Array:
    """The real and the imaginary part of the transform's matrix. Samples past `length` are left out."""
    node.budget.spend((2, frequencies, samples))
    angles = -2 * np.pi / length * np.outer(np.arange(frequencies), np.arange(samples))
    return np.asarray(np.stack([np.cos(angles), np.sin(angles)]) * (np.arange(samples) < length), np.float32)


@translates("RFFT2D")
def _real_transform(node: Context) -> Computed:
    graph, shape, (height, width) = node.graph, node.shape(), node.integers(1, 2)
    require(
        len(shape) >= 2 and min(height, width) >= 1,
        f"it cannot transform {height}x{width} values of its input",
    )
    x, across = node.tensor(), _waves(node, width, width // 2 + 1, shape[-1])
    real, imaginary = (
        graph.add(ops.Linear(len(part)), x, weights={"weight": Stored(part)}) for part in across
    )
    if (height, shape[-2]) != (1, 1):
        cosines, sines = (
            add_constant(graph, part, object()) for part in _waves(node, height, height, shape[-2])
        )
        real, imaginary = (
            node.combine(kind, lowering.mat_mul(graph, cosines, a), lowering.mat_mul(graph, sines, b))
            for kind, a, b in (("sub", real, imaginary), ("add", imaginary, real))
        )
    return Computed(real, file_order(len(shape)), imaginary)


@translates("REAL", "IMAG", "COMPLEX_ABS")
def _of_complex(node: Context) -> Computed:
    x = node.value(0)
    require(isinstance(x, Computed) and x.imaginary is not None, "its input is not complex")
    assert isinstance(x, Computed) and x.imaginary
    if node.operation.type != "COMPLEX_ABS":
        return Computed(x.name if node.operation.type == "REAL" else x.imaginary, x.order)
    squares = (node.combine("mul", part, part) for part in (x.name, x.imaginary))
    return Computed(node.apply("sqrt", node.combine("add", *squares)), x.order)
