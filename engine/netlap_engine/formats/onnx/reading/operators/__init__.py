"""Each ONNX operator as our operators, or as NumPy on constants. Importing a module registers them."""

from netlap_engine.formats.onnx.reading.operators import (
    constants,
    elementwise,
    matrices,
    movement,
    normalisation,
    quantization,
    resize,
    windows,
)

__all__ = [
    "constants",
    "elementwise",
    "matrices",
    "movement",
    "normalisation",
    "quantization",
    "resize",
    "windows",
]
