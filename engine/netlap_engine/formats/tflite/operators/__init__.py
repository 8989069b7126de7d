"""Which code reads each operator. Importing the modules here fills the registry."""

from netlap_engine.formats.custom import is_registered
from netlap_engine.formats.tflite.model import Operation
from netlap_engine.formats.tflite.operators import (  # noqa: F401
    detection,
    elementwise,
    flow,
    images,
    indexing,
    matrices,
    mediapipe,
    movement,
    recurrent,
    reductions,
    shapes,
    spectra,
    warping,
)
from netlap_engine.formats.tflite.operators.custom import REGISTERED
from netlap_engine.formats.tflite.registry import OPERATORS, Operator


def operator_for(operation: Operation) -> Operator | None:
    return REGISTERED if is_registered(operation.type) else OPERATORS.get(operation.type)
