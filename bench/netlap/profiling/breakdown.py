"""Measures an engine's steps, and sums them up."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from netlap.measure.engines.base import Engine
from netlap.shapes import Array
from netlap_engine import Settings, Step, Timing, UnsupportedError

_WARMUP_S = 0.2
_MEASURE_S = 2.0
_FEWEST_LOOPS, _MOST_LOOPS = 3, 500


@dataclass(frozen=True)
class Cost:
    """Of one step, or of all steps of a type. Times are None where the device cannot take them."""

    flops: int
    bytes: int
    min_ms: float | None = None
    median_ms: float | None = None
    share: float | None = None  # of all steps' medians

    @property
    def gflops(self) -> float | None:
        return self._giga_per_second(self.flops)

    @property
    def gbytes_per_s(self) -> float | None:
        return self._giga_per_second(self.bytes)

    def _giga_per_second(self, count: int) -> float | None:
        return count / self.median_ms / 1e6 if count and self.median_ms else None


@dataclass(frozen=True)
class Breakdown:
    settings: Settings
    steps: Sequence[Step]
    plain_ms: Sequence[float]  # runs without timestamps
    timings: Sequence[Timing]  # runs with them; none if `untimed_because`
    untimed_because: str | None = None

    @property
    def latency_ms(self) -> float:
        return median(self.plain_ms)

    def typical(self) -> Timing:
        """The median of each part. What they leave of the median wall time is unattributed."""
        timings = self.timings
        return Timing(
            median(timing.wall_ms for timing in timings),
            tuple(map(median, self._samples_by_step())),
            median(timing.upload_ms for timing in timings),
            median(timing.download_ms for timing in timings),
        )

    def costs(self) -> list[Cost]:
        if not self.timings:
            return [Cost(step.flops, step.bytes) for step in self.steps]
        medians = self.typical().steps_ms
        total = sum(medians)
        return [
            Cost(step.flops, step.bytes, min(samples), middle, middle / total if total else None)
            for step, samples, middle in zip(self.steps, self._samples_by_step(), medians, strict=True)
        ]

    def by_type(self) -> list[tuple[str, int, Cost]]:
        """Each operator type with its count of steps, the slowest first."""
        groups = defaultdict(list)
        for step, cost in zip(self.steps, self.costs(), strict=True):
            groups[step.type].append(cost)
        totals = [(kind, len(costs), _total(costs)) for kind, costs in groups.items()]
        return sorted(totals, key=lambda row: -(row[2].median_ms or 0.0))

    def slowest(self, count: int) -> list[tuple[Step, Cost]]:
        """The slowest first; none if the steps were not timed."""
        timed = [(step, cost) for step, cost in zip(self.steps, self.costs(), strict=True) if cost.share]
        return sorted(timed, key=lambda pair: -(pair[1].share or 0.0))[:count]

    def _samples_by_step(self) -> list[tuple[float, ...]]:
        return list(zip(*(timing.steps_ms for timing in self.timings), strict=True))


def measure(
    engine: Engine, settings: Settings, inputs: Mapping[str, Array], loops: int | None = None
) -> Breakdown:
    """Plain and profiled runs take turns, so that a drifting machine does not pass for overhead.

    A peer's profiler needs a session of its own, so its runs come together, after the plain ones.
    """
    in_turns, untimed_because = type(engine).profiles is Engine.profiles, None
    steps, timings = engine.steps(), []
    try:
        if in_turns:
            steps, _ = engine.profile(inputs)  # the first one sets up
    except UnsupportedError as error:
        untimed_because = str(error)
    warm_at = time.perf_counter() + _WARMUP_S
    while time.perf_counter() < warm_at:
        engine.run(inputs)

    fewest, most = (loops, loops) if loops else (_FEWEST_LOOPS, _MOST_LOOPS)
    deadline = time.perf_counter() + _MEASURE_S / (1 if in_turns else 2)
    plain_ms: list[float] = []
    while len(plain_ms) < fewest or (len(plain_ms) < most and time.perf_counter() < deadline):
        start = time.perf_counter()
        engine.run(inputs)
        plain_ms.append(1e3 * (time.perf_counter() - start))
        if in_turns and untimed_because is None:
            timings.append(engine.profile(inputs)[1])
    if not in_turns:
        steps, timings = engine.profiles(inputs, len(plain_ms))
    return Breakdown(settings, steps, plain_ms, timings, untimed_because)


def _total(costs: Sequence[Cost]) -> Cost:
    def add(values: Iterable[float | None]) -> float | None:
        known = [value for value in values if value is not None]
        return sum(known) if known else None

    return Cost(
        sum(cost.flops for cost in costs),
        sum(cost.bytes for cost in costs),
        add(cost.min_ms for cost in costs),
        add(cost.median_ms for cost in costs),
        add(cost.share for cost in costs),
    )
