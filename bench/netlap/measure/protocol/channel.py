"""The worker's end of the protocol."""

import os
import sys
from pathlib import Path
from typing import IO, Any

from netlap.measure.protocol import wire
from netlap.measure.protocol.orders import TASKS, Order


class Channel:
    """It takes over standard output, so that a library's prints cannot garble it."""

    def __init__(self) -> None:
        self._out: IO[bytes] = os.fdopen(os.dup(1), "wb")
        self._folder = Path()
        os.dup2(2, 1)

    def take_order(self) -> tuple[Order, int]:
        """With the parent's process id."""
        fields = wire.read_line(self._next_line(), "parent")
        if (task := fields.get("task")) not in TASKS:
            raise wire.ProtocolError(f"the worker knows no task {task!r}")
        self._folder = wire.decoded(Path, fields.get("folder"))
        return wire.decoded(TASKS[task], fields.get("order")), wire.decoded(int, fields.get("parent"))

    def send(self, kind: str, **fields: Any) -> None:
        self._out.write(wire.write_line({"kind": kind, **fields}, self._folder))
        self._out.flush()

    def wait(self) -> dict[str, Any]:
        """For the parent's next word."""
        return wire.read_line(self._next_line(), "parent")

    def _next_line(self) -> bytes:
        if not (line := sys.stdin.buffer.readline()):
            os._exit(1)
        return line
