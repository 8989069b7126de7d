"""The figures of a cell that a gate or a budget can limit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

from netlap.results import statistics
from netlap.results.records import Round
from netlap.results.summary import Result


@dataclass(frozen=True)
class Metric:
    name: str
    unit: str
    of_result: Callable[[Result], float | None]  # as the tables give it
    of_rounds: Callable[[Sequence[Round]], float | None]
    fewest_runs: int = 1
    worse: str = "slower"
    better: str = "faster"

    def series(self, result: Result) -> list[float]:
        """One for each round. Rounds that have too few runs for it are taken several at a time."""
        values: list[float] = []
        group: list[Round] = []
        for each in _alike_in_cache(result) if self is LOAD else result.timed:
            group.append(each)
            if value := self.of_rounds(group):
                values.append(value)
                group = []
        return values


def _samples(rounds: Sequence[Round]) -> list[float]:
    return [sample for each in rounds for sample in each.samples_ms]


def _tail(rank: int) -> Metric:
    return Metric(
        f"p{rank}",
        "ms",
        lambda result: getattr(result.totals, f"p{rank}_ms"),
        lambda rounds: statistics.percentile(_samples(rounds), rank),
        fewest_runs=100 // (100 - rank),
    )


def _alike_in_cache(result: Result) -> list[Round]:
    """A round that found no code in the cache counts only if none did."""
    return [each for each in result.by_cache(cold=False) if each.samples_ms] or list(result.timed)


MEDIAN = Metric("median", "ms", lambda result: result.median_ms, lambda rounds: median(_samples(rounds)))
MEMORY = Metric(
    "memory",
    "MB",
    lambda result: result.peak_memory_mb,
    lambda rounds: (rounds[-1].peak_memory_bytes or 0) / 1e6,
    worse="larger",
    better="smaller",
)
LOAD = Metric(
    "load",
    "ms",
    lambda result: result.ready_ms(cold=False) or result.ready_ms(cold=True),
    lambda rounds: rounds[-1].ready_ms,
)
METRICS = {metric.name: metric for metric in (MEDIAN, _tail(95), _tail(99), MEMORY, LOAD)}
