"""A cell that is ready to be measured."""

from dataclasses import dataclass

from netlap.devices import is_gpu
from netlap.measure.planning.seats import Seat
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol.orders import Request
from netlap.results.records import Cell
from netlap_engine import Gpu


@dataclass(frozen=True)
class Planned:
    subject: Subject
    engine: str
    device: str
    precision: str
    seat: Seat
    pace: float | None = None
    gpu: Gpu | None = None

    @property
    def on_gpu(self) -> bool:
        return is_gpu(self.device)

    @property
    def request(self) -> Request:
        return Request(self.device, self.precision, self.seat.threads, self.seat.cpus)

    @property
    def cell(self) -> Cell:
        what = self.subject.name, self.subject.input_shape, self.engine, self.device, self.precision
        return Cell(*what, self.seat.threads, self.seat.mask, self.pace)
