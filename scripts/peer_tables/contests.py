"""Which results meet, and who wins."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from netlap import zoo
from netlap.results.records import OK, Cell
from netlap.results.summary import Result, fastest
from netlap.text import counted

OURS = "netlap"
PEERS = ("ncnn", "onnxruntime", "openvino", "mnn", "litert")


@dataclass(frozen=True)
class Contest:
    """One network at one setting, by engine."""

    results: dict[str, Result]

    @property
    def first(self) -> Result:
        return next(iter(self.results.values()))

    @property
    def group(self) -> str:
        named = (group for group, names in zoo.groups().items() if self.first.cell.model in names)
        return next(named, "other") if self.first.deciding.model.in_zoo else "other"

    @property
    def ours_ms(self) -> float | None:
        return self.results[OURS].median_ms if OURS in self.results and is_right(self.results[OURS]) else None

    @property
    def rival(self) -> Result | None:
        return fastest(each for name, each in self.results.items() if name != OURS and is_right(each))

    @property
    def ratio(self) -> float | None:
        """Above 1 where netlap is the faster."""
        theirs = self.rival.median_ms if self.rival else None
        return theirs / self.ours_ms if theirs and self.ours_ms else None


def is_right(result: Result) -> bool:
    return result.status == OK and result.deciding.check.verdict == "right"


def contests(results: Iterable[Result]) -> dict[str, list[Contest]]:
    """By setting. Only results of one sweep on one host meet: times from separate runs give no ratio."""
    found: defaultdict[tuple[str, str, Cell], dict[str, Result]] = defaultdict(dict)
    for each in results:
        key = each.session.host, each.session.sweep, replace(each.cell, engine=None)
        found[key][each.cell.engine or "unknown"] = each
    several = len({(host, sweep) for host, sweep, _ in found}) > 1
    by_setting = defaultdict(list)
    for (host, sweep, cell), by_engine in found.items():
        threads = cell.threads and counted(cell.threads, "thread")
        cpus, pace = cell.cpus and f"CPUs {cell.cpus}", cell.pace and f"{cell.pace:g} fps"
        parts = (several and f"{host}, sweep {sweep}", cell.device, cell.precision, threads, cpus, pace)
        by_setting[", ".join(str(part) for part in parts if part)].append(Contest(by_engine))
    return by_setting
