"""The verdicts of `netlap ab`, from its records alone. docs/method.md gives the statistics."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from netlap.results import statistics
from netlap.results.compare import FEWEST_ROUNDS, Change
from netlap.results.metrics import MEDIAN, METRICS, Metric
from netlap.results.reader import Records
from netlap.results.records import OK, Round, Session
from netlap.results.summary import Result
from netlap.shapes import Array

SIDES = ("old", "new")
WITHIN = "within the limit"
INCONCLUSIVE = "inconclusive"
BROKE = "broke"
OLD_FAILED = "old failed"
_NEARBY_TURNS = 2  # before and after
_RUNS_OF_A_TURN = 8


@dataclass(frozen=True)
class Match:
    """The rounds of two cells that were measured against each other."""

    old: Result
    new: Result

    @property
    def rounds(self) -> list[tuple[Round, Round]]:
        """Those that both sides finished."""
        news = {each.round: each for each in self.new.timed}
        return [(old, news[old.round]) for old in self.old.timed if old.round in news]

    def judge(self, limits: Mapping[str, float]) -> list[Change]:
        return [self._judge(METRICS[name], limit) for name, limit in limits.items()]

    def _judge(self, metric: Metric, limit: float) -> Change:
        if self.old.status != OK or self.new.status != OK:
            return Change(self.old, self.new, BROKE if self.old.status == OK else OLD_FAILED, metric=metric)
        ratios = [ratio for pair in self.rounds if (ratio := paired_ratio(*pair, metric))]
        if not ratios:
            return Change(self.old, self.new, INCONCLUSIVE, metric=metric)
        is_last = len(ratios) >= FEWEST_ROUNDS and any(
            each.pairing and each.pairing.last for each in self.old.rounds
        )
        confidence = float(self.old.session.method["confidence"] or 0)
        ratio, interval = statistics.stopping_estimate(ratios, confidence, is_last, metric is MEDIAN)
        verdict = INCONCLUSIVE
        if interval is not None and interval[0] > 1 + limit:
            verdict = metric.worse
        elif interval is not None and interval[1] <= 1 + limit:
            verdict = WITHIN
        return Change(self.old, self.new, verdict, ratio, interval, metric)


def is_settled(changes: list[Change]) -> bool:
    """One metric beyond its limit is enough."""
    verdicts = {change.verdict for change in changes}
    return verdicts == {WITHIN} or bool(verdicts - {WITHIN, INCONCLUSIVE})


def paired_ratio(old: Round, new: Round, metric: Metric = MEDIAN) -> float | None:
    """For the median: that of each run over each of the other side's runs in the nearby turns."""
    if metric is MEDIAN and old.pairing and old.pairing.turns:
        olds = _turns(old)
        nearby = (
            np.concatenate(olds[max(0, i - _NEARBY_TURNS) : i + _NEARBY_TURNS + 1]) for i in range(len(olds))
        )
        ratios = [np.divide.outer(*pair).ravel() for pair in zip(_turns(new), nearby, strict=True)]
        return float(np.exp(np.median(np.log(np.concatenate(ratios)))))
    before, after = metric.of_rounds([old]), metric.of_rounds([new])
    return after / before if before and after else None


def side_of(session: Session) -> str | None:
    side = session.method.get("side")
    return side if side in SIDES else None


def matches(records: Records) -> list[Match]:
    """In the order in which they began."""
    found: dict[tuple[str, int], dict[str | None, list[Round]]] = defaultdict(lambda: defaultdict(list))
    for each in records.rounds:
        if each.pairing is not None:
            session = records.sessions[each.session]
            found[session.sweep, each.pairing.pair][side_of(session)].append(each)
    return [
        Match(*(Result(records.sessions[sides[side][0].session], tuple(sides[side])) for side in SIDES))
        for sides in found.values()
        if all(sides[side] for side in SIDES)
    ]


def _turns(record: Round) -> list[Array]:
    """Of a long turn, evenly spaced quantiles stand for its runs."""
    assert record.pairing
    turns = np.split(np.array(record.samples_ms), np.cumsum(record.pairing.turns)[:-1])
    return [
        np.sort(turn)[len(turn) // (2 * _RUNS_OF_A_TURN) :: math.ceil(len(turn) / _RUNS_OF_A_TURN)]
        for turn in turns
    ]
