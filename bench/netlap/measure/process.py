"""Starting a worker process, hearing from it, and making sure that it ends."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, TypeVar, cast

import psutil

from netlap.measure import job
from netlap.measure.job import Message, Request, RoundFailed
from netlap.results import records
from netlap.system import memory
from netlap_engine import UsageError
from netlap_engine.internal import affinity

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 600.0

# The worker imports nothing until it is told to, by which time it is pinned: threads inherit their
# CPUs, and importing NumPy starts some. It looks for modules where this process does.
_START = (
    "import sys; sys.path[:] = sys.argv[1:]; sys.stdin.buffer.read(1) or sys.exit();"
    "from netlap.measure.worker import main; main()"
)
_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OUT_OF_MEMORY_WORDS = ("out of memory", "bad_alloc", "cannot allocate memory", "memory allocation")
_EXIT_PATIENCE_S = 5.0
_SIGKILL = 9  # which Windows's `signal` lacks
_LOG_TAIL_BYTES = 2000


class Worker:
    """Runs `task(channel, *arguments)` in a new process. The `with` block's end kills it and its own."""

    def __init__(
        self,
        task: Callable[..., object],
        *arguments: object,
        timeout_s: float,
        cpus: Sequence[int] | None = None,
        blas_threads: int = 1,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        self._order = task, arguments
        self._timeout_s, self._cpus = timeout_s, cpus
        self._environment = {
            **os.environ,
            **dict.fromkeys(_BLAS_THREADS, str(blas_threads)),
            **(environment or {}),
        }
        self._messages: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Worker:
        with contextlib.ExitStack() as cleanup:
            self._kills = memory.kills()
            self.started_at = self._heard_at = time.monotonic()
            try:
                self._log = cleanup.enter_context(_scratch_file())
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, *filter(None, map(str, sys.path))],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    env=self._environment,
                )
                cleanup.callback(self._end)
                if self._cpus is not None:
                    affinity.pin(self._cpus, self._process.pid)
            except OSError as error:
                raise RoundFailed(records.ERROR, f"cannot start a worker: {error}") from None
            except UsageError as error:
                raise RoundFailed(records.UNAVAILABLE, str(error)) from None
            threading.Thread(target=self._converse, daemon=True).start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def receive(self, wait_s: float = 1.0) -> Message | None:
        """The next message, or None if none came in time. Raises RoundFailed for a failure or a hang."""
        asked_at = time.monotonic()
        try:
            message = self._messages.get(timeout=min(wait_s, self._timeout_s))
        except queue.Empty:
            self._heard_at += max(0.0, time.monotonic() - asked_at - 2 * wait_s)  # time spent under Ctrl-Z
            if time.monotonic() - self._heard_at < self._timeout_s:
                return None
            problem = f"no sign of life for {self._timeout_s:g} s; a longer --timeout needs a new result file"
            raise RoundFailed(records.TIMEOUT, problem) from None
        self._heard_at = time.monotonic()
        if message is None:
            raise self._cause_of_death()
        if message.kind == job.FAILED:
            raise RoundFailed(**message.fields)
        return message

    def go_on(self) -> None:
        self._heard_at = time.monotonic()
        self._write(b"\n")

    def _write(self, data: bytes) -> None:
        pipe = cast(IO[bytes], self._process.stdin)
        with contextlib.suppress(OSError, ValueError):  # it has died, which `receive` will tell
            pipe.write(data)
            pipe.flush()

    def _converse(self) -> None:
        """On a thread, since both directions block on a worker that hangs."""
        try:
            self._write(b"\n" + pickle.dumps((os.getpid(), *self._order)))
            with cast(IO[bytes], self._process.stdout) as pipe:
                while True:
                    self._messages.put(pickle.load(pipe))
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            pass
        finally:
            self._messages.put(None)

    def _cause_of_death(self) -> RoundFailed:
        try:
            code = self._process.wait(_EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            return RoundFailed(records.CRASHED, "the worker stopped answering")
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        last_words = f": {lines[-1].strip()[:300]}" if lines else ""
        if code == -_SIGKILL and (self._kills is None or memory.kills() != self._kills):
            return RoundFailed(records.OUT_OF_MEMORY, "the kernel killed the worker for want of memory")
        ending = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        starved = any(words in line.lower() for line in lines[-3:] for words in _OUT_OF_MEMORY_WORDS)
        status = records.OUT_OF_MEMORY if starved else records.CRASHED
        return RoundFailed(status, f"the worker {ending}{last_words}")

    def _end(self) -> None:
        family = []
        if self._process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(self._process.pid).children(recursive=True)
        self._process.kill()
        for child in family:
            with contextlib.suppress(psutil.Error):
                child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one stuck in a GPU driver cannot die
            self._process.wait(_EXIT_PATIENCE_S)
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()


def call(task: Callable[..., T], *arguments: object, timeout_s: float, **options: Any) -> T:
    """The result of a task that needs a process of its own, because it may be large or may crash."""
    with Worker(task, *arguments, timeout_s=timeout_s, **options) as worker:
        while True:
            message = worker.receive()
            if message is not None and message.kind == job.DONE:
                return cast(T, message.fields["value"])


def blas_threads_for(engine: str, request: Request) -> int:
    """The reference's threads are those of NumPy's BLAS. Beside any other engine they would only compete."""
    # Only looked for: loading LLVM here would take memory from the worker.
    stands_in = (engine, request.device) == ("netlap", "cpu") and importlib.util.find_spec("llvmlite") is None
    return (request.threads or 1) if request.device == "reference" or stands_in else 1


def _scratch_file() -> IO[bytes]:
    """For the worker's standard error. In memory where possible, so that a full disk does not matter."""
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return os.fdopen(os.memfd_create("netlap-worker"), "w+b")
    return tempfile.TemporaryFile()


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
