"""Which layers differ between the two sides of `netlap ab --layers`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from statistics import fmean, median

from netlap.results import statistics
from netlap.results.paired import Match, paired_ratio
from netlap.results.records import Profile, StepTime

# A change must be this share of the whole run, and of the step itself.
_OF_THE_RUN = 0.005
_OF_THE_STEP = 0.05


@dataclass(frozen=True)
class LayerChange:
    """A step that one side lacks is None there, and takes no time."""

    old: StepTime | None
    new: StepTime | None
    old_ms: float
    new_ms: float

    @property
    def name(self) -> str:
        steps = filter(None, (self.old, self.new))
        return " -> ".join(dict.fromkeys(", ".join(step.sources) or step.name for step in steps))

    @property
    def kernel(self) -> str:
        return " -> ".join(dict.fromkeys(s.kernel or s.type if s else "none" for s in (self.old, self.new)))


def changed_layers(match: Match) -> list[LayerChange] | None:
    """The largest change first. None unless two rounds have both sides' steps.

    The sides are profiled one after the other, so a profile only gives each step's share of its run.
    """
    rounds = [(old, new) for old, new in match.rounds if _is_timed(old.profile) and _is_timed(new.profile)]
    if len(rounds) < 2:
        return None
    run_ms = median(sample for old, _ in rounds for sample in old.samples_ms)
    olds = [_scaled(old.profile, run_ms) for old, _ in rounds]
    news = [_scaled(new.profile, run_ms * (paired_ratio(old, new) or 1)) for old, new in rounds]
    old, new = rounds[0]
    assert old.profile and new.profile
    steps = list(_aligned(old.profile.steps, new.profile.steps, old.model.hash == new.model.hash))
    confidence = 1 - (1 - statistics.CONFIDENCE) / len(steps)
    found = []
    for before, after in steps:
        times = [
            [each.get(_key(step), 0.0) for each in side] for step, side in ((before, olds), (after, news))
        ]
        change = LayerChange(before, after, *map(fmean, times))
        low, high = statistics.mean_interval([b - a for a, b in zip(*times, strict=True)], confidence) or (
            0,
            0,
        )
        least = max(_OF_THE_RUN * run_ms, _OF_THE_STEP * change.old_ms)
        is_other_work = not (before and after) or (before.flops or 0) != (after.flops or 0)
        if (is_other_work or low > 0 or high < 0) and abs(change.new_ms - change.old_ms) > least:
            found.append(change)
    return sorted(found, key=lambda change: -abs(change.new_ms - change.old_ms))


def _is_timed(profile: Profile | None) -> bool:
    return profile is not None and any(step.ms for step in profile.steps)


def _key(step: StepTime | None) -> Hashable:
    return step and (step.name, step.type, step.sources)


def _scaled(profile: Profile | None, run_ms: float) -> dict[Hashable, float]:
    assert profile
    return {_key(step): (step.ms or 0.0) * run_ms / profile.wall_ms for step in profile.steps}


def _aligned(
    old: Sequence[StepTime], new: Sequence[StepTime], is_one_model: bool
) -> Iterator[tuple[StepTime | None, StepTime | None]]:
    """In two models names say little, since a new layer renumbers those after it."""

    def likeness(step: StepTime) -> Hashable:
        by_name = is_one_model or step.shape is None
        return step.sources[:1] if by_name else (step.type, step.shape, step.flops)

    matcher = SequenceMatcher(a=list(map(likeness, old)), b=list(map(likeness, new)), autojunk=False)
    for _, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        yield from zip_longest(old[old_from:old_to], new[new_from:new_to])
