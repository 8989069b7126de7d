"""One round, as its worker does it."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np

from netlap.devices import is_gpu, is_off_cpu
from netlap.measure import engines
from netlap.measure.check.checking import check
from netlap.measure.engines.base import Engine
from netlap.measure.protocol import messages
from netlap.measure.protocol.channel import Channel
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Method, Request, RoundOrder, make_inputs
from netlap.measure.worker.loop import Series, Timer
from netlap.measure.worker.threads import MaskWatch
from netlap.results import records
from netlap.results.records import Effective, Profile, StepTime
from netlap.shapes import Array
from netlap.system import memory
from netlap_engine import DeviceError, DeviceLostError, DeviceMemoryError, Settings, UnsupportedError
from netlap_engine.internal import cpulist

T = TypeVar("T")

_WARMUP_IN_TURNS = 2
_PROFILE_MS = 1000
_FEWEST_PROFILES, _MOST_PROFILES = 3, 50


def measure(channel: Channel, order: RoundOrder) -> None:
    """One round. Its findings are sent as they come, so that a crash keeps the earlier ones."""
    engine = engines.find(order.engine)()
    inputs: Mapping[str, Array] = make_inputs(order.workload)
    settings = _make_ready(channel, engine, order)
    inputs = engine.arranged(inputs)
    outputs = _timed(channel, "first_ms", partial(engine.run, inputs))
    engine.after_first_run()
    masks = MaskWatch(order.request.cpus, on_gpu=is_off_cpu(settings.device))
    channel.send(messages.PROGRESS, effective=_effective(settings, masks), peak_memory_bytes=memory.peak())
    _require_as_asked(order.request, settings)
    masks.check()
    _require_right(channel, outputs, order)
    del outputs
    channel.send(messages.READY)
    channel.wait()

    def between() -> None:
        masks.check()
        channel.send(messages.PROGRESS)

    timer = Timer(engine.run, inputs, order.pace, between)
    began, cpu_before = time.perf_counter_ns(), time.process_time()
    warmup = timer.warm_up(_warming(order))
    series = (
        _take_turns(channel, timer) if order.in_turns else timer.measure(order.method, order.fewest_loops)
    )
    channel.send(
        messages.TIMED,
        runs=len(warmup.samples_ns) + len(series.samples_ns),
        own_cpu_s=time.process_time() - cpu_before,
        warmup_s=(series.starts_ns[0] - began) / 1e9,
    )
    channel.send(
        messages.PROGRESS,
        warmup_ms=warmup.samples_ms,
        samples_ms=series.samples_ms,
        starts_s=series.starts_s if order.pace else None,
        peak_memory_bytes=memory.peak(),
        effective=_effective(settings, masks),
    )
    masks.check()
    _require_right(channel, timer.outputs, order)
    if (confirmed := engine.confirmed(settings, inputs)) is not settings:
        channel.send(messages.PROGRESS, effective=_effective(confirmed, masks))
    if order.profile:
        try:
            channel.send(messages.PROGRESS, profile=_profile(engine, inputs, fmean(series.samples_ms)))
        except UnsupportedError as error:
            channel.send(messages.WARNING, message=f"no layer times: {error}")
    engine.close()


def _warming(order: RoundOrder) -> Method:
    """In turns a CPU's clock is both sides', so only what is the process's own needs to settle."""
    is_brief = order.in_turns and order.method.warmup is None and order.request.device == "cpu"
    return replace(order.method, warmup=_WARMUP_IN_TURNS) if is_brief else order.method


def _take_turns(channel: Channel, timer: Timer) -> Series:
    series, turn = Series(), Series()
    while True:
        channel.send(messages.TURNED, runs=len(turn.samples_ns), own_cpu_s=time.process_time())
        if (word := channel.wait())["kind"] != messages.TURN:
            return series
        turn = timer.take_turn(word["seconds"], word["fewest"])
        series.add(turn)


def _timed(channel: Channel, field: str, work: Callable[[], T]) -> T:
    start = time.perf_counter_ns()
    result = work()
    channel.send(messages.PROGRESS, **{field: (time.perf_counter_ns() - start) / 1e6})
    return result


