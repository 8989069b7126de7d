"""Running `netlap ab`: rounds of each pair of cells, until the verdict is sure or time is up."""

import contextlib
import dataclasses
import itertools
import math
import os
import platform
import random
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from netlap.devices import is_off_cpu
from netlap.measure import engines
from netlap.measure.driver import turns
from netlap.measure.driver.history import Earlier
from netlap.measure.driver.preparation import Preparation
from netlap.measure.driver.rig import Rig
from netlap.measure.driver.site import Site
from netlap.measure.planning.pairs import Rules, plan_pairs
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.sweep import make_sweep
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import VersionsOrder
from netlap.results import records, statistics
from netlap.results.compare import Change
from netlap.results.metrics import METRICS
from netlap.results.paired import SIDES, Match, is_settled
from netlap.results.records import OK, Advice, Pairing, Round, Session
from netlap.results.summary import Result
from netlap_engine import UsageError
from netlap_engine.internal import available_memory

DEFAULT_TIME_LIMIT_S = 30.0
_PATIENT_ROUNDS = 6  # a slow network gets these, whatever the default time limit says
# Of each side in a round. Longer turns beat more rounds until the noise between processes shows.
_SECONDS, _SECONDS_IF_TIGHT, _TIGHT_LIMIT = 0.3, 0.75, 0.02
_LONGEST_RUN_MS = 1000  # beyond it, a turn is as long as the machine's spells
_MEMORY_MARGIN = 1.1
_TIME_MARGIN = 1.4  # over the longest round so far, for the next
_NO_ROOM = "the two do not fit in memory together"


@dataclass(frozen=True)
class _Side:
    session: Session
    rig: Rig
    planned: Planned


