"""Running a sweep: its rounds in order, each recorded before the next begins."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import platform
import uuid
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from netlap.devices import is_off_cpu
from netlap.measure import engines
from netlap.measure.driver.history import MOST_DEATHS, Earlier, History, latest_session, require_no_comparison
from netlap.measure.driver.preparation import Preparation
from netlap.measure.driver.progress import Agenda, Progress
from netlap.measure.driver.rig import Rig
from netlap.measure.driver.site import Site, Unreachable
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.sweep import AXES, MODEL_OPTIONS, make_sweep, overridden
from netlap.measure.planning.sweep_file import with_sweep_file
from netlap.results import records
from netlap.results.keeper import Keeper
from netlap.results.limits import breaches
from netlap.results.paths import default_path
from netlap.results.reader import FilePath, Paths, read_records
from netlap.results.records import Advice, Attempt, Cell, Round, Session
from netlap.results.summary import Result, changed_versions, summarise
from netlap_engine import NetlapError, NetlapWarning, UsageError
from netlap_engine.internal import affinity, cpulist

if TYPE_CHECKING:
    import pandas as pd


class SweepRun:
    """A sweep, planned for this machine. Nothing is measured or written until `run`."""

    def __init__(
        self,
        options: Mapping[str, object],
        out: FilePath | None = None,
        resume: bool = False,
        site: Site | None = None,
    ) -> None:
        """With `resume`, an option that is not given is as the file has it."""
        given = with_sweep_file(options)
        self._earlier = Earlier(out, resume, any_options=bool(given))
        earlier = self._earlier.records
        require_no_comparison(earlier, out)
        this_host = platform.node() or "unknown"
        previous = latest_session(earlier, make_sweep({"host": given.get("host")}).host, this_host)
        if previous is None and earlier.sessions and not given.keys() & MODEL_OPTIONS:
            hosts = ", ".join(dict.fromkeys(repr(each.host) for each in earlier.sessions.values()))
            raise UsageError(
                f"cannot resume: {out} has no sweep measured on {given.get('host', this_host)!r} "
                f"(its hosts: {hosts}); correct --host, or name models to add a sweep"
            )
        self.sweep = make_sweep(overridden(previous.options if previous else {}, given))
        host = self.sweep.host or this_host
        self._keeper: Keeper | None = None
        self._path = Path(out) if out is not None else default_path(host)

        self._site = site or Site()
        versions = engines.versions(self.sweep.engines)
        self.plan = self._site.plan(self.sweep)
        identity = uuid.uuid4().hex[:16]
        self.session = Session(
            id=identity,
            sweep=previous.sweep if previous else identity,
            host=host,
            time=records.now(),
            machine=self._site.machine(),
            versions=versions,
            method=dataclasses.asdict(self.sweep.method),
            options=self.sweep.options(),
        )
        self._history = History(earlier, previous)
        self._history.require_same(self.session, self.plan.cells)
        self._own_cpus = affinity.current()
        self._add_notes(previous)

    @property
    def path(self) -> Path:
        """Where the results are. It changes if something else takes the file's place."""
        return self._keeper.path if self._keeper else self._path

    def pending(self) -> list[tuple[Planned, int]]:
        """Round by round across all cells, so that a slow spell of the machine falls on every cell alike."""
        cells = [(planned, planned.cell) for planned in self.plan.cells]
        rounds = range(self.sweep.round_count)
        return [(planned, i) for i in rounds for planned, cell in cells if self._history.wants(cell, i)]

    def run(
        self, show: Callable[[Progress], None] = lambda progress: None, preparation: Preparation | None = None
    ) -> None:
        """A `preparation` lets several sweeps share their expected outputs and converted models."""
        pending = self.pending()
        agenda = Agenda(pending, show)
        rig = self._site.make_rig(
            self.sweep.method,
            self.sweep.timeout,
            gpus=any(is_off_cpu(planned.device) for planned in self.plan.cells),
            tick=agenda.report,
            tuning=agenda.tuning,
            preparation=preparation,
            fewest_loops=self.sweep.fewest_loops,
        )
        with rig, self._earlier.open(self.path) as writer:
            self._keeper = writer
            if pending:
                writer.write(self.session)
            # Threads and CPUs make no difference to an output.
            hopeful = (planned for planned, _ in pending if planned.obstacle is None)
            by_output = {replace(planned.cell, threads=None, cpus=None): planned for planned in hopeful}
            for planned in by_output.values():
                agenda.begin(f"preparing the expected output of {planned.subject.name}")
                rig.prepare(planned)
            for planned, index in agenda:
                agenda.finish(self._measure(rig, writer, planned, index))

    def results(self) -> list[Result]:
        """This sweep's, from its file, in the plan's order."""
        found = summarise(read_records(self.path).of_sweep(self.session.sweep, self.session.host))
        order = {planned.cell: index for index, planned in enumerate(self.plan.cells)}
        return sorted((each for each in found if each.cell in order), key=lambda each: order[each.cell])

    def _measure(self, rig: Rig, writer: Keeper, planned: Planned, index: int) -> Round:
        cell = planned.cell
        if self._history.is_lethal(cell, index):
            problem = (
                f"netlap or the machine died {MOST_DEATHS} times in this round, so it is not tried again"
            )
            record = Round(
                self.session.id, cell, index, records.ABANDONED, problem, model=planned.subject.facts
            )
        else:
            attempt = Attempt(self.session.id, cell, index)
            profile = self.sweep.layers and not self._history.has_profile(cell)
            try:
                writer.write(attempt)
                record = rig.measure(planned, self.session.id, index, profile)
            except (KeyboardInterrupt, BrokenPipeError, Unreachable):
                with contextlib.suppress(UsageError):
                    writer.write(replace(attempt, interrupted=True))
                raise
        record = replace(record, warnings=(*record.warnings, *self._own_mask_change()))
        writer.write(record)
        self._history.add(record)
        return record

    def _own_mask_change(self) -> list[Advice]:
        before, self._own_cpus = self._own_cpus, affinity.current()
        if before == self._own_cpus:
            return []
        change = "netlap's own mask was changed from " + " to ".join(
            map(cpulist.format_cpus, (before, self._own_cpus))
        )
        return [Advice("mask", f"{change}, but every cell keeps its planned CPUs; choose them with --cpus")]

    def _add_notes(self, previous: Session | None) -> None:
        notes = self.plan.notes
        if previous is not None:
            if changed := changed_versions([previous, self.session]):
                notes.append(f"the file's earlier rounds ran on another {' and '.join(changed)}")
            if left := self._left_out(previous):
                notes.append(
                    f"this leaves out {len(left)} of the file's unfinished cells, such as "
                    f"{left[0].describe()}; to finish them, resume with their models and options"
                )
        unfinished = {planned.cell for planned, _ in self.pending()}
        finished = (planned.cell for planned in self.plan.cells if planned.cell not in unfinished)
        if self.sweep.layers and not all(map(self._history.has_profile, finished)):
            notes.append("finished cells get no layer times; raise --rounds to give them some")

    def _left_out(self, previous: Session) -> list[Cell]:
        """The unfinished cells of the earlier sweep, begun or not, that this plan lacks."""
        cells, rounds = self._history.begun(), self.sweep.round_count
        with contextlib.suppress(NetlapError):  # one of its models may be gone
            earlier = make_sweep(previous.options)
            rounds = earlier.round_count
            before, now = previous.options, self.session.options
            if any(
                before.get(name) != now.get(name)
                for name in (*MODEL_OPTIONS, "shape", "input", "engine_option", *AXES)
            ):
                cells += [planned.cell for planned in self._site.plan(earlier).cells]
        kept = {planned.cell for planned in self.plan.cells}
        dropped = (cell for cell in dict.fromkeys(cells) if cell not in kept)
        return [cell for cell in dropped if any(self._history.wants(cell, i) for i in range(rounds))]


def run_sweep(
    models: Paths | None = None, *, out: FilePath | None = None, resume: bool = False, **options: object
) -> pd.DataFrame:
    """Measure a sweep, save it in `out`, and return its rows as `read_results` does.

    `models` are zoo names, groups, model files or one sweep file. `options` are those of `netlap run`:
    `run_sweep("resnet18", threads=[1, 2], cpus="big", loops=20, out="resnet18.jsonl")`.
    """
    from netlap.results.frames import results_frame

    listed = models if models is None or isinstance(models, str | os.PathLike) else list(models)
    run = SweepRun({"models": listed, **options}, out, resume)
    for note in run.plan.notes:
        warnings.warn(note, NetlapWarning, stacklevel=2)
    run.run()
    results = run.results()
    for result in results:
        for breach in breaches(result, run.sweep.budgets).values() if result.status == records.OK else ():
            warnings.warn(f"{result.cell.describe()}: {breach}", NetlapWarning, stacklevel=2)
    return results_frame(results)
