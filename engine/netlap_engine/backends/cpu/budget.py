"""Fits a plan into the memory there is, by giving up Winograd's larger weights in the heaviest layers."""

import math
import os
from dataclasses import replace

from netlap_engine.backends.cpu.executable import Needs
from netlap_engine.backends.cpu.lowering import Lowered, lower
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.memory import already_packed
from netlap_engine.errors import UsageError
from netlap_engine.graph import Graph
from netlap_engine.topology.free_memory import available_memory

MIB = 1 << 20
HEADROOM = 64 * MIB  # for packing and code
WINOGRAD_LIMITS = (None, 6 * MIB, 3 * MIB // 2, 3 * MIB // 8, 0)


def lower_within_memory(graph: Graph, machine: Machine) -> tuple[Lowered, Needs, Machine]:
    """The fastest plan that fits; a MemoryError, before anything is allocated, if none does."""
    callers = sum(graph.tensors[name].nbytes for name in (*graph.inputs, *graph.outputs))
    available, cap = max(0, available_memory() - HEADROOM - callers), _cap()
    for limit in WINOGRAD_LIMITS:
        machine = replace(machine, winograd_limit=limit)
        lowered = lower(graph, machine)
        needs = Needs(lowered.launches, machine.threads)
        room = min(cap, available + already_packed(needs.constants))
        if needs.bytes <= room:
            return lowered, needs, machine
    raise MemoryError(
        f"the network needs at least {needs.bytes / MIB:,.0f} MiB, and {room / MIB:,.0f} MiB are available"
    )


def _cap() -> float:
    text = os.environ.get("NETLAP_MEMORY_MIB", "")
    if text and not text.isdecimal():
        raise UsageError(f"NETLAP_MEMORY_MIB must be a whole number of mebibytes, not {text!r}")
    return int(text) * MIB if text else math.inf
