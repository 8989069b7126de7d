"""Importing these modules fills the registry."""

from netlap_engine.formats.tflite.operators import elementwise, images, matrices, mediapipe, movement
from netlap_engine.formats.tflite.operators.registered import REGISTERED

__all__ = ["REGISTERED", "elementwise", "images", "matrices", "mediapipe", "movement"]
