"""The parent's end of the protocol: starting a worker, hearing from it, and making sure that it ends."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, cast

import psutil

from netlap.measure.protocol import messages, wire
from netlap.measure.protocol.messages import Message, RoundFailed
from netlap.measure.protocol.orders import TASKS, Order, Request
from netlap.measure.protocol.wire import ProtocolError
from netlap.results import records
from netlap.system import memory
from netlap_engine import UsageError
from netlap_engine.internal import affinity

DEFAULT_TIMEOUT_S = 600.0

# The worker imports nothing until it is told to, by which time it is pinned: threads inherit their
# CPUs, and importing NumPy starts some. In this installation, it looks for modules where this
# process does. Imports make no garbage, so looking for it would only slow them.
_START = (
    "import gc, sys; sys.path[:] = filter(None, sys.argv[1:] or sys.path);"
    "sys.stdin.buffer.read(1) or sys.exit();"
    "gc.disable(); from netlap.measure.worker.main import main; gc.freeze(); gc.enable(); main()"
)
_BLAS_THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_OUT_OF_MEMORY_WORDS = ("out of memory", "bad_alloc", "cannot allocate memory", "memory allocation")
_EXIT_PATIENCE_S = 5.0
_SIGKILL = 9  # which Windows's `signal` lacks
_LOG_TAIL_BYTES = 2000


class Worker:
    """Has the order carried out in a new process. The `with` block's end kills it and its own.

    `python` is that of another installation.
    """

    def __init__(
        self,
        order: Order,
        *,
        timeout_s: float,
        cpus: Sequence[int] | None = None,
        blas_threads: int = 1,
        environment: Mapping[str, str] | None = None,
        python: str | None = None,
    ) -> None:
        self._order, self._python = order, python
        self._timeout_s, self._cpus = timeout_s, cpus
        self._environment = {
            **os.environ,
            **dict.fromkeys(_BLAS_THREADS, str(blas_threads)),
            **(environment or {}),
        }
        self._messages: queue.SimpleQueue[Message | ProtocolError | None] = queue.SimpleQueue()
        self._cleanup = contextlib.ExitStack()

    def __enter__(self) -> Worker:
        with contextlib.ExitStack() as cleanup:
            self._kills = memory.kills()
            try:
                self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="netlap-")))
                command, opening = self._launch()
                self.started_at = self._heard_at = time.monotonic()
                self._log = cleanup.enter_context(_scratch_file())
                self._process = subprocess.Popen(
                    command,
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
            threading.Thread(target=self._converse, args=(opening,), daemon=True).start()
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
        if isinstance(message, ProtocolError):
            raise RoundFailed(records.ERROR, str(message))
        if message.kind == messages.FAILED:
            raise RoundFailed(**message.fields)
        return message

    def tell(self, kind: str, **fields: object) -> None:
        self._heard_at = time.monotonic()
        self._write(wire.write_line({"kind": kind, **fields}, self.folder))

    def family(self) -> list[psutil.Process]:
        """Its process first, and then all that this has started."""
        with contextlib.suppress(psutil.Error):
            if self._process.poll() is None:
                head = psutil.Process(self._process.pid)
                return [head, *head.children(recursive=True)]
        return []

    def _launch(self) -> tuple[list[str], bytes]:
        """The command, and what it is told first."""
        task = next(name for name, kind in TASKS.items() if isinstance(self._order, kind))
        first = {"task": task, "parent": os.getpid(), "folder": self.folder, "order": self._order}
        folders = [] if self._python else map(str, sys.path)
        return [self._python or sys.executable, "-c", _START, *folders], b"\n" + wire.write_line(
            first, self.folder
        )

    def _write(self, data: bytes) -> None:
        pipe = cast(IO[bytes], self._process.stdin)
        with contextlib.suppress(OSError, ValueError):  # it has died, which `receive` will tell
            pipe.write(data)
            pipe.flush()

    def _converse(self, opening: bytes) -> None:
        """On a thread, since both directions block on a worker that hangs."""
        try:
            self._write(opening)
            with cast(IO[bytes], self._process.stdout) as pipe:
                while line := pipe.readline(wire.MAX_LINE_BYTES + 1):
                    if line.endswith(b"\n") or len(line) > wire.MAX_LINE_BYTES:  # or it died in mid-line
                        self._messages.put(messages.read_message(line))
        except ProtocolError as error:
            self._messages.put(error)
        except (OSError, ValueError):
            pass
        finally:
            self._messages.put(None)

    def _cause_of_death(self) -> RoundFailed:
        try:
            code = self._process.wait(_EXIT_PATIENCE_S)
        except subprocess.TimeoutExpired:
            return RoundFailed(records.CRASHED, "the worker stopped answering")
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return self._explain(code, self._log.read().decode(errors="replace").strip().splitlines())

    def _explain(self, code: int, lines: list[str]) -> RoundFailed:
        """From its exit status and the end of its standard error."""
        last_words = f": {lines[-1].strip()[:300]}" if lines else ""
        if code == -_SIGKILL and (self._kills is None or memory.kills() != self._kills):
            return RoundFailed(records.OUT_OF_MEMORY, "the kernel killed the worker for want of memory")
        ending = f"was killed by {_signal_name(-code)}" if code < 0 else f"exited with status {code}"
        starved = any(words in line.lower() for line in lines[-3:] for words in _OUT_OF_MEMORY_WORDS)
        status = records.OUT_OF_MEMORY if starved else records.CRASHED
        return RoundFailed(status, f"the worker {ending}{last_words}")

    def _end(self) -> None:
        children = self.family()[1:]
        self._process.kill()
        for child in children:
            with contextlib.suppress(psutil.Error):
                child.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # one stuck in a GPU driver cannot die
            self._process.wait(_EXIT_PATIENCE_S)
        with contextlib.suppress(OSError):
            cast(IO[bytes], self._process.stdin).close()


def call(order: Order, answer: Any = Any, *, timeout_s: float, **options: Any) -> Any:
    """The answer, of that type, to an order that may take much memory or may crash."""
    with Worker(order, timeout_s=timeout_s, **options) as worker:
        while (message := worker.receive()) is None or message.kind != messages.DONE:
            pass
        try:
            return wire.decoded(answer, message.fields["value"])
        except ProtocolError as error:
            raise RoundFailed(records.ERROR, str(error)) from None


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
