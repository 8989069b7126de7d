"""From a sweep to its cells, on one machine."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from netlap import models, zoo
from netlap.devices import is_gpu
from netlap.measure import engines
from netlap.measure.planning import subjects
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import Seat, default_seats, fast_mask, seat_of
from netlap.measure.planning.sweep import AXES, Sweep
from netlap.system import fingerprint
from netlap.text import counted
from netlap_engine import Gpu, GpuSurvey, UsageError, find_gpus
from netlap_engine.internal import Topology, choose_gpu

MAX_CELLS = 100_000
MAX_ROUNDS = 1_000_000  # of all cells together


@dataclass
class SweepPlan:
    cells: list[Planned] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def make_plan(sweep: Sweep, topology: Topology, survey: Callable[[], GpuSurvey] = find_gpus) -> SweepPlan:
    """Engines vary fastest, so that those being compared run side by side."""
    plan = SweepPlan(notes=[*fingerprint.caveats(), *zoo.ambiguities(sweep.models)])
    for name in sweep.engine:
        engines.find(name)
    found = subjects.with_distinct_names(models.several(sweep.models, sweep.weights))
    _require_within_limits(sweep, len(found))

    places = list(_places(sweep, topology, survey, plan.notes))
    if sweep.tune and not any(is_gpu(device) for device, _, _ in places):
        plan.notes.append("--tune has no effect, since no cell is on a GPU")
    paces = dict.fromkeys(pace or None for pace in sweep.pace or [0.0])
    for model in found:
        sized = {
            each.input_shape: each for each in subjects.at_sizes(model, sweep.size, sweep.fork, sweep.seed)
        }
        for subject in sized.values():
            precisions = dict.fromkeys(sweep.precision or [subject.own_precision])
            product = itertools.product(places, precisions, paces, dict.fromkeys(sweep.engine))
            for (device, gpu, seat), precision, pace, engine in product:
                if gpu and precision == "int8" and not (sweep.device or sweep.precision):
                    continue  # nobody asked for a cell that is sure to be unsupported
                plan.cells.append(Planned(subject, engine, device, precision, seat, pace, gpu))
    return plan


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
        for seat in gpu_seats if is_gpu(device) else cpu_seats:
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
