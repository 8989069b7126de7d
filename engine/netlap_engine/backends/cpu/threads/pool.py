"""A persistent pool. Its workers are Python threads that spend their lives in one native call."""

import ctypes
import os
import threading
from concurrent.futures import Future
from typing import TypeAlias

import numpy as np

from netlap_engine import affinity
from netlap_engine.backends.cpu.compiler import Library
from netlap_engine.backends.cpu.isa import InstructionSet
from netlap_engine.backends.cpu.threads.scheduler import STATE, WORDS_APART, Quit, Run, Serve
from netlap_engine.backends.cpu.threads.sleep import Sleeper
from netlap_engine.errors import UsageError

MAX_THREADS = 1024

# Turns of a 20-50 ns pause before sleeping: long enough to bridge the gap between two layers or two runs.
SPINS = 8192
SPINS_WHEN_CROWDED = 16  # with more threads than CPUs, a spinning thread keeps a working one waiting

Job: TypeAlias = "ctypes.Array[ctypes.c_int64]"


class Pool:
    """The thread that calls `run` is thread 0. If `cpus` is given, it has one CPU for each thread."""

    def __init__(
        self, isa: InstructionSet, threads: int, cpus: tuple[int, ...] | None, crowded: bool
    ) -> None:
        self._library = Library(isa, [Run(), Serve(), Quit()])
        self.was_cached = self._library.was_cached
        addresses = self._library.addresses
        self._run = ctypes.CFUNCTYPE(None)(addresses[Run()])  # declaring its parameter would slow the call
        self._serve = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64)(addresses[Serve()])
        self._quit = ctypes.CFUNCTYPE(None, ctypes.c_int64)(addresses[Quit()])
        self._process = os.getpid()
        self._sleeper = Sleeper()
        words = np.zeros(STATE["queues"] + (threads + 1) * WORDS_APART, np.int64)
        self._state = words[-words.ctypes.data // 8 % WORDS_APART :]
        self._address = self._state.ctypes.data
        spins = SPINS_WHEN_CROWDED if crowded else SPINS
        for name, value in {"threads": threads, "spins": spins, **self._sleeper.addresses}.items():
            self._state[STATE[name]] = value
        self._home = None if cpus is None else cpus[:1]
        self._workers: list[threading.Thread] = []
        try:
            for index in range(1, threads):
                self._start(index, None if cpus is None else cpus[index])
        except BaseException:
            self.close()
            raise

    def job(self, table: int, first: int, stop: int, scratch: int, scratch_bytes: int) -> Job:
        """To run launches first..stop of a table."""
        return (ctypes.c_int64 * 6)(self._address, first, table, stop, scratch, scratch_bytes)

    def run(self, job: Job) -> None:
        """The caller visits its CPU and gets its own mask back."""
        if self._workers and os.getpid() != self._process:
            raise UsageError(
                "a runner's threads do not survive fork; compile the network again in this process"
            )
        if self._home is None or (before := affinity.current()) == self._home:
            self._run(job)
            return
        affinity.pin(self._home)
        try:
            self._run(job)
        finally:
            affinity.pin(before)

    def close(self) -> None:
        if os.getpid() != self._process:  # there are no workers here, and one may have held the lock
            return
        self._quit(self._address)
        for worker in self._workers:
            worker.join()
        self._workers.clear()

    def _start(self, index: int, cpu: int | None) -> None:
        ready: Future[None] = Future()

        def live() -> None:
            try:
                if cpu is not None:
                    affinity.pin([cpu])
            except Exception as error:
                ready.set_exception(error)
                return
            ready.set_result(None)
            self._serve(self._address, index)

        worker = threading.Thread(target=live, name=f"netlap-cpu-{index}", daemon=True)
        worker.start()
        self._workers.append(worker)
        ready.result()
