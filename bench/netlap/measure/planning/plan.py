"""From a sweep to its cells, on one machine."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from netlap import zoo
from netlap.devices import engine_of, is_gpu
from netlap.measure import engines
from netlap.measure.engines.base import Accelerator
from netlap.measure.planning import accelerators
from netlap.measure.planning.entries import entries_of, subjects_of
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import Seat, default_seats, fast_mask, seat_of
from netlap.measure.planning.sweep import AXES, Sweep
from netlap.system import fingerprint
from netlap.text import counted
from netlap_engine import DeviceError, Gpu, GpuSurvey, UsageError, find_gpus
from netlap_engine.internal import Topology, choose_gpu, nearest

MAX_CELLS = 100_000
MAX_ROUNDS = 1_000_000  # of all cells together


@dataclass
class SweepPlan:
    cells: list[Planned] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_plan(sweep: Sweep, topology: Topology, survey: Callable[[], GpuSurvey] = find_gpus) -> SweepPlan:
    """Engines vary fastest, so that those being compared run side by side."""
    named = [*sweep.listed_models, *(table.path for table in sweep.model)]
    plan = SweepPlan(notes=[*fingerprint.caveats(), *zoo.ambiguities(named)])
    for name in sweep.engines:
        engines.locate(name)
    require_takers_of_options(sweep)
    entries = entries_of(sweep)
    _require_within_limits(sweep, sum(len(each.table.size) or 1 if each.table else 1 for each in entries))

    places = list(_places(sweep, topology, survey, plan.notes))
    if sweep.tune and not any(is_gpu(device) for device, _, _ in places):
        plan.notes.append("--tune has no effect, since no cell is on a GPU")
    found = {device: _accelerator(device) for device in dict.fromkeys(sweep.device) if engine_of(device)}
    paces = dict.fromkeys(pace or None for pace in sweep.pace or [0.0])
    for subject in subjects_of(sweep, entries):
        for device, gpu, seat in places:
            implied, accelerator = engine_of(device), found.get(device)
            usual = accelerators.usual_precision(
                subject, accelerator if isinstance(accelerator, Accelerator) else None
            )
            names = [implied] if implied else dict.fromkeys(sweep.engine)
            for precision, pace, engine in itertools.product(
                dict.fromkeys(sweep.precision or [usual]), paces, names
            ):
                obstacle = accelerator if isinstance(accelerator, DeviceError) else subject.obstacle(engine)
                in_vain = obstacle or not engines.locate(engine).uses_vulkan
                if gpu and not sweep.device and in_vain:
                    continue  # nobody asked for a cell that is sure to be unsupported
                how = pace, gpu, sweep.options_for(engine), obstacle
                plan.cells.append(Planned(subject, engine, device, precision, seat, *how))
    obstacles = [planned.obstacle for planned in plan.cells if planned.obstacle]
    if obstacles and len(obstacles) == len(plan.cells):
        raise obstacles[0]
    return plan


def require_takers_of_options(sweep: Sweep) -> None:
    for text in sweep.engine_option:
        owner, colon, _ = text.partition("=")[0].partition(":")
        if not (peers := [name for name in sweep.engines if name != "netlap"]):
            raise UsageError(f"netlap's engine has no options such as {text!r}; choose another with --engine")
        if colon and owner not in peers:
            raise UsageError(f"the option {text!r} is for none of the sweep's engines{nearest(owner, peers)}")


def _accelerator(device: str) -> Accelerator | DeviceError:
    try:
        return accelerators.find(device)
    except DeviceError as error:
        return error


def _require_within_limits(sweep: Sweep, model_count: int) -> None:
    cells = model_count * math.prod(len(getattr(sweep, name)) or 1 for name in AXES)
    if cells > MAX_CELLS:
        raise UsageError(f"the sweep has {cells:,} cells, over the limit of {MAX_CELLS:,}")
    if (rounds := cells * sweep.round_count) > MAX_ROUNDS:
        raise UsageError(f"the sweep has {rounds:,} rounds in all, over the limit of {MAX_ROUNDS:,}")


def _places(
    sweep: Sweep, topology: Topology, survey: Callable[[], GpuSurvey], notes: list[str]
) -> Iterator[tuple[str, Gpu | None, Seat]]:
    cpu_seats = _distinct(_cpu_seats(sweep, topology), notes if sweep.cpus else [])
    gpu_seats = _distinct([seat_of(topology, mask, None) for mask in sweep.cpus or [fast_mask(topology)]], [])
    for device, gpu in _devices(sweep, survey, notes).items():
        for seat in gpu_seats if is_gpu(device) or engine_of(device) else cpu_seats:
            yield device, gpu, seat


def _devices(sweep: Sweep, survey: Callable[[], GpuSurvey], notes: list[str]) -> dict[str, Gpu | None]:
    """`vulkan` becomes the GPU that it stands for. One that is not there stays, to be "unavailable"."""
    if not sweep.device:
        gpus = () if sweep.threads or sweep.cpus else survey().hardware
        return {"cpu": None, **{gpu.device: gpu for gpu in gpus}}
    if not any(map(is_gpu, sweep.device)):
        return dict.fromkeys(sweep.device)
    found = survey()
    named = {gpu.device: gpu for gpu in found.gpus}
    if found.hardware:
        named["vulkan"] = choose_gpu(found.hardware, None)
    if any(is_gpu(device) and device not in named for device in sweep.device):
        notes.extend(found.problems)
    return {named[name].device if name in named else name: named.get(name) for name in sweep.device}


def _cpu_seats(sweep: Sweep, topology: Topology) -> list[Seat]:
    if sweep.cpus:
        return [
            seat_of(topology, mask, threads)
            for mask in sweep.cpus
            for threads in sweep.threads or [topology.default_threads(topology.mask(mask))]
        ]
    if not sweep.threads:
        return default_seats(topology)
    fast = fast_mask(topology)
    cores = len({topology.cpu(index).core for index in topology.mask(fast)})
    return [seat_of(topology, fast if threads <= cores else "all", threads) for threads in sweep.threads]


def _distinct(seats: Sequence[Seat], notes: list[str]) -> list[Seat]:
    """Masks that put the same threads on the same CPUs are one measurement, under the first one's name."""
    kept: dict[object, Seat] = {}
    for seat in seats:
        first = kept.setdefault(key := (seat.threads, seat.cpus), seat)
        if new := [name for name in seat.placement.masks if name not in first.placement.masks]:
            masks = {**first.placement.masks, **seat.placement.masks}
            kept[key] = replace(first, placement=replace(first.placement, masks=masks))
            notes.append(
                f"with {counted(seat.threads or 0, 'thread')}, the masks {next(iter(masks))!r} and "
                f"{new[0]!r} use the same CPUs, so they are measured once"
            )
    return list(kept.values())
