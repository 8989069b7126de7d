"""`netlap run`."""

from __future__ import annotations

import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, say, terminate_as_interrupt
from netlap.cli.sweep_options import (
    BudgetOption,
    DryRunOption,
    HostOptions,
    SweepOptions,
    Text,
    Texts,
    flag,
    value,
)

if TYPE_CHECKING:
    from netlap.measure.driver.session import SweepRun


def run(
    *,
    models: Annotated[
        Texts,
        typer.Argument(
            metavar="[MODEL]...",
            help="Zoo names, zoo groups, model files, or a .toml sweep file. Default: three small networks.",
            show_default=False,
        ),
    ] = None,
    threads: Annotated[Texts, value("1,2,4", "Thread counts. Default: those that suit this machine.")] = None,
    rounds: Annotated[Text, value("N", "Fresh processes for each cell. Default: 3.")] = None,
    seconds: Annotated[Text, value("S", "Time each round for this long. Default: 1.")] = None,
    shared: SweepOptions,
    budget: BudgetOption = None,
    hosts: HostOptions,
    out: Annotated[Text, value("FILE.jsonl", "The result file. Default: a new one in this folder.")] = None,
    resume: Annotated[bool, flag("--resume", "Continue the sweep in --out.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Time networks over thread counts, CPU masks and devices."""
    from netlap.measure.driver.session import SweepRun
    from netlap.results.reader import names_a_fleet
    from netlap.text import user_path

    out = out and str(user_path(out))
    options = shared.given(models=models, threads=threads, rounds=rounds, seconds=seconds, budget=budget)
    if hosts.named or (resume and out and shared.host is None and names_a_fleet(out)):
        from netlap.cli.fleet import run_fleet
        from netlap.fleet.run import FleetRun

        run_fleet(FleetRun(options, hosts.on or (), hosts.inventory, out, resume, hosts.standalone), dry_run)
        return
    hosts.require_no_standalone()
    sweep = SweepRun(options, out, resume)
    for note in sweep.plan.notes:
        say(f"note: {note}")
    if dry_run:
        _print_plan(sweep)
    else:
        _measure(sweep)
        _print_outcome(sweep)


def _print_plan(sweep: SweepRun) -> None:
    from netlap.cli.tables import print_plan

    for obstacle in dict.fromkeys(str(each.obstacle) for each in sweep.plan.cells if each.obstacle):
        say(f"note: some cells will fail: {obstacle}")
    cells = [(planned.cell, planned.seat.placement.cores) for planned in sweep.plan.cells]
    print_plan(cells, len(sweep.pending()))


def _measure(sweep: SweepRun) -> None:
    from netlap.cli.progress import ProgressLine

    line = ProgressLine()
    try:
        try:
            with terminate_as_interrupt():
                sweep.run(line)
        finally:
            line.clear()
    except KeyboardInterrupt:
        say(f"interrupted; to go on: netlap run --resume --out {shlex.quote(str(sweep.path))}")
        raise


def _print_outcome(sweep: SweepRun) -> None:
    from netlap.cli import tables
    from netlap.results.records import OK

    results = sweep.results()
    tables.print_results(results)
    tables.print_slowest_layers(results)
    tables.print_best(results, sweep.sweep.budgets)
    sys.stdout.flush()
    tables.print_warnings(results)
    is_over = tables.print_breaches(results, sweep.sweep.budgets)
    say(f"results are in {sweep.path}")
    page = sweep.path.with_suffix(".html")
    say(f"for tables and plots: netlap report {shlex.quote(str(sweep.path))} --out {shlex.quote(str(page))}")
    if is_over or any(result.status != OK for result in results):
        raise typer.Exit(EXIT_FAILED)
