"""From the options of `netlap ab` to the pairs of cells that it compares."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from netlap import models
from netlap.measure.planning.plan import SweepPlan
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.sweep import AXES, Sweep
from netlap_engine import UsageError
from netlap_engine.internal import Topology

MODELS, PYTHON = "models", "python"
# Without two models or installations, the first of these that has two values makes the sides.
_SIDE_AXES = ("engine", "device", "precision", "cpus", "threads", "size", "batch", "pace")
_MAX_PAIRS = 1000


@dataclass(frozen=True)
class Rules:
    """What `ab` has beyond a sweep's options."""

    between: str  # the option whose two values are the sides
    limits: dict[str, float]  # the share by which each metric may grow
    pythons: Sequence[str] = ()
    time_limit_s: float | None = None  # for each pair
    hosts: int = 1  # whose intervals must all hold together


@dataclass
class PairPlan:
    pairs: list[tuple[Planned, Planned]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_sides(sweep: Sweep, arguments: Sequence[str], pythons: Sequence[str]) -> str:
    """What `Rules.between` is, for the models on the command line."""
    if sweep.budget:
        raise UsageError("budgets are for `netlap run`; ab takes --fail-above")
    if len(arguments) > 2:
        raise UsageError(f"ab compares two models, not {len(arguments)}")
    if len(pythons) not in (0, 2) or not all(pythons):
        raise UsageError("--python takes two interpreters, as in old/bin/python,new/bin/python")
    if len(arguments) == 2:
        if sweep.model or len(sweep.models) != 2 or len(models.several(sweep.models)) > 2:
            raise UsageError("OLD and NEW are one model each; a group or a sweep file goes alone")
        return MODELS
    if pythons:
        return PYTHON
    if found := next((name for name in _SIDE_AXES if len(getattr(sweep, name)) == 2), None):
        return found
    raise UsageError(
        "there is nothing to compare: name two models, or give two values to one of --python, "
        + ", ".join(f"--{name}" for name in _SIDE_AXES)
    )


def plan_pairs(
    sweep: Sweep, between: str, topology: Topology, plan: Callable[[Sweep], SweepPlan]
) -> PairPlan:
    """One for each combination of the other options."""
    if not sweep.threads and not sweep.cpus:
        sweep = sweep.model_copy(update={"threads": (topology.default_threads() if sweep.device else 1,)})
    others = {
        name: getattr(sweep, name) for name in AXES if name != between and len(getattr(sweep, name)) > 1
    }
    if (count := math.prod(map(len, others.values()))) > _MAX_PAIRS:
        raise UsageError(f"that makes {count:,} comparisons, over the limit of {_MAX_PAIRS:,}")
    pairs: dict[object, tuple[Planned, Planned]] = {}
    notes = []
    for values in itertools.product(*others.values()):
        part = plan(
            sweep.model_copy(update={name: (value,) for name, value in zip(others, values, strict=True)})
        )
        notes += [note for note in part.notes if "measured once" not in note]
        pairs |= {
            (cells[0].cell, cells[-1].cell): (cells[0], cells[-1]) for cells in _grouped(part.cells, between)
        }
    sides: Sequence[object] = () if between in (MODELS, PYTHON) else getattr(sweep, between)
    if len(set(sides)) > 1 and any(old.cell == new.cell for old, new in pairs.values()):
        raise UsageError(
            f"--{between} {sides[0]} and {sides[1]} make the same cell here, so they cannot differ"
        )
    return PairPlan(list(pairs.values()), list(dict.fromkeys(notes)))


def _grouped(cells: list[Planned], between: str) -> Iterator[list[Planned]]:
    """The cells that differ only in their side."""

    def key(planned: Planned) -> object:
        if between in ("size", "batch"):
            return planned.subject.name
        return between == MODELS or (
            planned.subject.name,
            planned.subject.input_shape,
            planned.subject.data_digest,
        )

    return (list(group) for _, group in itertools.groupby(cells, key))
