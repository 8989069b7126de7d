"""The logs that netlap-run writes with log=."""

import dataclasses
import hashlib
import re
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from netlap.measure.driver import advice
from netlap.measure.planning.seats import seat_of
from netlap.measure.protocol import messages
from netlap.measure.protocol.messages import Facts, Message
from netlap.measure.protocol.orders import Method
from netlap.measure.protocol.wire import ProtocolError
from netlap.results import records
from netlap.results.records import Cell, Round, Session
from netlap.standalone.building import as_built
from netlap.standalone.device import Device
from netlap.system.discovery import discover
from netlap.system.monitor import Monitor, Target
from netlap.system.sensors import Sensors
from netlap_engine import NetlapWarning, UsageError
from netlap_engine.internal import cpulist

Invocation = tuple[Session, list[Round]]
_MESSAGE = re.compile(r'^[ \t]*\{(?=").*"protocol": ?[0-9]', re.MULTILINE)
_NOT_DATA = ("#", "//", "```")


def is_runner_log(text: str) -> bool:
    return bool(_MESSAGE.search(text))


def read_runner_log(path: Path, text: str, host: str | None) -> list[Invocation]:
    """Each invocation of the runner is a session, and each of its networks a round."""
    found = []
    for part in _split(list(_messages(path, text)), messages.DEVICE):
        with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
            try:
                found += _invocation(part, Device(Path(folder)), path, host)
            except (KeyError, ValueError, OverflowError, OSError, ZeroDivisionError, UsageError) as error:
                raise UsageError(f"{path}: this log of netlap-run is damaged: {error}") from None
    if not found:
        raise UsageError(f"{path}: this log of netlap-run has no network's round")
    return found


def _messages(path: Path, text: str) -> Iterator[Message]:
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip() or line.lstrip().startswith(_NOT_DATA):
            continue
        try:
            yield messages.read_message(line.encode())
        except ProtocolError as error:
            if line.rstrip().endswith("}") and line.count('{"protocol"') == 1:
                raise UsageError(f"{path}:{number}: {error}") from None
            warnings.warn(f"{path}:{number}: this line was cut short", NetlapWarning, stacklevel=1)
            if (later := line.rfind('{"protocol"')) > 0:  # after a power cut, the next run goes on from here
                yield from _messages(path, "\n" * (number - 1) + line[later:])


def _split(heard: Sequence[Message], kind: str) -> list[Sequence[Message]]:
    """The parts that each begin with that kind."""
    starts = [index for index, message in enumerate(heard) if message.kind == kind]
    return [heard[start:stop] for start, stop in zip(starts, [*starts[1:], None], strict=False)]


def _invocation(heard: Sequence[Message], device: Device, path: Path, host: str | None) -> list[Invocation]:
    if not (parts := _split(heard, messages.ROUND)):
        return []
    for message in heard[: len(heard) - sum(map(len, parts))]:
        device.hear(message)
    name, opening = host or device.facts["host"], parts[0][0].fields
    identity = hashlib.sha256(repr((name, heard)).encode()).hexdigest()[:16]
    method = Method(loops=opening["loops"], warmup=opening["warmup"], cool=opening["cool"] or None)
    versions: dict[str, str] = next(
        (m.fields["facts"].versions for m in heard if m.kind == messages.FACTS), {}
    )
    session = Session(
        identity,
        identity,
        name,
        _time(opening),
        "measured",
        path.name,
        device.machine(),
        versions,
        dataclasses.asdict(method),
    )
    return [(session, [_round(part, device, identity, method) for part in parts])]


def _time(opening: dict[str, Any]) -> str:
    return datetime.fromtimestamp(opening["unix_time"], timezone.utc).isoformat(timespec="milliseconds")


def _round(heard: Sequence[Message], device: Device, session: str, method: Method) -> Round:
    """The sensors are watched as if the parent had been there."""
    opening, monitor, clocks = heard[0].fields, None, []
    facts = Facts(Cell(opening["model"], engine="netlap", device="cpu"), records.ModelFacts(), {})
    fields: dict[str, Any] = {"status": records.CRASHED, "message": "the log ends within this round"}
    for kind, told in heard:
        device.hear(Message(kind, told))
        if kind == messages.FACTS:
            facts = told["facts"]
        elif kind in (messages.PROGRESS, messages.FAILED):
            fields |= told
        elif kind == messages.DONE:
            fields |= {"status": records.OK, "message": None}
        elif kind == messages.READY:
            sensors, target = Sensors(discover(device.root, is_local=False)), Target(fields["effective"].cpus)
            monitor = Monitor(sensors, target, device.root, lambda: device.time_s)
        elif kind == messages.FILES and monitor is not None:
            monitor.poll()
        elif kind == messages.TIMED and monitor is not None:
            fields["conditions"], clocks = (
                replace(monitor.finish(**told), cooled_s=method.cool),
                monitor.clock_series(),
            )
    cell = replace(facts.cell, inputs="a file") if opening["own_input"] else facts.cell
    record = Round(session, cell, 0, time=_time(opening), model=facts.model, **fields)
    notes = [*facts.warnings]
    if cpus := record.effective.cpus:
        seat = seat_of(device.topology, cpulist.format_cpus(cpus), len(cpus))
        record = replace(
            record, cell=replace(cell, threads=seat.threads, cpus=seat.mask), placement=seat.placement
        )
        notes += advice.about_seat(seat)
    record = replace(record, effective=as_built(record.effective, facts.synthetic_calibration))
    return replace(record, warnings=(*notes, *advice.about_round(record, method, clocks)))
