"""Greedy suppression of boxes in generated code, for the detection layers that end a network."""

import ctypes
from dataclasses import dataclass, replace

import numpy as np
from llvmlite import ir

from netlap_engine.backends.cpu import isa
from netlap_engine.backends.cpu.compiler import Library
from netlap_engine.backends.cpu.elements import FLOAT32, INT32, Element
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Flag, Int
from netlap_engine.backends.cpu.kernels.base import LINE, Kernel, Typed
from netlap_engine.graph import Graph
from netlap_engine.ops import suppression
from netlap_engine.ops.detection import Detection
from netlap_engine.ops.suppression import Flags
from netlap_engine.weights import Array

# Each box meets all that were kept before it. Beyond this many in a group, NumPy's bit sets are faster.
_MOST_IN_GROUP = 8192
_KEPT = 5  # rows of scratch: the corners, and a share of the area
_CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_void_p)


@dataclass(frozen=True)
class Suppress(Kernel):
    """Its task is the number of boxes. "share" is overlap / (1 + overlap)."""

    ARGUMENTS = ("corners", "groups", "share", "alive")

    name = "suppress"
    tasks = 1

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        rows = [at["scratch"] + (task + LINE) * row for row in range(_KEPT)]
        share, state = at["share"].broadcast(), [code.int(0), code.int(0)]
        with code.loop(0, task, 1, state) as index:
            group = (at["groups"] + index).load_int()
            kept = group.equals(state[1]).pick_int(state[0], 0)
            left, top, right, bottom = box = [
                (at["corners"] + (task * row + index)).broadcast() for row in range(4)
            ]
            own = share * ((right - left) * (bottom - top))
            search = [code.int(0), code.int(0)]  # the next kept box, and whether one hides this
            with code.when(kept > 0, search), code.repeat(search) as again:
                *other, others_share = [(row + search[0]).load() for row in rows]
                width = right.at_most(other[2]) - left.at_least(other[0])
                height = bottom.at_most(other[3]) - top.at_least(other[1])
                hides = _in_any_lane(width * height.at_least(0) - others_share > own)
                search[:] = [search[0] + code.lanes, hides.pick_int(1, 0)]
                again.append(~hides & (search[0] < kept))
            for row, value in zip(rows, (*box, own), strict=True):  # a NaN hides nothing
                (row + kept).store(search[1].equals(0).pick(value.keeping(1, np.nan), np.nan))
            (at["alive"] + index).store_int(1 - search[1])
            state[:] = [kept + (1 - search[1]), group]


def _in_any_lane(flags: Flag) -> Flag:
    builder, bits = flags.code.builder, ir.IntType(flags.code.lanes)
    return Flag(flags.code, builder.icmp_unsigned("!=", builder.bitcast(flags.ir, bits), bits(0)))


class _CompiledSurvivors:
    """As `suppression.survivors`."""

    def __init__(self) -> None:
        function = Typed(Suppress(), (FLOAT32, INT32, FLOAT32, Element("uint8")))
        self._library = Library(isa.choose(), [function])
        self._call = _CALL(self._library.addresses[function])

    def __call__(self, corners: Array, groups: Array, overlap: float, distance_power: float | None) -> Flags:
        count, numbers = len(groups), groups.astype(np.int32)
        if (
            distance_power is not None
            or overlap >= 1
            or (count > _MOST_IN_GROUP and np.bincount(numbers).max() > _MOST_IN_GROUP)
        ):
            return suppression.survivors(corners, groups, overlap, distance_power)
        overlap, alive = max(overlap, 0), np.empty(count, bool)
        arrays = (
            np.ascontiguousarray(corners, np.float32),
            numbers,
            np.array([overlap / (1 + overlap)], np.float32),
            alive,
        )
        table, scratch = (
            np.array([each.ctypes.data for each in arrays], np.int64),
            np.empty(_KEPT * (count + LINE), np.float32),
        )
        self._call(table.ctypes.data, count, scratch.ctypes.data)
        return alive


def with_compiled_suppression(graph: Graph) -> Graph:
    find = _CompiledSurvivors()
    return graph.with_nodes(
        replace(node, op=replace(node.op, find_survivors=find)) if isinstance(node.op, Detection) else node
        for node in graph.nodes
    )
