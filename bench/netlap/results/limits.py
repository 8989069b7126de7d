"""--fail-above and --budget: limits on a metric, as users write them."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from netlap.results.metrics import MEDIAN, METRICS, Metric
from netlap.results.summary import Result
from netlap_engine import UsageError
from netlap_engine.internal import nearest

_UNITS = {
    "ms": {"us": 1e-3, "\u03bcs": 1e-3, "ms": 1.0, "s": 1e3},
    "MB": {"kb": 1e-3, "mb": 1.0, "gb": 1e3, "kib": 2**10 / 1e6, "mib": 2**20 / 1e6, "gib": 2**30 / 1e6},
}


@dataclass(frozen=True)
class Budget:
    metric: Metric
    limit: float  # in the metric's unit

    def __str__(self) -> str:
        return f"{self.metric.name} {self.limit:g} {self.metric.unit}"

    def breach(self, result: Result) -> str | None:
        """A figure that is not known is not within its budget."""
        name, unit, value = self.metric.name, self.metric.unit, self.metric.of_result(result)
        if value is None:
            runs = self.metric.fewest_runs
            return f"its {name} is not known" + f", since that takes {runs} timed runs" * (runs > 1)
        return f"its {name} is {value:.5g} {unit}, over {self.limit:g} {unit}" if value > self.limit else None


def breaches(result: Result, budgets: Iterable[Budget]) -> dict[Budget, str]:
    return {budget: text for budget in budgets if (text := budget.breach(result))}


def within_words(budgets: Sequence[Budget]) -> str:
    """Words to put after a verb or a noun; none without budgets."""
    return f" within {' and '.join(map(str, budgets))}" if budgets else ""


def read_budgets(texts: Iterable[str]) -> list[Budget]:
    """Of two for one metric, the later holds."""
    limits = {metric: _amount(text, metric) for metric, text in _assignments(texts, "--budget")}
    return [Budget(*item) for item in limits.items()]


def read_limits(texts: Iterable[str]) -> dict[str, float]:
    """The share by which each metric may grow."""
    return {
        metric.name: read_share(text, "--fail-above") for metric, text in _assignments(texts, "--fail-above")
    }


def read_share(text: str, option: str) -> float:
    number = _number(text.strip().removesuffix("%"))
    if not 0 <= number < math.inf:
        raise UsageError(f"{option} takes a percentage such as 5%, not {text!r}")
    if 0 < number < 1 and "%" not in text:
        raise UsageError(f"{option} {text} is ambiguous; write {100 * number:g}% or {number:g}%")
    return number / 100


def _assignments(texts: Iterable[str], option: str) -> Iterator[tuple[Metric, str]]:
    for text in (piece for each in texts for piece in re.split(r",(?=\s*[a-zA-Z])", each)):
        name, equals, value = text.rpartition("=")
        name = name.strip().lower() if equals else MEDIAN.name
        if name not in METRICS:
            raise UsageError(f"{option} knows no metric {name!r}{nearest(name, METRICS)}")
        yield METRICS[name], value


def _amount(text: str, metric: Metric) -> float:
    written = text.strip().casefold()
    for unit, scale in _UNITS[metric.unit].items():
        if written.endswith(unit) and 0 < (number := _number(written.removesuffix(unit))) < math.inf:
            return number * scale
    example = "200MB" if metric.unit == "MB" else "33ms"
    raise UsageError(
        f"a budget is a positive number with its unit, such as {metric.name}={example}, not {text!r}"
    )


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
