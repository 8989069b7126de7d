"""The C interface in LiteRT's wheel. Its Python binding has no profiler, and hides where nodes run."""

import ctypes
import enum
import functools
import importlib.resources
from ctypes import Structure, c_char_p, c_int, c_int32, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from netlap_engine import UnsupportedError

INTEGER, TEXT = 2, 8  # LiteRtAnyType
LEAST_SEVERITY, ERRORS = 25, 4  # a tag of the environment's options, and a value for it
READ, WRITE = 0, 1  # LiteRtTensorBufferLockMode


class Hardware(enum.IntFlag):
    CPU = 1
    GPU = 2
    NPU = 4


class Folder(enum.IntEnum):
    """Tags of the environment's options."""

    COMPILER = 0
    DISPATCH = 1
    CACHE = 18
    RUNTIME = 22


class AnyValue(Structure):
    _fields_ = (("type", c_int), ("value", c_char_p))  # or an integer, in the pointer's place


class EnvironmentOption(Structure):
    _fields_ = (("tag", c_int), ("value", AnyValue))


class Layout(Structure):
    _fields_ = (
        ("rank", c_uint, 7),
        ("has_strides", c_uint, 1),
        ("axes", c_int32 * 8),
        ("strides", c_uint32 * 8),
    )


class TensorType(Structure):
    _fields_ = (("element", c_int), ("layout", Layout))


class Event(Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("node", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


def folder() -> Path:
    return Path(str(importlib.resources.files("ai_edge_litert")))


def call(function: str, *arguments: object) -> None:
    """`function` lacks the prefix LiteRt."""
    if status := getattr(_library(), f"LiteRt{function}")(*arguments):
        raise UnsupportedError(f"LiteRT cannot run the model so: LiteRt{function} gave the status {status}")


def get(function: str, *arguments: object, kind: Any = c_void_p) -> Any:
    """What a function returns through its last argument."""
    result = kind()
    call(function, *arguments, ctypes.byref(result))
    return result


@functools.cache
def _library() -> ctypes.CDLL:
    found = next(folder().glob("libLiteRt.*"), None)
    if found is None or not hasattr(
        library := ctypes.CDLL(str(found)), "LiteRtCompiledModelGetDelegationMetrics"
    ):
        raise UnsupportedError("LiteRT's profiler and accelerators need `pip install 'ai-edge-litert>=2.4'`")
    return library
