"""The images that a target's devices choose among, best first."""

import os

from netlap_engine.backends.cpu.budget import image_within
from netlap_engine.backends.cpu.image import ProgramImage
from netlap_engine.backends.cpu.isa import CROSS_COMPILED, INSTRUCTION_SETS, InstructionSet
from netlap_engine.backends.cpu.kernels.arithmetic import arithmetic_for
from netlap_engine.backends.cpu.lowering import obstacle
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.program import precision_to_serve
from netlap_engine.bundle.targets import Target
from netlap_engine.errors import UnsupportedError, UsageError, nearest
from netlap_engine.graph import Graph
from netlap_engine.ops.detection import Detection
from netlap_engine.passes.prune import remove_dead
from netlap_engine.passes.suppression import keep_in_kernels
from netlap_engine.topology.core_types import ARMV8_0_CORES, IN_ORDER_CORES


def all_of(target: Target) -> list[InstructionSet]:
    """The last is the one that every device which can run any of them has."""
    return [isa for isa in (INSTRUCTION_SETS | CROSS_COMPILED).values() if isa.architecture == target.name]


def images_for(graph: Graph, precision: str, target: Target) -> list[ProgramImage]:
    if precision not in target.precisions:
        raise UnsupportedError(f"{target.name} has {' and '.join(target.precisions)}, not {precision}")
    graph = keep_in_kernels(remove_dead(graph), rows_may_vary=False)
    for node in graph.nodes:
        if obstacle(graph, node):
            layer = ", ".join(node.sources) or node.name
            reason = (
                "gives a varying number of rows, and a bundle's outputs have fixed sizes"
                if isinstance(node.op, Detection)
                else "has no kernel, and a bundle has no Python"
            )
            raise UnsupportedError(f"{layer} ({node.op.type}) {reason}")
    room = min(target.memory, target.address_space)
    return [
        image_within(graph, Machine(arithmetic_for(isa, precision), target.caches, threads), lambda _: room)
        for isa in _instruction_sets(target, precision_to_serve(graph, precision))
        for threads in target.threads
    ]


def _instruction_sets(target: Target, precision: str) -> list[InstructionSet]:
    found = {isa.name: isa for isa in all_of(target)}
    if name := os.environ.get("NETLAP_ISA", "").lower():
        if name not in found:
            raise UsageError(
                f"NETLAP_ISA: {target.name} has no instruction set {name!r}{nearest(name, found)}"
            )
        useful = [found[name]]
    else:
        useful = [isa for isa in found.values() if precision in isa.serves or not isa.extensions]
    if target.features is None or target.cores is None:
        return list(dict.fromkeys(each for isa in useful for each in (isa.tuned_for(IN_ORDER_CORES), isa)))
    usable = [
        isa
        for isa in useful
        if target.features >= {*isa.needs, *isa.extensions}
        and (not isa.extensions or ARMV8_0_CORES.isdisjoint(target.cores))
    ]
    if not usable:
        raise UnsupportedError(
            f"the device's CPU lacks what {useful[-1].name} needs: {' '.join(useful[-1].needs)}"
        )
    plain = [usable[0]] * (not target.cores <= IN_ORDER_CORES)
    return list(dict.fromkeys([usable[0].tuned_for(target.cores), *plain]))
