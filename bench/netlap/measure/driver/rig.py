"""Measuring one round of one cell: the parent's side of a worker's life."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from netlap.devices import engine_of
from netlap.measure.check.expected import Expected
from netlap.measure.driver import advice, reference
from netlap.measure.driver.appeals import Appeals
from netlap.measure.driver.cooling import cool_down
from netlap.measure.driver.follower import Findings, Follower
from netlap.measure.driver.preparation import Preparation, scratch_folder, subject_for
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol import messages, process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import FEWEST_LOOPS, Method, Request, RoundOrder
from netlap.results import records
from netlap.results.records import Advice, Conditions, Peaks, Round
from netlap.system import nvml
from netlap.system.discovery import discover
from netlap.system.monitor import Monitor, Target, temperature
from netlap.system.sensors import Sensor, Sensors
from netlap_engine import DeviceError, UsageError
from netlap_engine.internal import files

_WITHOUT_SHADER_CACHES = {"MESA_SHADER_CACHE_DISABLE": "true", "__GL_SHADER_DISK_CACHE": "0"}
PARTIAL = Advice("partial", "the engine has no detection layers, so its time leaves them out")


class Rig:
    """What the rounds of a sweep share: sensors, expected outputs and converted models.

    `tick` is called about once a second while a round runs. Whatever it raises ends the round.
    A `preparation` that is given stays its owner's to close.
    """

    def __init__(
        self,
        method: Method,
        timeout_s: float,
        *,
        gpus: bool = False,
        tick: Callable[[], None] = lambda: None,
        tuning: Callable[[int, int], None] = lambda done, total: None,
        root: Path = files.ROOT,
        preparation: Preparation | None = None,
        fewest_loops: int = 0,
    ) -> None:
        self._method, self._timeout_s, self._tick, self._root = method, timeout_s, tick, root
        self._tuning, self._fewest_loops = tuning, max(fewest_loops, FEWEST_LOOPS)
        self._sensors = Sensors([*self._discover(), *(nvml.discover() if gpus else ())])
        self._folders = contextlib.ExitStack()
        self._preparation = preparation or self._folders.enter_context(Preparation(timeout_s))
        self._appeals = Appeals(self._preparation)
        if method.cool_to is not None and self._temperature(Target(gpu="" if gpus else None)) is None:
            raise UsageError("--cool-to needs a temperature, and no sensor gives one; use --cool SECONDS")

    def __enter__(self) -> Rig:
        return self

    def __exit__(self, *exception: object) -> None:
        self._folders.close()

    def prepare(self, planned: Planned) -> Expected | RoundFailed:
        """The expected outputs, or why there are none. Ask early: a reference run heats the machine."""
        try:
            return self._preparation.expected(planned)
        except RoundFailed as failure:
            return failure

    def measure(self, planned: Planned, session: str = "", index: int = 0, profile: bool = False) -> Round:
        """A failure of any kind is the round's status."""
        found = self._with_appeals(planned, lambda found: self._time(planned, profile, found))
        return self.record(planned, found, session, index)

    def try_out(self, planned: Planned, session: str = "") -> Round:
        """A round that ends after its first run and its check."""

        def first_run(found: Findings) -> None:
            with self.ready(planned, False, found):
                pass

        return self.record(planned, self._with_appeals(planned, first_run), session, 0)

    @contextlib.contextmanager
    def ready(
        self, planned: Planned, profile: bool, found: Findings, in_turns: bool = False
    ) -> Iterator[Follower]:
        """A worker that has compiled the cell and checked its first output, and waits to go on."""
        with contextlib.ExitStack() as stack:
            with found.taking_blame():
                order = replace(self._order(planned, found), profile=profile, in_turns=in_turns)
                follower = Follower(self._start(order, planned, stack), found, self._tick, self._tuning)
            follower.until(messages.READY)
            yield follower

    def cool(self, planned: Planned, found: Findings) -> float | None:
        """The seconds that it waited."""
        return self._cool(_target(planned), found.notes)

    def watch(self, planned: Planned) -> Monitor:
        return Monitor(self._sensors, _target(planned), self._root)

    def record(self, planned: Planned, found: Findings, session: str, index: int) -> Round:
        _disown_if_changed(planned, found)
        facts, placement = planned.subject.facts, planned.seat.placement
        record = Round(session, planned.cell, index, model=facts, placement=placement, **found.fields)
        if planned.gpu is not None and planned.gpu.software:
            record = replace(record, effective=replace(record.effective, software=True))
        if isinstance(found.expected, RoundFailed) and record.check.verdict == "unchecked":
            cause = reference.why_unchecked(found.expected)
            record = replace(record, check=replace(record.check, message=cause))
        if safer := self._appeals.terms(planned).safer_options:
            record = _with_safer_options(record, safer, found.notes)
        # An engine may both warn of a fallback and declare it, and `about_round` tells of the declared ones.
        notes = [note for note in found.notes if note.message not in record.effective.fallbacks]
        notes += advice.about_round(record, self._method, found.clocks_mhz)
        return replace(record, warnings=tuple(notes))

    def _discover(self) -> list[Sensor]:
        return discover(self._root)

    def _with_appeals(self, planned: Planned, attempt: Callable[[Findings], None]) -> Findings:
        while True:
            found = Findings()
            with contextlib.suppress(RoundFailed):
                attempt(found)
            _disown_if_changed(planned, found)
            usable = found.expected if isinstance(found.expected, Expected) else None
            ended = (
                found.fields["status"] in (records.OK, records.WRONG_OUTPUT)
                and "samples_ms" not in found.fields
            )
            if not (ended and self._appeals.hear(planned, usable, found.fields["check"])):
                return found

    def _time(self, planned: Planned, profile: bool, found: Findings) -> None:
        with self.ready(planned, profile, found) as follower:
            if self._appeals.is_in_doubt(planned, found.fields["check"]):
                return
            cooled_s = self.cool(planned, found)
            monitor = self.watch(planned)
            follower.worker.tell(messages.GO)
            timed = follower.until(messages.TIMED, [monitor])
            found.fields["conditions"] = replace(self._conditions(monitor, timed), cooled_s=cooled_s)
            found.clocks_mhz = monitor.clock_series()
            follower.until(messages.DONE)
        if (steps := found.fields.get("profile")) and engine_of(planned.device) is None:
            found.fields["profile"] = replace(steps, peaks=self._peaks_of(planned.request, found.notes))

    def _order(self, planned: Planned, found: Findings) -> RoundOrder:
        if planned.obstacle is not None:
            status = records.UNAVAILABLE if isinstance(planned.obstacle, DeviceError) else records.UNSUPPORTED
            raise RoundFailed(status, str(planned.obstacle))
        found.notes += advice.about_seat(planned.seat)
        terms = self._appeals.terms(planned)
        found.expected = terms.expected or self.prepare(planned)
        expected = None
        if isinstance(found.expected, Expected):
            found.expected = expected = replace(found.expected, tolerance=self._method.tolerance)
        reference.require_unchanged(planned.subject)
        workload = subject_for(planned).workload
        if workload.outputs is not None:
            found.notes.append(PARTIAL)
        reference.require_memory(planned.subject.least_memory(planned.device, planned.precision))
        request = replace(planned.request, options={**planned.options, **terms.safer_options})
        order = RoundOrder(planned.engine, workload, request, self._method, planned.pace, expected)
        return replace(order, folder=self._preparation.converted(planned), fewest_loops=self._fewest_loops)

    def _start(self, order: RoundOrder, planned: Planned, stack: contextlib.ExitStack) -> process.Worker:
        environment = {}
        if self._method.cold:
            environment = {"NETLAP_CACHE_DIR": str(scratch_folder(stack)), **_WITHOUT_SHADER_CACHES}
        worker = process.Worker(
            order,
            timeout_s=self._timeout_s,
            cpus=order.request.cpus,
            blas_threads=process.blas_threads_for(order.engine, order.request),
            environment=environment,
            python=self._preparation.python,
        )
        return stack.enter_context(worker)

    def _conditions(self, monitor: Monitor, timed: dict[str, Any]) -> Conditions:
        return monitor.finish(**timed)

    def _peaks_of(self, request: Request, notes: list[Advice]) -> Peaks | None:
        try:
            return self._preparation.peaks(request)
        except RoundFailed as failure:
            notes.append(Advice("engine", f"no peak rates for the roofline: {failure}"))
            return None

    def _cool(self, target: Target, notes: list[Advice]) -> float | None:
        def sleep(seconds: float) -> None:
            time.sleep(seconds)
            self._tick()

        waited_s, problem = cool_down(self._method, lambda: self._temperature(target), sleep)
        if problem is not None:
            notes.append(problem)
        return waited_s

    def _temperature(self, target: Target) -> float | None:
        return temperature(self._sensors.read(lambda sensor: sensor.kind == "celsius"), target)


def _target(planned: Planned) -> Target:
    return Target(planned.seat.cpus, planned.gpu.name if planned.gpu and not planned.gpu.software else None)


def _disown_if_changed(planned: Planned, found: Findings) -> None:
    """Whatever was found may be another model's."""
    try:
        reference.require_unchanged(planned.subject)
    except RoundFailed as failure:
        found.fields = {"time": found.fields["time"], "status": failure.status, "message": str(failure)}


def _with_safer_options(record: Round, options: Mapping[str, str], notes: list[Advice]) -> Round:
    written = " ".join(f"{key}={value}" for key, value in options.items())
    notes.append(
        Advice("safer setting", f"its fastest settings gave a wrong output, so it ran with {written}")
    )
    details = {**record.effective.details, "safer_options": written}
    return replace(record, effective=replace(record.effective, details=details))
