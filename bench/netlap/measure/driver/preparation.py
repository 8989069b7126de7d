"""The untimed work that cells need, each piece done once: expected outputs, converted models, peaks."""

from __future__ import annotations

import contextlib
import tempfile
import threading
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar, cast

from netlap.measure import engines
from netlap.measure.check.expected import Expected
from netlap.measure.driver import reference
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import CompileOrder, ConvertOrder, PeaksOrder, Request
from netlap.results import records
from netlap.results.records import Peaks

T = TypeVar("T")


class Preparation:
    """Its methods raise RoundFailed, the same one each time. The converted files go when it is closed."""

    def __init__(self, timeout_s: float = process.DEFAULT_TIMEOUT_S, python: str | None = None) -> None:
        """`python` is that of another installation, which then converts and runs. This one still judges."""
        self._timeout_s, self.python = timeout_s, python
        self._blas_threads: int | None = None
        self._locks: dict[Hashable, threading.Lock] = {}
        self._done: dict[Hashable, Any] = {}
        self._folders = contextlib.ExitStack()

    def __enter__(self) -> Preparation:
        return self

    def __exit__(self, *exception: object) -> None:
        self._folders.close()

    def expected(self, planned: Planned, sampled: bool = True) -> Expected:
        """An engine that quantises a float model in its own way cannot be held to the int8 reference."""
        subject = subject_for(planned)
        # The reference streams weights, so it could spend an hour on a network that then does not fit.
        reference.require_memory(subject.least_memory(planned.device, planned.precision))
        if sampled and planned.precision != "int8" and planned.engine == "netlap":
            shipped = self._once(("shipped", _identity(subject)), lambda: reference.shipped(subject))
            return shipped or self.whole(planned)
        same_rounding = planned.engine == "netlap" or subject.workload.quantized
        if planned.precision == "int8" and same_rounding and subject.has_float_form:
            return replace(self.whole(planned), quantized=self.whole(planned, "int8"))
        return self.whole(planned)

    def whole(self, planned: Planned, precision: str = "fp32") -> Expected:
        subject = subject_for(planned)
        key = "whole", precision, _identity(subject)
        return self._once(key, lambda: reference.whole_outputs(subject, precision, self._blas_threads))

    def with_noise(self, planned: Planned) -> Expected:
        subject, precision = subject_for(planned), planned.precision
        key = "noise", precision, _identity(subject)
        return self._once(key, lambda: reference.with_noise(subject, precision))

    def converted(self, planned: Planned) -> Path | None:
        """The folder that the engine's `convert` has filled."""
        if not engines.locate(planned.engine).converts:
            return None
        subject, engine, precision = subject_for(planned), planned.engine, planned.precision

        def convert() -> Path:
            shared = self._once(("folder", _identity(subject)), lambda: scratch_folder(self._folders))
            folder = scratch_folder(self._folders, shared)
            order = ConvertOrder(engine, subject.workload, precision, folder)
            process.call(order, timeout_s=self._timeout_s, python=self.python)
            return folder

        return self._once(("converted", engine, precision, _identity(subject)), convert)

    def peaks(self, request: Request) -> Peaks:
        """In a process of its own, so that the probes cost no cell its memory or its round."""
        where = {"cpus": request.cpus, "blas_threads": process.blas_threads_for("netlap", request)}
        order = PeaksOrder(replace(request, options={}))
        found: Peaks = self._once(
            order, lambda: process.call(order, Peaks, timeout_s=self._timeout_s, **where)
        )
        return found

    def forget_models(self) -> None:
        """Let their expected outputs and converted files go, and keep the peaks."""
        self._folders.close()
        self._done = {key: value for key, value in self._done.items() if isinstance(key, PeaksOrder)}

    def ahead(self, cells: Sequence[Planned], jobs: int) -> None:
        """Do all that these cells need in `jobs` processes at a time, and compile netlap's code for them."""
        self._blas_threads = 1
        cells = [planned for planned in cells if planned.obstacle is None]
        largest_first = sorted(cells, key=lambda planned: -(planned.subject.facts.parameters or 0))
        pool = ThreadPoolExecutor(jobs)
        try:
            for work in [pool.submit(self._prepare, planned) for planned in largest_first]:
                work.result()
        finally:
            pool.shutdown(cancel_futures=True)
            self._blas_threads = None

    def _prepare(self, planned: Planned) -> None:
        with contextlib.suppress(RoundFailed):  # the cell's round will meet it too, and report it
            self.converted(planned)
            self.expected(planned)
            if planned.engine == "netlap" and planned.device == "cpu":
                unpinned = replace(planned.request, cpus=None)
                process.call(CompileOrder(planned.subject.workload, unpinned), timeout_s=self._timeout_s)

    def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._done:
                try:
                    self._done[key] = work()
                except RoundFailed as failure:
                    self._done[key] = failure
        if isinstance(outcome := self._done[key], RoundFailed):
            raise outcome
        return cast(T, outcome)


def subject_for(planned: Planned) -> Subject:
    """What the cell's engine is given, for want of detection layers or of a reader for the int8 file."""
    subject, engine = planned.subject, engines.locate(planned.engine)
    only_int8 = subject.workload.quantized and not subject.has_float_form
    quantized = only_int8 or (subject.workload.quantized and subject.facts.format in engine.int8_formats)
    outputs = subject.workload.outputs if engine.detects else subject.before_detection
    return replace(
        subject, workload=replace(subject.workload, quantized=quantized, only_int8=only_int8, outputs=outputs)
    )


def scratch_folder(stack: contextlib.ExitStack, parent: Path | None = None) -> Path:
    try:
        return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netlap-", dir=parent)))
    except OSError as error:
        raise RoundFailed(records.ERROR, f"cannot make a temporary folder: {error}") from None


def _identity(subject: Subject) -> Hashable:
    return subject.name, subject.input_shape, subject.data_digest, subject.workload.outputs
