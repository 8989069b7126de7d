"""Watching the machine through one round, from outside the worker."""

import functools
import itertools
import math
import operator
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from netlap.results.records import Conditions, Reading
from netlap.system.activity import Activity
from netlap.system.discovery import UNDER_VOLTAGE_ONLY, governors, is_raspberry_pi
from netlap.system.sensors import Kind, Sensor, Sensors, Values
from netlap_engine.internal import files

_PERIOD_S = 1.0
_POWER_PERIOD_S = 0.25  # power has to be integrated; an energy counter does that itself
_COSTLY_PERIOD_S = 5.0
_NEARLY = 0.9  # of a period: a poll that comes a little early must not wait for the next
_MOST_READINGS = 2000
_PI_SINCE_BOOT = 16  # how far above a Pi's flag for the present lies its twin for the time since boot


@dataclass(frozen=True)
class Target:
    """The part of the machine that a cell uses."""

    cpus: Collection[int] | None = None
    gpu: str | None = None  # its name; "" for any

    def covers(self, sensor: Sensor) -> bool:
        if self.gpu is None:
            return sensor.part == "cpu" and self.shares_cpus(sensor)
        if sensor.name.startswith("nvml"):
            return self.gpu in ("", sensor.name.partition(":")[2])
        return sensor.part == "gpu"

    def own(self, sensors: Iterable[Sensor]) -> list[Sensor]:
        """Those that it covers; none if several NVIDIA GPUs have its name, since any may be the one."""
        covered = list(filter(self.covers, sensors))
        gpus = {sensor.name for sensor in covered if sensor.name.startswith("nvml")}
        return covered if len(gpus) < 2 else []

    def shares_cpus(self, sensor: Sensor) -> bool:
        return not sensor.cpus or self.cpus is None or not set(sensor.cpus).isdisjoint(self.cpus)


def temperature(values: Values, target: Target) -> float | None:
    """The target's hottest sensor. A GPU without one of its own shares the CPU's chip."""
    known = {
        sensor: value for sensor, value in values.items() if sensor.kind == "celsius" and value is not None
    }
    own = [value for sensor, value in known.items() if target.covers(sensor)]
    return max(own or [value for sensor, value in known.items() if sensor.part == "cpu"], default=None)


