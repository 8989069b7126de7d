"""A cell that is ready to be measured."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field

from netlap.measure.planning.seats import Seat
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol.orders import Request
from netlap.results.records import Cell
from netlap_engine import Gpu, NetlapError


@dataclass(frozen=True)
class Planned:
    subject: Subject
    engine: str
    device: str
    precision: str
    seat: Seat
    pace: float | None = None
    gpu: Gpu | None = None
    options: Mapping[str, str] = field(default_factory=dict)  # for the engine
    obstacle: NetlapError | None = None  # why it is sure to fail

    @property
    def request(self) -> Request:
        return Request(self.device, self.precision, self.seat.threads, self.seat.cpus, self.options)

    @property
    def cell(self) -> Cell:
        what = self.subject.name, self.subject.input_shape, self.engine, self.device, self.precision
        options = shlex.join(f"{key}={value}" for key, value in self.options.items()) or None
        return Cell(*what, self.seat.threads, self.seat.mask, self.pace, self.subject.data_digest, options)