class Contest:
    """A comparison, planned for this machine. Nothing is measured or written until `run`."""

    def __init__(
        self,
        options: Mapping[str, object],
        rules: Rules,
        out: Path,
        append: bool = False,
        site: Site | None = None,
    ) -> None:
        self._began = time.monotonic()
        self._earlier, self.path = Earlier(out, append, any_options=True), out
        self.sweep, self._rules, self._site = make_sweep(options), rules, site or Site()
        self._pythons: Sequence[str | None] = [*map(os.path.expanduser, rules.pythons)] or (None, None)
        versions = [self._versions(python) for python in self._pythons]
        self.plan = plan_pairs(self.sweep, rules.between, self._site.topology, self._site.plan)
        self._fewest_runs = max(METRICS[name].fewest_runs for name in rules.limits)
        if (loops := self.sweep.loops) and loops < self._fewest_runs:
            raise UsageError(f"that tail needs {self._fewest_runs} runs in a round, and --loops is {loops}")
        questions = rules.hosts * len(self.plan.pairs) * len(rules.limits)
        method = dataclasses.asdict(self.sweep.method) | {
            "confidence": 1 - (1 - statistics.CONFIDENCE) / questions
        }
        identity = uuid.uuid4().hex[:16]
        self._sessions = [
            Session(
                id=f"{identity}-{side}",
                sweep=identity,
                host=self.sweep.host or platform.node() or "unknown",
                time=records.now(),
                machine=self._site.machine(),
                versions=found,
                method=method | {"side": side},
                options=self.sweep.options(),
            )
            for side, found in zip(SIDES, versions, strict=True)
        ]

    def run(self, show: Callable[[list[Change]], None] = lambda changes: None) -> None:
        """`show` gets the verdicts so far after each round."""
        with contextlib.ExitStack() as stack:
            writer = stack.enter_context(self._earlier.open(self.path))
            rigs = {python: self._rig(python, stack) for python in dict.fromkeys(self._pythons)}
            for session in self._sessions:
                writer.write(session)
            for number, pair in enumerate(self.plan.pairs):
                sides = list(map(_Side, self._sessions, map(rigs.__getitem__, self._pythons), pair))
                kept: list[list[Round]] = [[], []]
                for both in self._rounds(sides, number):
                    for record, own in zip(both, kept, strict=True):
                        if record.status != OK or record.samples_ms or not own:
                            writer.write(record)
                            own.append(record)
                    self.path = writer.path
                    match = Match(*map(Result, self._sessions, map(tuple, kept)))
                    show(changes := match.judge(self._rules.limits))
                    if is_settled(changes):
                        break
                self._began = time.monotonic()

    def _rig(self, python: str | None, stack: contextlib.ExitStack) -> Rig:
        cells = itertools.chain.from_iterable(self.plan.pairs)
        rig = self._site.make_rig(
            self.sweep.method,
            self.sweep.timeout,
            gpus=any(is_off_cpu(planned.device) for planned in cells),
            preparation=stack.enter_context(Preparation(self.sweep.timeout, python)),
            fewest_loops=self._fewest_runs,
        )
        return stack.enter_context(rig)

    def _versions(self, python: str | None) -> dict[str, str]:
        if python is None:
            return engines.versions(self.sweep.engines)
        try:
            order = VersionsOrder(self.sweep.engines)
            return dict(process.call(order, dict[str, str], timeout_s=self.sweep.timeout, python=python))
        except RoundFailed as failure:
            needs = "it needs netlap, with the same protocol as this one, and the engine"
            raise UsageError(f"--python {python}: {failure} ({needs})") from None

    def _rounds(self, sides: Sequence[_Side], pair: int) -> Iterator[list[Round]]:
        """First each side is tried alone, which settles its check, fills the caches and shows its size."""
        trials = [side.rig.try_out(side.planned, side.session.id) for side in sides]
        if any(trial.status != OK for trial in trials):
            yield [replace(trial, pairing=Pairing(pair)) for trial in trials]
            return
        unfair, longest_s = self._why_no_turns(sides, trials), 0.0
        for index in itertools.count():
            began = time.monotonic()
            if unfair is None:
                lanes = self._in_turns(sides)
                both = [
                    s.rig.record(s.planned, lane.found, s.session.id, index)
                    for s, lane in zip(sides, lanes, strict=True)
                ]
                taken = [tuple(lane.turns) for lane in lanes]
                if any(each.status == records.OUT_OF_MEMORY for each in both):
                    unfair = _NO_ROOM
            if unfair is not None:
                both, taken = self._in_sequence(sides, index, unfair), [(), ()]
            longest_s = max(longest_s, time.monotonic() - began)
            last = not self._has_time(index + 1, _TIME_MARGIN * longest_s)
            yield [
                replace(each, pairing=Pairing(pair, own, last)) for each, own in zip(both, taken, strict=True)
            ]
            if last:
                return

    def _has_time(self, done: int, needed_s: float) -> bool:
        limit_s = self._rules.time_limit_s
        if limit_s is None:
            limit_s = math.inf if self.sweep.rounds or done < _PATIENT_ROUNDS else DEFAULT_TIME_LIMIT_S
        return done != self.sweep.rounds and time.monotonic() - self._began + needed_s <= limit_s

    def _why_no_turns(self, sides: Sequence[_Side], trials: Sequence[Round]) -> str | None:
        if not self._site.can_take_turns:
            return "netlap-run takes no turns"
        if any(trial.cell.pace for trial in trials) or self.sweep.soak or self.sweep.until:
            return "--pace, --soak and --until need a whole round"
        for side, trial in zip(sides, trials, strict=True):
            if (trial.first_ms or 0) > _LONGEST_RUN_MS:  # which may have been setting up
                run_ms = min(side.rig.measure(side.planned).samples_ms, default=0.0)
                if run_ms > _LONGEST_RUN_MS:
                    return f"one run takes {run_ms / 1e3:.1f} s"
        needed = _MEMORY_MARGIN * sum(trial.peak_memory_bytes or 0 for trial in trials)
        return _NO_ROOM if needed > available_memory() else None

    def _in_turns(self, sides: Sequence[_Side]) -> list[turns.Lane]:
        lanes = [turns.Lane(side.rig, side.planned) for side in sides]
        usual = _SECONDS if min(self._rules.limits.values()) >= _TIGHT_LIMIT else _SECONDS_IF_TIGHT
        seconds = 0.0 if self.sweep.loops else self.sweep.seconds or usual
        turns.play(lanes, seconds, self.sweep.loops or self._fewest_runs, self.sweep.layers)
        return lanes

    def _in_sequence(self, sides: Sequence[_Side], index: int, reason: str) -> list[Round]:
        note = Advice(
            "whole rounds", f"{reason}, so the sides alternate whole rounds, which cancels less noise"
        )
        found = {}
        for side in random.sample(sides, len(sides)):
            record = side.rig.measure(side.planned, side.session.id, index, self.sweep.layers)
            found[side.session.id] = replace(record, warnings=(*record.warnings, note))
        return [found[side.session.id] for side in sides]
