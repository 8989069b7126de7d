"""A sensor, and reading many without being held up by one."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

Kind = Literal["celsius", "mhz", "watts", "joules", "throttling", "throttle_count", "pi_flags"]
Part = Literal["cpu", "gpu", "board", "other"]

PATIENCE_S = 0.5


@dataclass(frozen=True, eq=False)
class Sensor:
    """`joules` and `throttle_count` only ever rise; the other kinds tell the present."""

    kind: Kind
    name: str
    read: Callable[[], float | None]
    part: Part = "other"
    cpus: tuple[int, ...] = ()  # for a CPU clock, the CPUs that share it
    wraps_at: float | None = None
    costly: bool = False  # reading it starts a program


Values = dict[Sensor, float | None]


class Sensors:
    def __init__(self, sensors: Iterable[Sensor], patience_s: float = PATIENCE_S) -> None:
        self.all = tuple(sensors)
        self._patience_s = patience_s
        self._hung: set[Sensor] = set()

    def read(self, wanted: Callable[[Sensor], bool] = lambda sensor: True) -> Values:
        """None for a sensor that fails. One that hangs is left to its thread, and never asked again."""
        values: Values = dict.fromkeys(filter(wanted, self.all))
        waiting = [sensor for sensor in values if sensor not in self._hung]
        while waiting:
            reader = _Reader(waiting)
            answers = reader.answers(self._patience_s)
            values.update(zip(waiting, answers, strict=False))
            self._hung.update(waiting[len(answers) : len(answers) + 1])
            waiting = waiting[len(answers) + 1 :]
        return values


class _Reader(threading.Thread):
    """Reads sensors in turn, on a thread that can be given up."""

    def __init__(self, sensors: list[Sensor]) -> None:
        super().__init__(daemon=True)
        self._sensors = sensors
        self._answers: list[float | None] = []
        self._given_up = False
        self._asked_at = time.monotonic()

    def answers(self, patience_s: float) -> list[float | None]:
        """Those up to the first sensor that takes too long."""
        self.start()
        while self.is_alive() and (left := self._asked_at + patience_s - time.monotonic()) > 0:
            self.join(left)
        self._given_up = True
        return list(self._answers)

    def run(self) -> None:
        for sensor in self._sensors:
            if self._given_up:
                return
            self._asked_at = time.monotonic()
            try:
                self._answers.append(sensor.read())
            except Exception:  # drivers and their libraries fail in every way; each one means "unknown"
                self._answers.append(None)
