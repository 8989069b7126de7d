"""Measuring one round of one cell: the parent's side of a worker's life."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from netlap.devices import engine_of
from netlap.measure.check.expected import Expected
from netlap.measure.driver import advice, reference
from netlap.measure.driver.appeals import Appeals
from netlap.measure.driver.cooling import cool_down
from netlap.measure.driver.preparation import Preparation, scratch_folder, subject_for
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol import messages, process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Method, Request, RoundOrder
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


@dataclass
class _Findings:
    """What the worker and the sensors have told of a round so far."""

    fields: dict[str, Any]  # of its record
    notes: list[Advice]
    clocks_mhz: list[float] = field(default_factory=list)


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
    ) -> None:
        self._method, self._timeout_s, self._tick, self._root = method, timeout_s, tick, root
        self._tuning = tuning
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
        while True:
            expected, found = self._attempt(planned, profile)
            usable = expected if isinstance(expected, Expected) else None
            ended = (
                found.fields["status"] in (records.OK, records.WRONG_OUTPUT)
                and "samples_ms" not in found.fields
            )
            if not (ended and self._appeals.hear(planned, usable, found.fields["check"])):
                break

        facts, placement = planned.subject.facts, planned.seat.placement
        record = Round(session, planned.cell, index, model=facts, placement=placement, **found.fields)
        if planned.gpu is not None and planned.gpu.software:
            record = replace(record, effective=replace(record.effective, software=True))
        if isinstance(expected, RoundFailed) and record.check.verdict == "unchecked":
            cause = reference.why_unchecked(expected)
            record = replace(record, check=replace(record.check, message=cause))
        if safer := self._appeals.terms(planned).safer_options:
            record = _with_safer_options(record, safer, found.notes)
        # An engine may both warn of a fallback and declare it, and `about_round` tells of the declared ones.
        notes = [note for note in found.notes if note.message not in record.effective.fallbacks]
        notes += advice.about_round(record, self._method, found.clocks_mhz)
        return replace(record, warnings=tuple(notes))

    def _discover(self) -> list[Sensor]:
        return discover(self._root)

    def _attempt(self, planned: Planned, profile: bool) -> tuple[Expected | RoundFailed | None, _Findings]:
        found = _Findings({"status": records.OK, "time": records.now()}, [])
        if planned.obstacle is not None:
            status = records.UNAVAILABLE if isinstance(planned.obstacle, DeviceError) else records.UNSUPPORTED
            found.fields.update(status=status, message=str(planned.obstacle))
            return None, found
        found.notes += advice.about_seat(planned.seat)
        expected = self._appeals.terms(planned).expected or self.prepare(planned)
        if isinstance(expected, Expected):
            expected = replace(expected, tolerance=self._method.tolerance)
        try:
            reference.require_unchanged(planned.subject)
            self._run(planned, expected if isinstance(expected, Expected) else None, profile, found)
        except RoundFailed as failure:
            found.fields.update(status=failure.status, message=str(failure))
        try:
            reference.require_unchanged(planned.subject)
        except RoundFailed as failure:  # whatever was found may be another model's
            found.fields = {"time": found.fields["time"], "status": failure.status, "message": str(failure)}
        return expected, found

    def _run(self, planned: Planned, expected: Expected | None, profile: bool, found: _Findings) -> None:
        options = {**planned.options, **self._appeals.terms(planned).safer_options}
        workload, request = subject_for(planned).workload, replace(planned.request, options=options)
        if workload.outputs is not None:
            found.notes.append(PARTIAL)
        reference.require_memory(planned.subject.least_memory(planned.device, planned.precision))
        folder = self._preparation.converted(planned)
        order = RoundOrder(
            planned.engine, workload, request, self._method, planned.pace, expected, profile, folder
        )
        with contextlib.ExitStack() as stack:
            self._follow(self._start(order, planned, stack), planned, found)
        if (steps := found.fields.get("profile")) and engine_of(request.device) is None:
            found.fields["profile"] = replace(steps, peaks=self._peaks_of(request, found.notes))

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
        )
        return stack.enter_context(worker)

    def _follow(self, worker: process.Worker, planned: Planned, found: _Findings) -> None:
        """Until the worker is done. The sensors are watched from its READY to its TIMED."""
        monitor, cooled_s = None, None
        while True:
            kind, fields = worker.receive(monitor.period_s if monitor else 1.0) or (messages.PROGRESS, {})
            if kind == messages.STARTED:
                found.fields["start_ms"] = 1e3 * (time.monotonic() - worker.started_at)
            elif kind == messages.PROGRESS:
                found.fields.update(fields)
                self._tick()
                if monitor is not None:
                    monitor.poll()
            elif kind == messages.TUNING:
                self._tuning(fields["done"], fields["total"])
            elif kind == messages.WARNING:
                found.notes.append(Advice("engine", fields["message"]))
            elif kind == messages.READY:
                if self._appeals.is_in_doubt(planned, found.fields["check"]):
                    return
                gpu = planned.gpu.name if planned.gpu and not planned.gpu.software else None
                target = Target(planned.seat.cpus, gpu)
                cooled_s = self._cool(target, found.notes)
                monitor = Monitor(self._sensors, target, self._root)
                worker.go_on()
            elif kind == messages.TIMED and monitor is not None:
                found.fields["conditions"] = replace(self._conditions(monitor, fields), cooled_s=cooled_s)
                found.clocks_mhz = monitor.clock_series()
                monitor = None
            elif kind == messages.DONE:
                return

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


def _with_safer_options(record: Round, options: Mapping[str, str], notes: list[Advice]) -> Round:
    written = " ".join(f"{key}={value}" for key, value in options.items())
    notes.append(
        Advice("safer setting", f"its fastest settings gave a wrong output, so it ran with {written}")
    )
    details = {**record.effective.details, "safer_options": written}
    return replace(record, effective=replace(record.effective, details=details))
