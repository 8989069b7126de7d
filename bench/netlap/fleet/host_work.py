"""What one host is to measure: a sweep, or a comparison."""

from pathlib import Path
from typing import Any

from netlap.measure.driver.contest import Contest
from netlap.measure.driver.session import SweepRun
from netlap.measure.driver.site import Site
from netlap.measure.planning.pairs import Rules
from netlap.results.records import Cell
from netlap_engine import UsageError
from netlap_engine.internal import Topology, cpulist


class HostWork:
    """It adds to whatever `out` holds."""

    def __init__(self, options: dict[str, Any], rules: Rules | None, out: Path, site: Site) -> None:
        self.notes: list[str] = []
        self.job: SweepRun | Contest
        if rules is None or rules.between != "cpus":
            options = without_absent_cores(options, site.topology, self.notes)
        if rules is None:
            self.job = sweep = SweepRun(options, out, True, site)
            planned, self.rounds = sweep.plan.cells, len(sweep.pending())
        else:
            self.job = contest = Contest(options, rules, out, True, site)
            planned, self.rounds = [side for pair in contest.plan.pairs for side in pair], 0
        self.notes += self.job.plan.notes
        self.cells: list[tuple[Cell, str | None]] = [
            (each.cell, each.seat.placement.cores) for each in planned
        ]


def without_absent_cores(options: dict[str, Any], topology: Topology, notes: list[str]) -> dict[str, Any]:
    """So that `--cpus big,little` suits a fleet in which only some boards have little cores."""
    absent = {}
    for mask in options.get("cpus", ()):
        try:
            topology.mask(mask)
        except UsageError as error:
            if isinstance(cpulist.parse_mask(mask), str):
                absent[mask] = f"left out: {error}"
    kept = [mask for mask in options.get("cpus", ()) if mask not in absent]
    if not kept:
        return options
    notes += absent.values()
    return {**options, "cpus": kept}