def _make_ready(channel: Channel, engine: Engine, order: RoundOrder) -> Settings:
    if order.method.cold:
        converted = order.folder.parent.rglob("*") if order.folder else ()
        for path in (*order.workload.files, *converted):
            _evict(path)
    if order.method.tune and is_gpu(order.request.device):
        engine.tune(lambda done, total: channel.send(messages.TUNING, done=done, total=total))
    try:
        if not order.method.cold:
            engine.rehearse(order.workload, order.request, order.folder, order.expected)
        _timed(channel, "load_ms", partial(engine.load, order.workload, order.request, order.folder))
        start = time.perf_counter_ns()
        settings = engine.compile(order.workload, order.request)
        calibration_ms = float(settings.details.get("calibration_ms", 0))
        channel.send(messages.PROGRESS, compile_ms=(time.perf_counter_ns() - start) / 1e6 - calibration_ms)
        return settings
    except (DeviceLostError, DeviceMemoryError):
        raise
    except DeviceError as error:
        raise RoundFailed(records.UNAVAILABLE, str(error)) from None


def _evict(path: Path) -> None:
    """Drop a file from the page cache, which needs no privileges. Only what is on the disk can be dropped."""
    if hasattr(os, "posix_fadvise"):
        with contextlib.suppress(OSError), path.open("rb") as file:
            with contextlib.suppress(OSError):
                os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _effective(settings: Settings, masks: MaskWatch) -> Effective:
    return Effective(
        device=settings.device,
        precision=settings.precision,
        description=settings.description,
        threads=settings.threads,
        cpus=settings.cpus,
        thread_masks=masks.describe(),
        software=bool(settings.details.get("software")),
        fallbacks=settings.fallbacks,
        details={key: _scalar(value) for key, value in settings.details.items()},
    )


def _scalar(value: object) -> records.Scalar:
    """An added engine may give anything, and a result file that held a list could not be read again."""
    value = value.item() if isinstance(value, np.generic) else value
    return value if isinstance(value, records.Scalar) else str(value)


def _require_as_asked(asked: Request, got: Settings) -> None:
    """Another device is accepted only if the engine declares it as a fallback."""
    same_device = asked.device in (got.device, got.device.partition(":")[0])
    differences = {
        "device": (asked.device, asked.device if same_device or got.fallbacks else got.device),
        "precision": (asked.precision, got.precision),
    }
    if asked.threads is not None and got.threads is not None:
        differences["threads"] = (str(asked.threads), str(got.threads))
    if asked.threads is not None and asked.cpus is not None and got.cpus is not None:
        differences["CPUs"] = (cpulist.format_cpus(asked.cpus), cpulist.format_cpus(got.cpus))
    for what, (wanted, found) in differences.items():
        if wanted != found:
            raise RoundFailed(records.MISMATCH, f"asked for {what} {wanted}, but {found} took effect")


def _require_right(channel: Channel, outputs: Mapping[str, Array], order: RoundOrder) -> None:
    verdict = check(outputs, order.expected, order.request.precision)
    channel.send(messages.PROGRESS, check=verdict)
    if verdict.verdict == "wrong":
        raise RoundFailed(records.WRONG_OUTPUT, verdict.message or "")


def _profile(engine: Engine, inputs: Mapping[str, Array], run_ms: float) -> Profile:
    count = min(max(round(_PROFILE_MS / run_ms), _FEWEST_PROFILES), _MOST_PROFILES)
    steps, (_, *timings) = engine.profiles(inputs, 1 + count)  # the first may still be setting up
    means = map(fmean, zip(*(timing.steps_ms for timing in timings), strict=True))
    return Profile(
        runs=len(timings),
        wall_ms=fmean(timing.wall_ms for timing in timings),
        steps=tuple(
            StepTime(s.name, s.type, s.sources, s.kernel, s.shape, s.flops, s.bytes, ms)
            for s, ms in zip(steps, means, strict=True)
        ),
        upload_ms=fmean(timing.upload_ms for timing in timings),
        download_ms=fmean(timing.download_ms for timing in timings),
        unattributed_ms=fmean(timing.unattributed_ms for timing in timings),
    )
