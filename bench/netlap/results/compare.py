"""Whether anything changed between two sets of results. docs/method.md gives the statistics."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from netlap.results import statistics
from netlap.results.metrics import MEDIAN, MEMORY, Metric
from netlap.results.records import OK, Cell
from netlap.results.summary import Result
from netlap.text import counted

DEFAULT_NOISE_FLOOR = 0.03
FEWEST_ROUNDS = 3
ADVISED_ROUNDS = 10

FASTER = "faster"
SLOWER = "slower"
NO_CHANGE = "no detectable change"
TOO_FEW_ROUNDS = "too few rounds"
STOPPED_WORKING = "stopped working"
NOW_WORKS = "now works"
FAILS_IN_BOTH = "fails in both"
ONLY_OLD = "only in old"
ONLY_NEW = "only in new"
# These warnings say that something other than the model set a time.
DISTURBANCES = ("load", "steal", "quota", "throttled", "drift", "noise")


@dataclass(frozen=True)
class Change:
    old: Result | None
    new: Result | None
    verdict: str
    ratio: float | None = None  # new over old
    interval: tuple[float, float] | None = None
    metric: Metric = MEDIAN
    doubts: tuple[str, ...] = ()  # the kinds of warning that could explain the verdict

    @property
    def either(self) -> Result:
        result = self.new or self.old
        assert result is not None
        return result

    def trips(self, threshold: float) -> bool:
        """Whether a gate that allows this share of growth fails."""
        if self.verdict == ONLY_OLD:
            return self.either.status == OK
        return self.verdict == STOPPED_WORKING or (
            self.verdict == self.metric.worse and (self.ratio or 0) > 1 + threshold
        )


def compare(
    old: Sequence[Result],
    new: Sequence[Result],
    noise_floor: float = DEFAULT_NOISE_FLOOR,
    metrics: Sequence[Metric] = (MEDIAN,),
) -> list[Change]:
    """The intervals hold together at 95%, so that many cells raise no more false alarms than one."""
    questions = [(*pair, metric) for pair in _pair(old, new) for metric in metrics]
    judged = sum(_can_judge(*question) for question in questions)
    confidence = 1 - (1 - statistics.CONFIDENCE) / max(judged, 1)
    return [_judge(*question, confidence, noise_floor) for question in questions]


def set_up_differences(changes: Sequence[Change]) -> list[str]:
    """What differs between the two sides, other than the times."""
    cells_by_difference = defaultdict(list)
    pairs = [(c.old, c.new) for c in changes if c.old and c.new and c.metric is changes[0].metric]
    for old, new in pairs:
        before, after = _set_up(old), _set_up(new)
        both_ran = old.status == new.status == OK
        for name in {**before, **after}:
            if before.get(name) != after.get(name) and (both_ran or name in before.keys() & after.keys()):
                sides = ("none" if side.get(name) is None else side[name] for side in (before, after))
                cells_by_difference["{}: {} -> {}".format(name, *sides)].append(new.cell)
    return [
        text if len(cells) == len(pairs) else f"{text} ({_name_some(cells)})"
        for text, cells in cells_by_difference.items()
    ]


def _pair(old: Sequence[Result], new: Sequence[Result]) -> Iterator[tuple[Result | None, Result | None]]:
    """The same cell on the same host; failing that, a unique match without the host, then the mask.

    A cell that asked for `vulkan` keeps that name only where no GPU was found, so it matches any `vulkan:N`.
    """
    keys: list[Callable[[Result], Hashable]] = [lambda result: (result.session.host, result.cell)]
    if not {result.session.host for result in old} & {result.session.host for result in new}:
        keys += [lambda result: result.cell, lambda result: replace(result.cell, cpus=None)]
    else:
        keys.append(lambda result: (result.session.host, replace(result.cell, cpus=None)))
    if any(result.cell.device == "vulkan" for result in (*old, *new)):
        loosest = keys[-1]
        keys.append(lambda result: loosest(_on_any_gpu(result)))
    partner: dict[int, int] = {}
    for key in keys:
        groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
        for side, (results, taken) in enumerate(((old, set(partner)), (new, set(partner.values())))):
            for index, result in enumerate(results):
                if index not in taken:
                    groups[key(result)][side].append(index)
        partner.update((olds[0], news[0]) for olds, news in groups.values() if len(olds) == len(news) == 1)
    for index, result in enumerate(old):
        yield result, new[partner[index]] if index in partner else None
    paired = set(partner.values())
    yield from ((None, result) for index, result in enumerate(new) if index not in paired)


def _on_any_gpu(result: Result) -> Result:
    cell = replace(result.cell, device=(result.cell.device or "").partition(":")[0])
    return replace(result, rounds=(replace(result.rounds[0], cell=cell),))


def _can_judge(old: Result | None, new: Result | None, metric: Metric) -> bool:
    return all(side is not None and len(metric.series(side)) >= FEWEST_ROUNDS for side in (old, new))


def _judge(old: Result | None, new: Result | None, metric: Metric, confidence: float, floor: float) -> Change:
    def change(verdict: str, ratio: float | None = None) -> Change:
        return Change(old, new, verdict, ratio, metric=metric)

    if old is None or new is None:
        return change(ONLY_NEW if old is None else ONLY_OLD)
    if old.status != OK:
        return change(NOW_WORKS if new.status == OK else FAILS_IN_BOTH)
    if new.status != OK:
        return change(STOPPED_WORKING)
    before, after = typical(old, metric), typical(new, metric)
    ratio = after / before if before and after else None
    if not _can_judge(old, new, metric):
        return change(TOO_FEW_ROUNDS, ratio)
    low, high = statistics.ratio_interval(metric.series(old), metric.series(new), confidence)
    verdict = metric.worse if low > 1 + floor else metric.better if high < 1 / (1 + floor) else NO_CHANGE
    warned = () if metric is MEMORY else (*old.warning_kinds, *new.warning_kinds)
    doubts = tuple(kind for kind in DISTURBANCES if kind in warned)
    return Change(old, new, verdict, ratio, (low, high), metric, doubts)


def typical(result: Result, metric: Metric = MEDIAN) -> float | None:
    """The geometric mean over its rounds. A log has none, and gives its own figure or its average."""
    if series := metric.series(result):
        return geometric_mean(series)
    return result.totals.avg_ms if metric is MEDIAN else metric.of_result(result)


def _set_up(result: Result) -> dict[str, object]:
    session, first = result.session, result.deciding
    facts = {
        "host": session.host,
        "origin": session.origin,
        **{f"machine {name}": value for name, value in session.machine.items() if name != "clusters"},
        **session.versions,
        **{name: value for name, value in session.method.items() if name != "side"},
        "cpus": result.cell.cpus,
        "model hash": first.model.hash and first.model.hash[:12],
        "weights": first.model.weights,
        "fork": first.model.fork,
    }
    for cluster in session.machine.get("clusters") or ():
        if isinstance(cluster, dict):
            facts[f"top clock of CPUs {cluster.get('cpus')}"] = cluster.get("max_mhz")
    if result.status == OK:
        facts |= {f"governor of {name}": value for name, value in first.conditions.governors.items()}
        facts |= {"device": first.effective.description, "fallbacks": len(first.effective.fallbacks)}
        details = first.effective.details.items()
        facts |= {name: value for name, value in details if not name.endswith(("_ms", "_cache"))}
        facts["throttled"] = result.throttled
    return facts


def _name_some(cells: Sequence[Cell]) -> str:
    names = list(dict.fromkeys(cell.model for cell in cells))
    return f"{counted(len(cells), 'cell')} of {', '.join(names[:3])}{', ...' * (len(names) > 3)}"
