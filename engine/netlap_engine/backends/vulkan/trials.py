"""Checks and times variants of dispatches in their place in the network.

Repeated alone, a layer would find its weights and its code in the GPU's caches, which it does not in a run.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.vulkan import placement
from netlap_engine.backends.vulkan.commands import Stream, Submit
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.memory import Buffer, Location, Use
from netlap_engine.backends.vulkan.pacing import measured_limits
from netlap_engine.backends.vulkan.pipelines import Pipelines
from netlap_engine.backends.vulkan.plan import schedule
from netlap_engine.backends.vulkan.plan.dispatch import Dispatch, GpuPlan, Variant
from netlap_engine.backends.vulkan.plan.layout import Block, Region
from netlap_engine.backends.vulkan.recorder import Recorder, Stopwatch
from netlap_engine.synthetic import make_input

# Of the layer's largest value. Variants differ only in the order of their fp32 sums, and then in rounding.
_TOLERANCE = {np.float16: 2e-3, np.float32: 2e-5, np.int8: 1}
_TYPES = {8: np.int8, 16: np.float16, 32: np.float32}
_FEWEST_RUNS, _MOST_RUNS = 2, 15  # of the network, for each line-up; the first is not counted
_RUNS_S = 0.02
_WARM_UP_S = 0.7


@dataclass(frozen=True, eq=False)
class Contest:
    """Dispatches of one shape, and the variants that might replace them."""

    users: Sequence[Dispatch]
    rivals: Sequence[Variant]

    @classmethod
    def of(cls, users: Sequence[Dispatch]) -> Contest:
        first = users[0]
        return cls(users, [each for each in first.variants() if first.varied(each).kernel != first.kernel])

    @property
    def cost(self) -> int:
        """In units of progress: each rival is compiled, checked and timed."""
        return 3 * len(self.rivals)


LineUp = dict[Contest, Variant | None]


@dataclass(frozen=True)
class _Recording:
    line_up: LineUp
    stopwatch: Stopwatch
    submits: list[Submit]


class Trials:
    """The plan, ready to run with any of the rivals. `advance` is told of each piece of progress."""

    def __init__(
        self,
        device: Device,
        plan: GpuPlan,
        weights: placement.Locations,
        contests: Sequence[Contest],
        advance: Callable[[int], None],
        closer: ExitStack,
    ) -> None:
        self._device, self._contests, self._advance = device, contests, advance
        self._closer = own = closer.enter_context(ExitStack())
        self._stream = stream = Stream(device, own)
        closer.callback(lambda: stream.is_idle() or own.pop_all())  # a GPU that hangs may still use it all
        waves = schedule.waves(plan.dispatches)
        self._order = [each for wave in waves for each in wave]
        self._stand_ins = {
            (user, rival): user.varied(rival)
            for contest in contests
            for user in contest.users
            for rival in contest.rivals
        }
        self._probes = {
            (contest, rival): _writing_to_host(contest.users[0].varied(rival) if rival else contest.users[0])
            for contest in contests
            for rival in (None, *contest.rivals)
        }
        extras = [*self._stand_ins.values(), *self._probes.values()]
        pipelines = Pipelines(device, [*self._order, *extras], own)
        self._uncompiled = sum(len(contest.rivals) for contest in contests)
        with pipelines.compiling(lambda: self._count_compiled(1), persist=False):
            locations = weights | placement.place_own(device, stream, waves, own)[0]
            self._place_extras(extras, locations)
        self._count_compiled(self._uncompiled)
        for seed, block in enumerate(plan.inputs.values()):
            shape = (block.nbytes // 4,)
            np.copyto(placement.mapped(locations[block], shape), make_input(shape, seed))
        self._locations = locations
        self._recorder = Recorder(device, pipelines, [*self._order, *extras], locations, own)
        self._limits = measured_limits(device, stream, self._recorder, waves, locations)

    def find_wrong(self) -> set[Variant]:
        """The rivals whose output is not that of the planner's choice, given the layer's real input."""
        wrong = set()
        position = 0
        for contest in sorted(self._contests, key=lambda contest: self._order.index(contest.users[0])):
            start, position = position, self._order.index(contest.users[0])
            expected = self._probe(contest, None, after=self._order[start:position]).copy()
            largest = 1 if expected.dtype == np.int8 else _largest_finite(expected)
            for rival in contest.rivals:
                if not _agree(self._probe(contest, rival), expected, largest):
                    wrong.add(rival)
                self._advance(1)
        return wrong

    def time(self, leaving_out: Collection[Variant]) -> list[dict[Variant | None, float]]:
        """For each contest, the milliseconds of all its users by variant; None is the planner's choice."""
        rounds = range(max(len(contest.rivals) for contest in self._contests))
        line_ups: list[LineUp] = [
            {c: c.rivals[i] for c in self._contests if i < len(c.rivals) and c.rivals[i] not in leaving_out}
            for i in rounds
        ]
        planned: LineUp = dict.fromkeys(self._contests)
        times: dict[Contest, dict[Variant | None, float]] = {contest: {} for contest in self._contests}
        recordings = [self._record(line_up) for line_up in (planned, *line_ups)]
        # A GPU lowers its clock whenever it waits, so all is recorded first, and then runs back to back.
        warm = time.perf_counter() + _WARM_UP_S * (not self._device.physical.gpu.software)
        while time.perf_counter() < warm:
            self._time(recordings[0])
        for recording in (*recordings, recordings[0]):
            line_up = recording.line_up
            for contest, ms in self._time(recording).items():
                rival = line_up[contest]
                times[contest][rival] = min(ms, times[contest].get(rival, ms))
            self._advance(0 if line_up is planned else len(line_up))
        self._advance(len(leaving_out))
        return list(times.values())

    def _count_compiled(self, count: int) -> None:
        """Progress is counted in rivals, and the pipelines may be more or fewer than those."""
        count = min(count, self._uncompiled)
        self._uncompiled -= count
        self._advance(count)

    def _playing(self, user: Dispatch, rival: Variant | None) -> Dispatch:
        return self._stand_ins[user, rival] if rival else user

    def _record(self, line_up: LineUp) -> _Recording:
        playing = {
            user: self._playing(user, rival) for contest, rival in line_up.items() for user in contest.users
        }
        submits = self._one_by_one(playing.get(each, each) for each in self._order)
        stopwatch = Stopwatch(self._device, submits, self._closer)
        return _Recording(line_up, stopwatch, self._recorder.record(self._stream, submits, stopwatch))

    def _time(self, recording: _Recording) -> dict[Contest, float]:
        runs: list[Mapping[Dispatch, float]] = []
        deadline = time.perf_counter() + _RUNS_S
        while len(runs) < _FEWEST_RUNS or (len(runs) < _MOST_RUNS and time.perf_counter() < deadline):
            self._stream.start(recording.submits)
            self._stream.finish()
            runs.append(recording.stopwatch.read())
        return {
            contest: median(
                sum(run[self._playing(user, rival)] for user in contest.users) for run in runs[1:]
            )
            for contest, rival in recording.line_up.items()
        }

    def _probe(self, contest: Contest, rival: Variant | None, after: Sequence[Dispatch] = ()) -> NDArray[Any]:
        """The whole block of its result, in which all that it did not write is NaN."""
        probe = self._probes[contest, rival]
        block = probe.bindings[0].block
        buffer = self._locations[block].buffer
        written = buffer.mapped[: block.nbytes]
        written.fill(0xFF)
        buffer.flush()
        self._stream.start(self._recorder.record(self._stream, self._one_by_one([*after, probe])))
        self._stream.finish()
        buffer.invalidate()
        return written.view(_TYPES[int(dict(probe.kernel.constants)["RESULT_BITS"])])

    def _one_by_one(self, dispatches: Iterable[Dispatch]) -> list[list[schedule.Launch]]:
        """With a barrier before each, the first too."""
        return schedule.submits([[], *([each] for each in dispatches)], self._limits)

    def _place_extras(self, extras: Sequence[Dispatch], locations: placement.Locations) -> None:
        """No two run at once, so all partial sums share one buffer, and all probed results another."""

        def unplaced(region: Region) -> list[Block]:
            return [block for block in placement.blocks_of(extras, region) if block not in locations]

        locations |= placement.place_filled(self._device, self._stream, unplaced(Region.TABLES), self._closer)
        for region, use in ((Region.ARENA, Use.GPU_ONLY), (Region.OUTPUT, Use.HOST_READS)):
            if blocks := unplaced(region):
                buffer = Buffer(self._device, max(block.nbytes for block in blocks), use, self._closer)
                locations |= dict.fromkeys(blocks, Location(buffer, 0))


def _writing_to_host(dispatch: Dispatch) -> Dispatch:
    result, *others = dispatch.bindings
    elsewhere = replace(result, block=Block(Region.OUTPUT, result.block.nbytes))
    return replace(dispatch, bindings=(elsewhere, *others))


def _largest_finite(values: NDArray[Any]) -> float:
    """Magnitudes sort as their bits do, and NumPy is slow at halves."""
    bits = values.view(f"u{values.itemsize}") & np.iinfo(f"i{values.itemsize}").max
    infinity = np.array(np.inf, values.dtype).view(bits.dtype)
    return float((bits * (bits < infinity)).max().view(values.dtype))


def _agree(got: NDArray[Any], expected: NDArray[Any], largest: float) -> bool:
    bits = f"u{got.itemsize}"
    differing = np.flatnonzero(got.view(bits) != expected.view(bits))
    with np.errstate(invalid="ignore"):
        errors = np.abs(got[differing].astype(np.float32) - expected[differing])
    return bool((errors <= _TOLERANCE[got.dtype.type] * largest).all())
