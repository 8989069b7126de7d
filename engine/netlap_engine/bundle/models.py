"""Compiling one network for a target."""

from dataclasses import dataclass
from pathlib import Path

from netlap_engine.backends import why_no_cpu_kernels
from netlap_engine.backends.base import Step
from netlap_engine.bundle.targets import Target
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Graph

SUFFIX = ".netlap"


@dataclass(frozen=True)
class Compiled:
    kernels: dict[str, bytes]  # object files by symbol, which the program must be linked with
    steps: tuple[tuple[Step, ...], ...]  # of each plan


def write_model(graph: Graph, precision: str, target: Target, path: Path) -> Compiled:
    """The file holds its plans and packed weights. A MemoryError if the target's memory fits no plan."""
    if reason := why_no_cpu_kernels():
        raise UnsupportedError(f"a bundle needs llvmlite on this computer: {reason}")
    from netlap_engine.backends.cpu.compiler import Compiler
    from netlap_engine.bundle import model_file, plans

    images, kernels, symbols = plans.images_for(graph, precision, target), {}, {}
    for image in images:
        isa = image.machine.isa
        functions = (function for function, _, _ in image.rows)
        for function, (symbol, code) in Compiler(isa).object_files(functions).items():
            symbols[isa, function], kernels[symbol] = symbol, code
    model_file.write(path, graph, precision, images, symbols)
    return Compiled(kernels, tuple(image.steps for image in images))
