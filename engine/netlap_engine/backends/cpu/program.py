"""A graph compiled for this machine's CPU."""

import itertools
import time
import warnings
from collections.abc import Mapping

import numpy as np

from netlap_engine import affinity
from netlap_engine.backends.base import BuildOptions, Program, Settings, Timing
from netlap_engine.backends.cpu import host, isa
from netlap_engine.backends.cpu.budget import image_for_this_process
from netlap_engine.backends.cpu.compiler import release_llvm
from netlap_engine.backends.cpu.executable import Executable
from netlap_engine.backends.cpu.kernels.arithmetic import arithmetic_for
from netlap_engine.backends.cpu.lowering.integer_products import multiplies_codes
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.backends.cpu.threads.pool import MAX_THREADS, Job, Pool
from netlap_engine.errors import NetlapWarning, UnsupportedError, UsageError
from netlap_engine.graph import Graph
from netlap_engine.topology import Topology, read_topology
from netlap_engine.weights import Array


class CpuProgram(Program):
    def __init__(self, graph: Graph, options: BuildOptions, memory: Memory | None = None) -> None:
        release_llvm()
        topology = options.common.get("topology") or options.common.setdefault("topology", read_topology())
        threads, cpus = _threads_and_cpus(options, topology)
        cores = {topology.cpu(index).core_type for index in cpus or topology.allowed}
        chosen = isa.choose(precision_to_serve(graph, options.precision), cores)
        arithmetic = arithmetic_for(chosen, options.precision)
        if arithmetic.name == "bf16-dot" and chosen.is_x86 and not (arithmetic.has_amx or host.is_amd()):
            warnings.warn(
                "without AMX, bf16 is slower than fp32 on Intel's CPUs", NetlapWarning, stacklevel=2
            )
        machine = Machine(arithmetic, topology.caches(cpus), threads)
        image = image_for_this_process(graph, machine)
        room = min(len(set(cpus or topology.allowed)), topology.quota or threads)
        if "pool" not in options.common:
            options.common["pool"] = Pool(machine.isa, threads, cpus, crowded=threads > room)
        self._pool: Pool = options.common["pool"]
        try:
            self._executable = Executable(graph, image, memory or Memory())
        except BaseException:
            self._pool.close()
            raise
        self._binding = self._executable.binding
        self.steps = image.steps
        self.packed = self._executable.packed
        self._each_step = [self._job(*span) for span in itertools.pairwise((0, *image.step_ends))]
        self._all_steps = self._job(0, len(image.rows))
        is_warm = self._executable.was_cached and self._pool.was_cached
        details = {**image.details, "code_cache": "warm" if is_warm else "cold"}
        self.settings = Settings("cpu", options.precision, image.description, threads, cpus, details=details)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self._binding.begin(inputs)
        self._pool.run(self._all_steps)
        return self._binding.end(outputs)

    def profile(self, inputs: Mapping[str, Array]) -> Timing:
        """One native call for each step, which adds up to a microsecond to each."""
        start = time.perf_counter()
        outputs = self._binding.begin(inputs)
        marks = [time.perf_counter()]
        for job in self._each_step:
            self._pool.run(job)
            marks.append(time.perf_counter())
        self._binding.end(outputs)
        return Timing(1e3 * (time.perf_counter() - start), tuple((1e3 * np.diff(marks)).tolist()))

    def close(self) -> None:
        self._pool.close()

    def _job(self, first: int, stop: int) -> Job:
        return self._pool.job(self._executable.table, first, stop, *self._executable.scratch)


def precision_to_serve(graph: Graph, precision: str) -> str:
    """The one that the instruction set is chosen for: a float graph may quantise as it goes."""
    return "int8" if precision == "fp32" and multiplies_codes(graph) else precision


def _threads_and_cpus(options: BuildOptions, topology: Topology) -> tuple[int, tuple[int, ...] | None]:
    """With a mask, threads take its CPUs in the order given, and go round again if there are more of them."""
    cpus = options.cpus
    threads = options.threads or (len(cpus) if cpus else topology.default_threads())
    if threads > MAX_THREADS:
        raise UsageError(f"{threads} threads is over the limit of {MAX_THREADS}")
    if cpus is None:
        return threads, None
    if not affinity.available():
        raise UnsupportedError("this operating system cannot pin threads to CPUs")
    topology.mask(",".join(map(str, cpus)))  # raises unless all are allowed
    return threads, tuple(cpus[index % len(cpus)] for index in range(threads))
