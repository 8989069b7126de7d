"""Rounds gathered into one result for each cell and host."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, median

from netlap.devices import engine_of
from netlap.results import statistics
from netlap.results.reader import Records
from netlap.results.records import (
    ABANDONED,
    MISHAPS,
    OK,
    Advice,
    Cell,
    Effective,
    Profile,
    Round,
    Session,
    Totals,
)

NOISY_ROUNDS = 0.10  # the slowest round's median over the fastest's, less one
NEGATIVE_SCALING = 1.05  # more threads must take this much longer before it is called so


@dataclass(frozen=True)
class Result:
    """A cell's rounds on one host. Its times are those of the rounds that finished, unless one was wrong."""

    session: Session
    rounds: tuple[Round, ...]
    mixed_versions: tuple[str, ...] = ()  # the software that changed between its rounds
    mishaps: tuple[Round, ...] = ()  # failed rounds that a resume has measured again

    @property
    def cell(self) -> Cell:
        return self.rounds[0].cell

    @cached_property
    def deciding(self) -> Round:
        """The first round that failed, or else the first. An abandoned one has only its status to give."""
        ran = [each for each in self.rounds if each.status != ABANDONED] or self.rounds
        first = next((each for each in ran if each.status != OK), ran[0])
        abandoned = next((each for each in self.rounds if each.status == ABANDONED), None)
        if abandoned and first.status == OK:
            return replace(first, status=ABANDONED, message=abandoned.message)
        return first

    @property
    def effective(self) -> Effective:
        """What it ran on. A round that fails early does not say."""
        told = (each.effective for each in self.rounds if each.effective.description)
        return next(told, self.deciding.effective)

    @property
    def imported(self) -> bool:
        return self.session.origin == "imported"

    @property
    def emulated(self) -> bool:
        return bool(self.session.machine.get("emulated"))

    @property
    def is_emulated_accelerator(self) -> bool:
        return self.effective.software and engine_of(self.cell.device) is not None

    @property
    def status(self) -> str:
        return self.deciding.status

    @property
    def error(self) -> float | None:
        """Against fp32: the largest of its rounds'."""
        return max((each.check.error for each in self.rounds if each.check.error is not None), default=None)

    @property
    def arithmetic(self) -> str | None:
        """What the engine says it computed in, or else the precision that took effect."""
        return str(self.effective.details.get("arithmetic") or self.effective.precision or "") or None

    @cached_property
    def timed(self) -> tuple[Round, ...]:
        if {each.status for each in self.rounds} - {OK, ABANDONED, *MISHAPS}:
            return ()
        return tuple(each for each in self.rounds if each.status == OK and each.samples_ms)

    @cached_property
    def round_medians(self) -> list[float]:
        return [median(each.samples_ms) for each in self.timed]

    @cached_property
    def totals(self) -> Totals:
        """Over all timed runs, or as a log gave them."""
        if samples := sorted(self._samples()):
            tail = (statistics.percentile(samples, rank) for rank in (90, 95, 99))
            return Totals(len(samples), samples[0], samples[-1], fmean(samples), median(samples), *tail)
        return (self.status == OK and self.deciding.totals) or Totals()

    @property
    def median_ms(self) -> float | None:
        return self.totals.median_ms

    @property
    def interval_ms(self) -> tuple[float, float] | None:
        """About the geometric mean of its rounds' medians. The median of all runs can lie outside it."""
        return statistics.geometric_interval(self.round_medians)

    @property
    def burst_and_sustained_ms(self) -> tuple[float, float] | None:
        """For a soak only."""
        if not self.timed or not self.session.method.get("soak"):
            return None
        bursts, sustained = zip(*map(_burst_and_sustained, self.timed), strict=True)
        return median(bursts), median(sustained)

    @property
    def items_per_s(self) -> float | None:
        """If --batch said how many there are in a run."""
        batch = self.deciding.model.batch
        return 1e3 * batch / self.median_ms if batch and self.median_ms else None

    @property
    def peak_memory_mb(self) -> float | None:
        return max((each.peak_memory_bytes or 0 for each in self.timed), default=0) / 1e6 or None

    def by_cache(self, cold: bool) -> list[Round]:
        """The rounds that had to compile what others find in a cache, or else the rest."""
        return [each for each in self.rounds if (each.effective.details.get("code_cache") == "cold") == cold]

    def ready_ms(self, cold: bool) -> float | None:
        return median_of(each.ready_ms for each in self.by_cache(cold) if each.status == OK)

    @property
    def profile(self) -> Profile | None:
        return next((each.profile for each in self.rounds if each.profile), None)

    @cached_property
    def warnings(self) -> list[Advice]:
        """The first of each kind."""
        found: dict[str, Advice] = {}
        for each in self.rounds:
            for advice in each.warnings:
                found.setdefault(advice.kind, advice)
        medians = self.round_medians
        if medians and (gap := max(medians) / min(medians) - 1) > NOISY_ROUNDS:
            message = f"its rounds differ by {gap:.0%}; close other programs, or take more --rounds"
            found.setdefault("noise", Advice("noise", message))
        if medians and self.status != OK:
            kind = ABANDONED if self.status == ABANDONED else "unfinished"
            found[kind] = Advice(kind, "its times are those of the rounds that finished")
        for each in self.mishaps[:1]:
            found["retried"] = Advice("retried", f"a round was measured again after {each.status!r}")
        if self.mixed_versions:
            message = f"{' and '.join(self.mixed_versions)} changed between its rounds; measure it again"
            found["mixed versions"] = Advice("mixed versions", f"{message} in a new file")
        return list(found.values())

    @cached_property
    def warning_kinds(self) -> list[str]:
        return [advice.kind for advice in self.warnings]

    @property
    def throttled(self) -> bool:
        return "throttled" in self.warning_kinds

    def _samples(self) -> list[float]:
        return [sample for each in self.timed for sample in each.samples_ms]


