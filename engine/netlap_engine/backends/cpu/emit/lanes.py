"""Lanes of floats or of integers alike, so that one generator serves tensors of every type."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from netlap_engine.backends.cpu.elements import Element
from netlap_engine.backends.cpu.emit.functions import from_c, mod, pow_
from netlap_engine.backends.cpu.emit.integers import Ints
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Flag, Vec

Lanes: TypeAlias = Vec | Ints

_RELATIONS = {"equal": "==", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_ON_FLOATS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "max": Vec.max,
    "min": Vec.min,
    "pow": pow_,
    "mod": mod,
    "fmod": functools.partial(from_c, "fmod"),
    "atan2": functools.partial(from_c, "atan2"),
}


def constant(like: Pointer, value: float) -> Lanes:
    element = like.element
    return Ints.of(like.code, element.dtype, int(value)) if element.is_exact else like.code.vec(value)


def neutral(kind: str, element: Element) -> float:
    """What changes nothing under a kind of Binary."""
    if kind not in ("max", "min"):
        return int(kind == "mul")
    if not element.is_exact:
        return -math.inf if kind == "max" else math.inf
    if element.name == "bool":
        return kind == "min"
    return np.iinfo(element.dtype).min if kind == "max" else np.iinfo(element.dtype).max


def read(source: Pointer, width: int, stride: int = 1, fill: float = 0) -> Lanes:
    if not source.element.is_exact:
        return source.load(width, stride, fill)
    code, bits = source.code, source.load_bits(width, stride).resized(source.code.lanes)
    if fill and width < code.lanes:
        kept = (lane if lane < width else code.lanes for lane in range(code.lanes))
        return Ints(code, code.shuffle(bits.ir, bits.filled(int(fill)).ir, kept), source.element.dtype)
    return Ints(code, bits.ir, source.element.dtype)


def write(target: Pointer, value: Lanes, width: int, stride: int = 1) -> None:
    """`value` may have the lanes of several vectors."""
    if isinstance(value, Ints):
        target.store_bits(value.to_bits(), width, stride)
        return
    code, vectors = target.code, target.code.vectors(width)
    parts = (value.shuffle(range(offset, offset + code.lanes)) for offset, _ in vectors)
    target.store_each(parts, [(offset * stride, used) for offset, used in vectors], stride)


def combine(kind: str, a: Lanes, b: Lanes) -> Lanes:
    """By a kind of `ops.Binary`."""
    if isinstance(a, Vec):
        assert isinstance(b, Vec)
        return (
            Ints.from_flag(a.compare(_RELATIONS[kind], b)) if kind in _RELATIONS else _ON_FLOATS[kind](a, b)
        )
    assert isinstance(b, Ints)
    return Ints.from_flag(a.compare(_RELATIONS[kind], b)) if kind in _RELATIONS else a.combined(kind, b)


def combine_all(kind: str, values: Sequence[Lanes]) -> Lanes:
    """In pairs, which keeps the chain of dependencies short."""
    half = len(values) // 2
    if not half:
        return values[0]
    return combine(kind, combine_all(kind, values[:half]), combine_all(kind, values[half:]))


def across_lanes(kind: str, value: Lanes) -> Lanes:
    """All lanes combined, in every lane."""
    code = value.code
    distance = code.lanes
    while distance := distance // 2:
        swapped = code.shuffle(value.ir, value.ir, [lane ^ distance for lane in range(code.lanes)])
        value = combine(kind, value, value.holding(swapped))
    return value


def is_true(value: Lanes) -> Flag:
    return ~value.compare("==", 0)


def cast(value: Lanes, name: str) -> Lanes:
    dtype = np.dtype(name)
    if dtype.kind == "b":
        return Ints.from_flag(is_true(value))
    if isinstance(value, Vec):
        return value if dtype.kind == "f" else Ints.from_floats(value, dtype)
    return value.to_floats() if dtype.kind == "f" else value.converted(dtype)
