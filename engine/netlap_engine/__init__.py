"""netlap's engine: runs whole networks, and knows nothing of benchmarks.

The names below are its public interface; docs/python.md describes them. No submodule is part of it.
"""

from netlap_engine.backends.base import Settings, Step, Timing
from netlap_engine.backends.layerwise import LayerEvent, StopRun
from netlap_engine.backends.vulkan.gpu import Gpu, GpuSurvey
from netlap_engine.backends.vulkan.survey import find_gpus
from netlap_engine.box_finder import BoxFinder
from netlap_engine.errors import (
    DeviceError,
    DeviceLostError,
    DeviceMemoryError,
    ModelError,
    NetlapError,
    NetlapWarning,
    UnsupportedError,
    UsageError,
)
from netlap_engine.formats.custom import register_operator
from netlap_engine.graph import Graph
from netlap_engine.network import Network, load
from netlap_engine.runner import Runner

__all__ = [
    "BoxFinder",
    "DeviceError",
    "DeviceLostError",
    "DeviceMemoryError",
    "Gpu",
    "GpuSurvey",
    "Graph",
    "LayerEvent",
    "ModelError",
    "NetlapError",
    "NetlapWarning",
    "Network",
    "Runner",
    "Settings",
    "Step",
    "StopRun",
    "Timing",
    "UnsupportedError",
    "UsageError",
    "find_gpus",
    "load",
    "register_operator",
]
