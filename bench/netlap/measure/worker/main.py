"""A worker process: takes one order from its parent, reports back, and ends."""

import contextlib
import ctypes
import errno
import os
import signal
import sys
import warnings
from pathlib import Path

from netlap.measure.protocol import messages
from netlap.measure.protocol.channel import Channel
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.wire import ProtocolError
from netlap.measure.worker import tasks
from netlap.results import records
from netlap_engine import DeviceMemoryError, NetlapError, NetlapWarning, UnsupportedError

_PR_SET_PDEATHSIG = 1


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then ends this process
    channel = Channel()

    def forward(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
        if issubclass(category, NetlapWarning):
            channel.send(messages.WARNING, message=str(message))

    warnings.showwarning = forward
    try:
        order, parent = channel.take_order()
        if sys.platform == "linux":
            _tie_to(parent)
        channel.send(messages.STARTED)
        channel.send(messages.DONE, value=tasks.carry_out(channel, order))
    except Exception as error:  # whatever an engine raises costs its cell alone
        named = isinstance(error, NetlapError | RoundFailed | ProtocolError)
        message = str(error) if named else f"{type(error).__name__}: {error}".removesuffix(": ")
        channel.send(messages.FAILED, status=_status(error), message=message[:2000])
    channel.wait()  # to be killed: while it lives, the parent can find any process that the task started


def _tie_to(parent: int) -> None:
    """Die when the parent does, and before it if memory runs out."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _status(error: Exception) -> str:
    if isinstance(error, RoundFailed):
        return error.status
    if isinstance(error, MemoryError | DeviceMemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return records.OUT_OF_MEMORY
    return records.UNSUPPORTED if isinstance(error, UnsupportedError) else records.ERROR
