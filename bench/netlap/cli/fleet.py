"""`netlap run --on` and `--inventory` at the terminal."""

import itertools
import os
import shlex
import sys
import time
from pathlib import Path

import typer

from netlap.cli import tables
from netlap.cli.console import EXIT_FAILED, plain, say, terminate_as_interrupt, warn
from netlap.cli.report import print_report
from netlap.fleet.run import FleetRun
from netlap.fleet.states import HostState
from netlap.report.comparison import Comparison
from netlap.report.files import write_report
from netlap.results.reader import read_records
from netlap.results.records import OK
from netlap.results.summary import Result, summarise

_PAGE_TITLE = b"<title>netlap report"


def run_fleet(fleet: FleetRun, dry_run: bool) -> None:
    for note in fleet.notes:
        say(f"note: {note}")
    resume = f"netlap run --resume --out {shlex.quote(str(fleet.path))}"
    try:
        with terminate_as_interrupt():
            fleet.run(show_host, dry_run)
    except KeyboardInterrupt:
        if not dry_run:
            say(f"interrupted; hosts with Python go on measuring. To collect and continue: {resume}")
        raise
    results = [] if dry_run else summarise(read_records(fleet.path))
    if dry_run:
        _print_plans(fleet.hosts)
    elif results:
        _print_outcome(fleet, results)

    unfinished = [host for host in fleet.hosts if host.problem is not None]
    for host in unfinished:
        warn(f"{host.name}: {host.phase}: {host.problem}")
    if unfinished and not dry_run:
        say(f"unfinished: {', '.join(host.name for host in unfinished)}. To collect and continue: {resume}")
    names = {host.name for host in fleet.hosts}
    own = [result for result in results if result.session.host in names]
    over = [tables.print_breaches([each], fleet.sweep.budgets, f"{each.session.host}: ") for each in own]
    if unfinished or any(over) or any(result.status != OK for result in own):
        raise typer.Exit(EXIT_FAILED)


def show_host(host: HostState) -> None:
    ended = host.phase in ("done", "failed")
    for note in host.notes if ended else ():
        say(f"note: {host.name}: {note}")
    cause = f": {host.problem}" if host.problem and host.phase != "collecting" else ""
    say(f"{time.strftime('%H:%M:%S')} {host.name}: {host.phase}{cause}")


def _print_plans(hosts: list[HostState]) -> None:
    if cells := [cell for host in hosts for cell in host.cells]:
        names = [host.name for host in hosts for _ in host.cells]
        tables.print_plan(cells, sum(host.rounds_planned for host in hosts), names)


def _print_outcome(fleet: FleetRun, results: list[Result]) -> None:
    for host in fleet.hosts:
        if own := [result for result in results if result.session.host == host.name]:
            print(plain(host.name))
            tables.print_results(own)
            tables.print_slowest_layers(own)
            print(flush=True)
            tables.print_warnings(own, f"{host.name}: ")
    comparison = Comparison(results, None, fleet.sweep.budgets)
    print_report(comparison)
    sys.stdout.flush()
    say(f"results are in {fleet.path}")
    write_report(comparison, page := _page_beside(fleet.path))
    say(f"the report is in {page}")


def _page_beside(results: Path) -> Path:
    """An earlier report is replaced, and no other file."""
    endings = (f"-{number}.html" if number > 1 else ".html" for number in itertools.count(1))
    pages = (results.with_name(results.stem + ending) for ending in endings)
    return next(page for page in pages if not os.path.lexists(page) or _is_a_report(page))


def _is_a_report(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return _PAGE_TITLE in file.read(4096)
    except OSError:
        return False
