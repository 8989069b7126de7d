"""A graph compiled for this machine's CPU."""

import time
from collections.abc import Mapping

import numpy as np

from netlap_engine import affinity
from netlap_engine.backends.base import BuildOptions, Program, Settings, Timing
from netlap_engine.backends.cpu import isa
from netlap_engine.backends.cpu.budget import lower_within_memory
from netlap_engine.backends.cpu.executable import Executable
from netlap_engine.backends.cpu.kernels.arithmetic import arithmetic_for
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.memory import Memory
from netlap_engine.backends.cpu.threads.pool import MAX_THREADS, Pool
from netlap_engine.errors import UnsupportedError, UsageError
from netlap_engine.graph import Graph
from netlap_engine.topology import Topology, read_topology
from netlap_engine.weights import Array


class CpuProgram(Program):
    def __init__(self, graph: Graph, options: BuildOptions, memory: Memory | None = None) -> None:
        topology = options.common.get("topology") or options.common.setdefault("topology", read_topology())
        threads, cpus = _threads_and_cpus(options, topology)
        cores = {topology.cpu(index).core_type for index in cpus or topology.allowed}
        arithmetic = arithmetic_for(isa.choose(options.precision, cores), options.precision)
        machine = Machine(arithmetic, topology.caches(cpus), threads)
        lowered, needs, machine = lower_within_memory(graph, machine)
        self._memory = memory or Memory()
        self._executable = Executable(lowered.launches, needs, machine, self._memory)
        self._step_ends = lowered.step_ends
        self._output_shapes = {name: graph.shape(name) for name in graph.outputs}
        self.steps = lowered.steps
        self.packed = self._executable.packed
        room = min(len(set(cpus or topology.allowed)), topology.quota or threads)
        if "pool" not in options.common:
            options.common["pool"] = Pool(machine.isa, threads, cpus, crowded=threads > room)
        self._pool: Pool = options.common["pool"]
        details: dict[str, str | int] = {
            "isa": machine.isa.name,
            "arithmetic": f"{arithmetic.precision}-amx" if arithmetic.has_amx else arithmetic.name,
            "low_memory": machine.winograd_limit is not None,
            "weight_bytes": needs.weight_bytes,
            "arena_bytes": needs.arena_bytes,
            "code_cache": "warm" if self._executable.was_cached and self._pool.was_cached else "cold",
        }
        if machine.isa.in_order:
            details["tuned_for"] = "in-order cores"
        kind = "" if options.precision == "fp32" else f" {details['arithmetic']}"
        description = (
            f"{machine.isa.name}{kind} kernels{', low-memory plan' if details['low_memory'] else ''}"
        )
        self.settings = Settings("cpu", options.precision, description, threads, cpus, details=details)

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = self._bind(inputs)
        self._execute(0, self._step_ends[-1])
        return outputs

    def profile(self, inputs: Mapping[str, Array]) -> Timing:
        """One native call for each step, which adds a microsecond or two to each."""
        start = time.perf_counter()
        outputs = self._bind(inputs)
        marks, first = [time.perf_counter()], 0
        for stop in self._step_ends:
            self._execute(first, stop)
            marks.append(time.perf_counter())
            first = stop
        del outputs  # kept until here, since the kernels write to them
        return Timing(1e3 * (time.perf_counter() - start), tuple((1e3 * np.diff(marks)).tolist()))

    def close(self) -> None:
        self._pool.close()

    def _bind(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        outputs = {name: self._memory.output(shape) for name, shape in self._output_shapes.items()}
        self._executable.bind(inputs, outputs)
        return outputs

    def _execute(self, first: int, stop: int) -> None:
        self._pool.run(self._executable.table, first, stop, *self._executable.scratch)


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
