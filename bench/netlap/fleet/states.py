"""How far each host has got."""

from dataclasses import dataclass, field

from netlap.fleet import driver
from netlap.results.records import Cell

ENDINGS = ("done", "failed", "unreachable", "connection lost")  # of a host's phases


@dataclass
class HostState:
    name: str
    key: str  # names the sweep's folder on the host, and what is fetched from it
    phase: str = "connecting"
    problem: str | None = None
    notes: list[str] = field(default_factory=list)
    measured: bool = False
    rounds_planned: int = 0
    cells: list[tuple[Cell, str | None]] = field(default_factory=list)  # in a dry run; with their cores


def advance(host: HostState, event: driver.Event, dry_run: bool) -> None:
    if event.kind == "phase":
        host.phase = event.text
    elif event.kind == "unreachable":
        host.phase = "unreachable" if host.phase == "connecting" else "connection lost"
        host.problem = event.text or "ssh gave no reason"
    elif event.kind == "failed":
        host.phase, host.problem = "failed", event.text
    elif event.kind == "measured":
        outcome = driver.unpack(event.text)
        host.measured, host.problem = True, outcome.get("error")
        host.notes, host.rounds_planned = outcome.get("notes", []), outcome.get("rounds", 0)
        host.cells = [(Cell(**cell), cores) for cell, cores in outcome.get("cells", ())]
        if not outcome["has_results"]:
            host.phase = "failed" if host.problem else "done"
    elif event.kind == "collected" and host.measured:
        host.phase = "failed" if host.problem else "done"
