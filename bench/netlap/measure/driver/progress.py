"""The rounds that a sweep has still to measure, and how far it has got."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from statistics import fmean

from netlap.measure.planning.planned import Planned
from netlap.results.records import OK, Cell, Round


@dataclass(frozen=True)
class Progress:
    doing: str
    done: int
    total: int
    seconds_left: float | None
    finished: Round | None = None  # the round that has just ended
    tuned: float | None = None  # while the engine tunes, the share that is done


class Agenda:
    """Hands out the rounds in order, and tells `show` of each change."""

    def __init__(self, rounds: Iterable[tuple[Planned, int]], show: Callable[[Progress], None]) -> None:
        self._waiting = deque((planned.cell, planned, index) for planned, index in rounds)
        self._show = show
        self._doing, self._done = "", 0
        self._tuned: float | None = None
        self._durations: dict[Cell, float] = {}
        self._estimate_s: float | None = None  # of all that is waiting, counted from `_began`
        self._began = time.monotonic()

    def __iter__(self) -> Iterator[tuple[Planned, int]]:
        """Each round stays on the agenda until it is given to `finish`."""
        while self._waiting:
            cell, planned, index = self._waiting[0]
            self.begin(f"round {index + 1}: {cell.describe()}")
            yield planned, index

    def begin(self, doing: str) -> None:
        self._doing, self._began = doing, time.monotonic()
        self.report()

    def tuning(self, done: int, total: int) -> None:
        self._tuned = done / total if done < total else None
        self.report()

    def finish(self, record: Round) -> None:
        """A failure takes the cell's later rounds with it."""
        self._waiting.popleft()
        if record.status != OK:
            self._waiting = deque(entry for entry in self._waiting if entry[0] != record.cell)
        self._done, self._tuned = self._done + 1, None
        self._durations[record.cell] = time.monotonic() - self._began
        usual = fmean(self._durations.values())  # for a cell that has not been measured yet
        self._estimate_s = sum(self._durations.get(cell, usual) for cell, _, _ in self._waiting)
        self._began = time.monotonic()
        self.report(record)

    def report(self, finished: Round | None = None) -> None:
        spent_s = time.monotonic() - self._began
        left_s = None if self._estimate_s is None else max(0.0, self._estimate_s - spent_s)
        total = self._done + len(self._waiting)
        self._show(Progress(self._doing, self._done, total, left_s, finished, self._tuned))