def summarise(records: Records) -> list[Result]:
    """A result for each cell and host, in the order of their first rounds.

    Separate sweeps share a result only if machine, software, method and model are the same in both.
    Rounds on another GPU or with other kernels never share one, even within a sweep.
    """
    first_of_sweep: dict[Hashable, Session] = {}
    set_ups = {}
    for session in records.sessions.values():
        first = first_of_sweep.setdefault((session.sweep, session.host, session.method.get("side")), session)
        set_ups[session.id] = _set_up(first) if session.origin == "measured" else session.id
    groups: dict[Hashable, list[Round]] = {}
    latest: dict[Hashable, Effective] = {}
    for each in records.rounds:
        work = set_ups[each.session], each.cell, each.model.hash
        in_sweep = work, records.sessions[each.session].sweep
        ran_on = each.effective
        if in_sweep in latest and may_be(ran_on, latest[in_sweep]):
            ran_on = latest[in_sweep]
        latest[in_sweep] = ran_on
        groups.setdefault((work, ran_on.description, ran_on.software), []).append(each)
    return [_result(rounds, records) for rounds in groups.values()]


def may_be(silent: Effective, known: Effective) -> bool:
    """Whether the first does not say what it ran on, and nothing tells it from the second."""
    return silent.description is None and (known.software or not silent.software)


def changed_versions(sessions: Iterable[Session]) -> tuple[str, ...]:
    """The names of the software that these sessions have in more than one version."""
    versions = defaultdict(set)
    for session in sessions:
        for name, version in session.versions.items():
            versions[name].add(version)
    return tuple(name for name, found in versions.items() if len(found) > 1)


def fastest(results: Iterable[Result]) -> Result | None:
    """The one with the lowest median. A wrong result has none, and an emulated accelerator never ranks."""
    timed = [each for each in results if each.median_ms is not None and not each.is_emulated_accelerator]
    return min(timed, key=lambda result: result.median_ms or math.inf, default=None)


def median_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if known else None


def _result(rounds: list[Round], records: Records) -> Result:
    sessions = [records.sessions[identity] for identity in dict.fromkeys(each.session for each in rounds)]
    places = [(records.sessions[each.session].sweep, each.round) for each in rounds]
    last = {place: index for index, place in enumerate(places)}
    again = {i for i, each in enumerate(rounds) if each.status in MISHAPS and last[places[i]] != i}
    kept = tuple(each for i, each in enumerate(rounds) if i not in again)
    return Result(sessions[0], kept, changed_versions(sessions), tuple(rounds[i] for i in sorted(again)))


def _set_up(session: Session) -> str:
    return json.dumps([session.host, session.machine, session.versions, session.method], sort_keys=True)


def _burst_and_sustained(each: Round) -> tuple[float, float]:
    starts = statistics.start_times(each.samples_ms, each.starts_s)
    return statistics.burst_and_sustained(each.samples_ms, starts)
