"""The columns of a report: which results come from one device, and what to call it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from netlap.devices import is_gpu
from netlap.report.words import natural_order, printable
from netlap.results.records import Effective
from netlap.results.summary import Result, may_be


@dataclass(eq=False)
class Device:
    """One engine, in one version, on one processor of one machine."""

    name: str
    host: str
    kind: str | None  # "cpu" or "vulkan:0"
    engine: str
    machine: Hashable
    hardware: str
    description: str  # the engine's: the GPU's name, or the instruction set
    imported: bool
    software: bool
    emulated: bool
    namesake: bool = False  # another one has the same host, processor and engine
    replaced: bool = False  # another one differs from it only in its description, or in being software
    index: int = 0  # its place in the report, which decides its colour

    @property
    def is_real(self) -> bool:
        return not (self.software or self.emulated)

    @property
    def label(self) -> str:
        marks = {"imported": self.imported, "software": self.software, "emulated": self.emulated}
        shown = ", ".join(mark for mark, applies in marks.items() if applies)
        return f"{self.name} ({shown})" if shown else self.name


def assign_devices(results: Sequence[Result]) -> list[Device]:
    """The device of each result."""
    keys = list(zip(map(_identity, results), _ran_on(results), strict=True))
    members = defaultdict(list)
    for key, result in zip(keys, results, strict=True):
        members[key].append(result)
    devices = {key: _device(own[0], *key[1]) for key, own in members.items()}
    variants = Counter(identity for identity, _ in devices)
    for (identity, _), device in devices.items():
        device.replaced = variants[identity] > 1
    _name_apart({device: members[key][0] for key, device in devices.items()})
    for index, device in enumerate(sorted(devices.values(), key=lambda device: natural_order(device.label))):
        device.index = index
    return [devices[key] for key in keys]


def _machine(result: Result) -> Hashable:
    machine = result.session.machine
    return result.session.host, *(str(machine.get(key)) for key in ("id", "board", "cpu", "emulated"))


def _engine(result: Result) -> str:
    engine, versions = result.cell.engine or "", result.session.versions
    version = next((value for name, value in versions.items() if name.lower() == engine), "")
    build = versions.get("netlap_build", "")[:8] if engine == "netlap" else ""
    return " ".join(filter(None, [engine, version, build and f"(build {build})"]))


def _identity(result: Result) -> Hashable:
    return _machine(result), result.session.origin, result.cell.device, _engine(result)


def _ran_on(results: Sequence[Result]) -> list[tuple[str, bool]]:
    """Each one's description, and whether it is software. One that does not say goes with its sweep."""
    told: dict[Hashable, dict[str, Effective]] = defaultdict(dict)
    for result in results:
        if result.effective.description:
            told[_identity(result)].setdefault(result.session.sweep, result.effective)
    found = []
    for result in results:
        by_sweep = told[_identity(result)]
        others = filter(None, [by_sweep.get(result.session.sweep), *by_sweep.values()])
        effective = next((other for other in others if may_be(result.effective, other)), result.effective)
        found.append((_lasting_description(effective), effective.software))
    return found


def _lasting_description(effective: Effective) -> str:
    """That of netlap's CPU kernels also changes with the precision and the memory plan."""
    isa = effective.details.get("isa")
    return f"{isa} kernels" if isa else effective.description or ""


def _device(result: Result, description: str, software: bool) -> Device:
    session, cell = result.session, result.cell
    on_gpu = is_gpu(cell.device)
    parts = [session.machine.get("board"), None if on_gpu else session.machine.get("cpu"), description]
    return Device(
        name=printable(" ".join(filter(None, [session.host, cell.device]))),
        host=printable(session.host),
        kind=cell.device,
        engine=printable(_engine(result)),
        machine=_machine(result),
        hardware=printable("; ".join(dict.fromkeys(str(part) for part in parts if part))),
        description=printable(description),
        imported=result.imported,
        software=software,
        emulated=result.emulated,
    )


def _name_apart(first: Mapping[Device, Result]) -> None:
    """Lengthen names until no two are alike: by engine, description and board, and at last by a number."""
    measured = [device for device in first if not device.imported]
    if any(first[device].cell.engine != "netlap" for device in measured):
        for device in measured:
            device.name += printable(f" {first[device].cell.engine}")
    _tell_apart(first, lambda device: first[device].cell.engine)
    for twins in _namesakes(first):
        for device in twins:
            device.namesake = len({_identity(first[twin]) for twin in twins}) > 1
    _tell_apart(first, lambda device: device.description if device.replaced else None)
    _tell_apart(first, lambda device: first[device].session.machine.get("board"))
    for twins in _namesakes(first):
        for number, device in enumerate(twins, 1):
            device.name += f" #{number}"


def _namesakes(devices: Iterable[Device]) -> list[list[Device]]:
    by_label = defaultdict(list)
    for device in devices:
        by_label[device.label].append(device)
    return [twins for twins in by_label.values() if len(twins) > 1]


def _tell_apart(devices: Iterable[Device], by: Callable[[Device], object]) -> None:
    for twins in _namesakes(devices):
        if len({str(by(device)) for device in twins}) > 1:
            for device in filter(by, twins):
                device.name += printable(f" {by(device)}")
