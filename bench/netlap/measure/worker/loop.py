"""The timing loop, and the rules for when it stops."""

import gc
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from netlap.measure.protocol.orders import FEWEST_LOOPS, MAX_LOOPS, Method
from netlap.results.statistics import median_uncertainty

DEFAULT_SECONDS = 1.0
DEFAULT_UNTIL_SECONDS = 30.0
DEFAULT_MOST_LOOPS = 1000
_FEWEST_FOR_AN_INTERVAL = 10
# Warm-up goes in turns, each of this time or this many runs.
_WARMUP_SECONDS = 0.2
_MOST_WARMUP_LOOPS = 100
_MOST_WARMUP_TURNS = 15
_STILL_FALLING = 0.98  # the later half of a turn's times, over the earlier half
_STRETCH_NS = 500_000_000  # between two calls of `between`


@dataclass
class Series:
    starts_ns: list[int] = field(default_factory=list)
    samples_ns: list[int] = field(default_factory=list)

    def add(self, later: "Series") -> None:
        self.starts_ns += later.starts_ns
        self.samples_ns += later.samples_ns

    @property
    def samples_ms(self) -> tuple[float, ...]:
        return tuple(max(sample, 1) / 1e6 for sample in self.samples_ns)

    @property
    def starts_s(self) -> tuple[float, ...]:
        return tuple(round((start - self.starts_ns[0]) / 1e9, 6) for start in self.starts_ns)


class Timer:
    """Times `run(inputs)` and nothing else. `between` is called about twice a second, outside any sample."""

    def __init__(
        self,
        run: Callable[[Any], object],
        inputs: object,
        pace: float | None = None,
        between: Callable[[], None] = lambda: None,
        clock: Callable[[], int] = time.perf_counter_ns,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._run, self._inputs, self._between = run, inputs, between
        self._clock, self._sleep = clock, sleep
        self._interval_ns = None if pace is None else round(1e9 / pace)
        self._due_ns = 0
        self._pause_at_ns = clock() + _STRETCH_NS
        self.outputs: Any = None  # of the latest run

    def warm_up(self, method: Method) -> Series:
        """By default, for as long as runs get faster: on a GPU, that can go on for over a second."""
        if method.warmup is not None:
            return self._extend(Series(), method.warmup, method.warmup)
        series = Series()
        for _ in range(_MOST_WARMUP_TURNS):
            turn = self._extend(Series(), 1, _MOST_WARMUP_LOOPS, _WARMUP_SECONDS)
            series.add(turn)
            if not _is_falling(turn.samples_ns):
                break
        return series

    def measure(self, method: Method, fewest: int = FEWEST_LOOPS) -> Series:
        if method.loops is not None:
            return self._extend(Series(), method.loops, method.loops)
        if method.until is not None:
            return self._until_known(method.until / 100, method.seconds or DEFAULT_UNTIL_SECONDS, fewest)
        if seconds := method.soak or method.seconds:
            return self._extend(Series(), fewest, MAX_LOOPS, seconds)
        return self._extend(Series(), fewest, DEFAULT_MOST_LOOPS, DEFAULT_SECONDS)

    def take_turn(self, seconds: float, fewest: int) -> Series:
        """After one run that is not kept, since another process has had the caches."""
        self._extend(Series(), 1, 1)
        return self._extend(Series(), fewest, MAX_LOOPS, seconds)

    def _until_known(self, share: float, seconds: float, fewest: int) -> Series:
        """Looks after every fifth more samples: looking after each would stop at the first lucky one."""
        series, count = Series(), max(fewest, _FEWEST_FOR_AN_INTERVAL)
        while True:
            self._extend(series, fewest, count, seconds)
            out_of_time = len(series.samples_ns) < count or count == MAX_LOOPS
            if out_of_time or median_uncertainty(series.samples_ms) <= share:
                return series
            count = min(math.ceil(count * 1.2), MAX_LOOPS)

    def _extend(self, series: Series, fewest: int, most: int, seconds: float = 0.0) -> Series:
        """Take samples until there are `most`, or `fewest` once `seconds` have passed since the first."""
        run, inputs, clock = self._run, self._inputs, self._clock
        starts, samples = series.starts_ns, series.samples_ns
        end = clock()
        deadline = (starts[0] if starts else end) + round(seconds * 1e9)
        collecting = gc.isenabled()
        gc.disable()
        try:
            while len(samples) < most and (end < deadline or len(samples) < fewest):
                if end >= self._pause_at_ns:
                    self._pause()
                if self._interval_ns is not None:
                    self._wait_for_turn(self._interval_ns)
                self.outputs = None  # freed here, not inside the next sample
                start = clock()
                self.outputs = run(inputs)
                end = clock()
                starts.append(start)
                samples.append(end - start)
        finally:
            if collecting:
                gc.enable()
        return series

    def _pause(self) -> None:
        gc.collect(0)  # an engine that makes cycles would otherwise fill the memory in a soak
        self._between()
        self._pause_at_ns = self._clock() + _STRETCH_NS

    def _wait_for_turn(self, interval_ns: int) -> None:
        """A late run moves the schedule, as a dropped frame does: there is no catching up."""
        self._due_ns = max(self._due_ns, self._clock())
        while (left := self._due_ns - self._clock()) > 0:
            self._sleep(min(left, _STRETCH_NS) / 1e9)
            if left > _STRETCH_NS:
                self._pause()
        self._due_ns += interval_ns


def _is_falling(samples: list[int]) -> bool:
    half = len(samples) // 2
    return half >= 2 and median(samples[-half:]) < _STILL_FALLING * median(samples[:half])
