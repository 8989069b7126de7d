"""Fits a plan into the memory there is, by giving up Winograd's larger weights in the heaviest layers."""

import math
import os
from collections.abc import Callable
from dataclasses import replace

from netlap_engine.backends.cpu.image import ProgramImage
from netlap_engine.backends.cpu.lowering import lower
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.memory import already_packed
from netlap_engine.errors import UsageError
from netlap_engine.graph import Graph
from netlap_engine.topology.free_memory import available_memory

MIB = 1 << 20
HEADROOM = 64 * MIB  # for packing and code
WINOGRAD_LIMITS = (None, 6 * MIB, 3 * MIB // 2, 3 * MIB // 8, 0)


def image_for_this_process(graph: Graph, machine: Machine) -> ProgramImage:
    callers = sum(graph.tensors[name].nbytes for name in (*graph.inputs, *graph.outputs))
    available, cap = max(0, available_memory() - HEADROOM - callers), _cap()
    return image_within(graph, machine, lambda image: min(cap, available + already_packed(image.constants)))


def image_within(graph: Graph, machine: Machine, room_for: Callable[[ProgramImage], float]) -> ProgramImage:
    """The fastest plan that fits; a MemoryError, before anything is allocated, if none does."""
    for limit in WINOGRAD_LIMITS:
        machine = replace(machine, winograd_limit=limit)
        image = ProgramImage(lower(graph, machine), machine)
        if image.bytes <= (room := room_for(image)):
            return image
    raise MemoryError(
        f"the network needs at least {image.bytes / MIB:,.0f} MiB, and {room / MIB:,.0f} MiB are available"
    )


def _cap() -> float:
    text = os.environ.get("NETLAP_MEMORY_MIB", "")
    if text and not text.isdecimal():
        raise UsageError(f"NETLAP_MEMORY_MIB must be a whole number of mebibytes, not {text!r}")
    return int(text) * MIB if text else math.inf