class Monitor:
    """Reads the sensors when it is made, at each `poll` that is due, and at `finish`."""

    def __init__(
        self,
        sensors: Sensors,
        target: Target,
        root: Path = files.ROOT,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._sensors, self._target, self._root, self._clock = sensors, target, root, clock
        self.period_s = _POWER_PERIOD_S if any(s.kind == "watts" for s in sensors.all) else _PERIOD_S
        self._own = target.own(sensors.all)
        self._governors = governors(root)
        self._history: list[tuple[float, Values]] = []
        self._costly_at = 0.0
        self._read(costly=True)
        self._activity = Activity.read(root, clock)

    def poll(self) -> None:
        now = self._clock()
        if now - self._history[-1][0] >= _NEARLY * self.period_s:
            self._read(costly=now - self._costly_at >= _COSTLY_PERIOD_S)

    def finish(self, runs: int, own_cpu_s: float, warmup_s: float) -> Conditions:
        """`runs` counts the warm-up too, since the meters cannot tell where it ended."""
        activity = Activity.read(self._root, self._clock)
        self._read(costly=True)
        shares = activity.shares_since(self._activity, self._target.cpus, own_cpu_s)
        energy = {s: self._joules(s) for s in self._sensors.all if s.kind in ("joules", "watts")}
        joules = {sensor.name: total and total / runs for sensor, total in energy.items()}
        meter = self._best_meters([sensor for sensor, total in energy.items() if total])
        if len(meter) > 1:
            joules["+".join(meter)] = sum(joules[name] or 0.0 for name in meter)
        heat = [temperature(values, self._target) for _, values in self._history]
        return Conditions(
            readings=self._readings(self._history[0][0] + warmup_s),
            celsius=max((value for value in heat if value is not None), default=None),
            mhz=self._median_clock(),
            governors=self._governors,
            pi_throttled=self._pi_flags(),
            throttling_hidden=self._is_throttling_hidden(),
            throttle_events=self._throttle_events(),
            quota_throttled_periods=activity.throttled_since(self._activity),
            steal=shares.steal,
            other_load=shares.other_load,
            busy_cpus_elsewhere=shares.busy_cpus_elsewhere,
            joules=joules,
            energy_meter="+".join(meter) or None,
        )

    def clock_series(self) -> list[float]:
        """The target's clock under load: the first and last readings are of an idle machine."""
        return self._clocks(self._history[1:-1])

    def _median_clock(self) -> float | None:
        series = self.clock_series() or self._clocks(self._history[-1:])
        return round(median(series), 3) if series else None

    def _clocks(self, history: list[tuple[float, Values]]) -> list[float]:
        """Where the firmware tells the clock, it is believed over cpufreq, which only asks for one."""
        clocks = [sensor for sensor in self._own if sensor.kind == "mhz" and self._series(sensor)]
        clocks = [sensor for sensor in clocks if sensor.costly] or clocks
        series = [[v for s in clocks if (v := values.get(s))] for _, values in history]
        return [median(values) for values in series if values]

    def _read(self, costly: bool) -> None:
        values = self._sensors.read(lambda s: (costly or not s.costly) and self._target.shares_cpus(s))
        self._history.append((self._clock(), values))
        if costly:
            self._costly_at = self._history[-1][0]

    def _series(self, sensor: Sensor) -> list[tuple[float, float]]:
        return [(at, value) for at, values in self._history if (value := values.get(sensor)) is not None]

    def _readings(self, origin: float) -> tuple[Reading, ...]:
        def named(values: Values, kind: Kind) -> dict[str, float | None]:
            return {s.name: value and round(value, 3) for s, value in values.items() if s.kind == kind}

        step = math.ceil(len(self._history) / _MOST_READINGS)
        readings = [
            Reading(
                round(at - origin, 3), named(values, "celsius"), named(values, "mhz"), named(values, "watts")
            )
            for at, values in self._history[::step]
        ]
        return tuple(reading for reading in readings if reading.celsius or reading.mhz or reading.watts)

    def _joules(self, sensor: Sensor) -> float | None:
        """Over the whole round; None unless the meter answered at both of its ends."""
        series = self._series(sensor)
        if len(series) < 2 or (series[0][0], series[-1][0]) != (self._history[0][0], self._history[-1][0]):
            return None
        steps = list(itertools.pairwise(series))
        if sensor.kind == "watts":  # a power chip reports its average over the time just past
            return sum((end - start) * watts for (start, _), (end, watts) in steps)
        rises = [after - before for (_, before), (_, after) in steps]
        if min(rises) < 0 and not sensor.wraps_at:
            return None
        return sum(rise + (sensor.wraps_at or 0.0) * (rise < 0) for rise in rises) or None

    def _best_meters(self, meters: list[Sensor]) -> list[str]:
        """A rail that feeds the whole board, or else the device's own meters."""
        board = [sensor.name for sensor in meters if sensor.part == "board"]
        own = [sensor for sensor in meters if sensor in self._own]
        counters = [sensor for sensor in own if sensor.kind == "joules"]
        return board[:1] or [sensor.name for sensor in counters or own]

    def _pi_flags(self) -> int | None:
        sensors = (sensor for sensor in self._sensors.all if sensor.kind == "pi_flags")
        seen = [[int(value) for _, value in series] for series in map(self._series, sensors) if series]
        if not seen:
            return None
        flags = functools.reduce(operator.or_, itertools.chain(*seen))
        at_first = functools.reduce(operator.or_, (values[0] for values in seen))
        between_readings = (flags & ~at_first) >> _PI_SINCE_BOOT
        return flags | between_readings

    def _is_throttling_hidden(self) -> bool:
        """A Pi's firmware lowers the clock behind the kernel's back, so only its flags can tell."""
        sources = [sensor for sensor in self._sensors.all if sensor.kind == "pi_flags"]
        if any(sensor.name != UNDER_VOLTAGE_ONLY and self._series(sensor) for sensor in sources):
            return False
        return bool(sources) or is_raspberry_pi(self._root)

    def _throttle_events(self) -> int | None:
        counts = []
        for sensor in self._sensors.all:
            if self._target.covers(sensor) and (series := self._series(sensor)):
                if sensor.kind == "throttling":
                    counts.append(sum(state > 0 for _, state in series))
                elif sensor.kind == "throttle_count":
                    counts.append(int(series[-1][1] - series[0][1]))
        return sum(counts) if counts else None
