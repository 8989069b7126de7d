"""Rounds on a device without Python: compiled here, copied, and run there."""

import contextlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from netlap.measure.check.expected import Expected
from netlap.measure.driver.preparation import scratch_folder
from netlap.measure.driver.rig import Rig
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Request, RoundOrder
from netlap.results import records
from netlap.results.records import Advice, Peaks
from netlap.standalone import android, check_file, store
from netlap.standalone.building import ANYWHERE, RUNNER, Built, build_model, runner, without_detection
from netlap.standalone.link import Link
from netlap.standalone.remote_worker import RemoteWorker
from netlap.system.discovery import discover
from netlap.system.monitor import Monitor, Target
from netlap.system.sensors import Sensor
from netlap_engine import NetlapError, UnsupportedError
from netlap_engine.internal import bundle


@dataclass(frozen=True)
class _Ready:
    built: Built
    model: str  # the names on the device
    runner: str


class RemoteRig(Rig):
    def __init__(self, link: Link, target: bundle.Target, *arguments: Any, **options: Any) -> None:
        self._link, self._target = link, target
        self._ready: dict[Hashable, _Ready | RoundFailed] = {}
        super().__init__(*arguments, **options, root=link.device.root)

    def prepare(self, planned: Planned) -> Expected | RoundFailed:
        try:
            return self._preparation.expected(without_detection(planned), sampled=False)
        except RoundFailed as failure:
            return failure

    def measure(self, planned: Planned, *arguments: Any, **options: Any) -> records.Round:
        return super().measure(without_detection(planned), *arguments, **options)

    def try_out(self, planned: Planned, session: str = "") -> records.Round:
        return super().try_out(without_detection(planned), session)

    def _discover(self) -> list[Sensor]:
        return discover(self._root, is_local=False)

    def _start(self, order: RoundOrder, planned: Planned, stack: contextlib.ExitStack) -> process.Worker:
        ready, connection = self._compiled(planned), self._link.connection
        model = ready.built.path
        ready.built.write_check(order.expected or "it has no judge")
        check = model.with_suffix(check_file.SUFFIX)
        files = {ready.runner: model.with_name(RUNNER), ready.model: model, store.name_of(check): check}
        store.provide(connection, {**files, **self._link.files})
        worker = RemoteWorker(order, self._timeout_s, connection, self._link.device, ready.built, [*files])
        return stack.enter_context(worker)

    def _compiled(self, planned: Planned) -> _Ready:
        key = replace(planned.cell, threads=None, cpus=None, pace=None)
        if key not in self._ready:
            try:
                path = scratch_folder(self._folders) / f"model{bundle.SUFFIX}"
                built = build_model(replace(planned, seat=ANYWHERE, pace=None), self._target, path)
                runner(self._target, built.compiled.kernels).link(path.with_name(RUNNER))
                self._ready[key] = _Ready(built, store.name_of(path), store.name_of(path.with_name(RUNNER)))
            except MemoryError as error:
                self._ready[key] = RoundFailed(records.OUT_OF_MEMORY, str(error))
            except (NetlapError, OSError) as error:
                status = records.UNSUPPORTED if isinstance(error, UnsupportedError) else records.ERROR
                self._ready[key] = RoundFailed(status, str(error))
        if isinstance(ready := self._ready[key], RoundFailed):
            raise ready
        return ready

    def _conditions(self, monitor: Monitor, timed: dict[str, Any]) -> records.Conditions:
        conditions = super()._conditions(monitor, timed)
        return android.with_status(conditions, self._link.connection) if self._link.android else conditions

    def _cool(self, target: Target, notes: list[Advice]) -> float | None:
        if waited_s := super()._cool(target, notes):
            self._link.look()
        return waited_s

    def _temperature(self, target: Target) -> float | None:
        self._link.look()
        return super()._temperature(target)

    def _peaks_of(self, request: Request, notes: list[Advice]) -> Peaks | None:
        return None
