"""Listening to a worker through its round."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from netlap.measure.check.expected import Expected
from netlap.measure.protocol import messages
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.process import Worker
from netlap.results import records
from netlap.results.records import Advice
from netlap.system.monitor import Monitor


@dataclass
class Findings:
    """What the worker and the sensors have told of a round so far."""

    fields: dict[str, Any] = field(default_factory=lambda: {"status": records.OK, "time": records.now()})
    notes: list[Advice] = field(default_factory=list)
    clocks_mhz: list[float] = field(default_factory=list)
    expected: Expected | RoundFailed | None = None  # or why nothing is

    @contextlib.contextmanager
    def taking_blame(self) -> Iterator[None]:
        try:
            yield
        except RoundFailed as failure:
            self.fields.update(status=failure.status, message=str(failure))
            raise


@dataclass
class Follower:
    worker: Worker
    found: Findings
    tick: Callable[[], None]
    tuning: Callable[[int, int], None]

    def until(self, wanted: str, monitors: Sequence[Monitor] = ()) -> dict[str, Any]:
        """That kind's next message's fields. A failure becomes the round's status, and is raised."""
        period_s = min((monitor.period_s for monitor in monitors), default=1.0)
        while True:
            with self.found.taking_blame():
                kind, fields = self.worker.receive(period_s) or (messages.PROGRESS, {})
                if kind == messages.DONE != wanted:
                    raise RoundFailed(records.ERROR, f"the worker ended its round without saying {wanted!r}")
            if kind == wanted:
                return fields
            if kind == messages.STARTED:
                self.found.fields["start_ms"] = 1e3 * (time.monotonic() - self.worker.started_at)
            elif kind == messages.PROGRESS:
                self.found.fields.update(fields)
                self.tick()
                for monitor in monitors:
                    monitor.poll()
            elif kind == messages.TUNING:
                self.tuning(fields["done"], fields["total"])
            elif kind == messages.WARNING:
                self.found.notes.append(Advice("engine", fields["message"]))
