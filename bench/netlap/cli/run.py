"""`netlap run`."""

from __future__ import annotations

import shlex
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netlap.cli.console import EXIT_FAILED, say, terminate_as_interrupt
from netlap.cli.options import (
    DEVICE_NAMES,
    MASK_FORMS,
    PRECISION_HELP,
    EngineOptionOption,
    ForkOption,
    InputOption,
    ShapeOption,
    TuneOption,
    WeightsOption,
)

if TYPE_CHECKING:
    from netlap.measure.driver.session import SweepRun

Texts = list[str] | None
Text = str | None

_NOT_OF_THE_SWEEP = ("on", "inventory", "standalone", "out", "resume", "dry_run")


def _value(metavar: str, help: str) -> Any:
    """Taken as text, so that options, sweep files and Python calls pass through the same checks."""
    return typer.Option(metavar=metavar, help=help, show_default=False)


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help, show_default=False)


def run(
    models: Annotated[
        Texts,
        typer.Argument(
            metavar="[MODEL]...",
            help="Zoo names, zoo groups, model files, or a .toml sweep file. Default: three small networks.",
            show_default=False,
        ),
    ] = None,
    threads: Annotated[
        Texts, _value("1,2,4", "Thread counts. Default: those that suit this machine.")
    ] = None,
    cpus: Annotated[Texts, _value("MASK", f"{MASK_FORMS}. Repeatable.")] = None,
    device: Annotated[Texts, _value("cpu,vulkan", f"{DEVICE_NAMES}; or ENGINE:ACCELERATOR.")] = None,
    precision: Annotated[Texts, _value("fp32,fp16", PRECISION_HELP)] = None,
    engine: Annotated[Texts, _value("NAME,NAME", "Default: netlap.")] = None,
    size: Annotated[Texts, _value("416,640x480", "Input sizes. Default: the model's own.")] = None,
    shape: ShapeOption = None,
    input: InputOption = None,
    batch: Annotated[Texts, _value("1,4", "Batch sizes. Default: the model's own.")] = None,
    engine_option: EngineOptionOption = None,
    pace: Annotated[Texts, _value("FPS,FPS", "Start runs at this rate; 0 is back to back.")] = None,
    weights: WeightsOption = None,
    fork: ForkOption = None,
    seed: Annotated[Text, _value("N", "For synthetic weights and the input. Default: 0.")] = None,
    rounds: Annotated[
        Text, _value("N", "Fresh processes for each cell. Default: 3; take 10 for a gate.")
    ] = None,
    loops: Annotated[Text, _value("N", "Timed runs in each round.")] = None,
    seconds: Annotated[Text, _value("S", "Time each round for this long. Default: 1.")] = None,
    until: Annotated[Text, _value("X%", "Time until the median is known within this.")] = None,
    soak: Annotated[Text, _value("S", "Run for this long, and show burst against sustained speed.")] = None,
    warmup: Annotated[Text, _value("N", "Untimed runs after the first. Default: until they settle.")] = None,
    cool: Annotated[Text, _value("S", "Pause before each round's warm-up; with --cool-to, at most.")] = None,
    cool_to: Annotated[Text, _value("CELSIUS", "Pause until the device is this cool.")] = None,
    cold: Annotated[bool, _flag("--cold", "Load without the page cache and the code cache.")] = False,
    tune: TuneOption = False,
    layers: Annotated[bool, _flag("--layers", "Also record each step's time, in a separate pass.")] = False,
    tolerance: Annotated[Text, _value("X", "The largest relative error. Default: by precision.")] = None,
    timeout: Annotated[Text, _value("S", "For any one step, such as a load or a run. Default: 600.")] = None,
    host: Annotated[Text, _value("NAME", "This machine's name in the results.")] = None,
    on: Annotated[
        Texts, _value("HOST,HOST", "Measure on these machines instead: over ssh, or adb:SERIAL.")
    ] = None,
    inventory: Annotated[Text, _value("FILE", "Or on the hosts of this Ansible inventory.")] = None,
    standalone: Annotated[
        bool, _flag("--standalone", "Compile here, and need no Python on the hosts.")
    ] = False,
    out: Annotated[Text, _value("FILE.jsonl", "The result file. Default: a new one in this folder.")] = None,
    resume: Annotated[bool, _flag("--resume", "Continue the sweep in --out.")] = False,
    dry_run: Annotated[bool, _flag("--dry-run", "List the cells, and measure nothing.")] = False,
) -> None:
    """Time networks over thread counts, CPU masks and devices."""
    given = {name: value for name, value in locals().items() if value not in (None, False, [])}
    from netlap.measure.driver.session import SweepRun
    from netlap.results.reader import names_a_fleet
    from netlap.text import user_path
    from netlap_engine import UsageError

    out = out and str(user_path(out))
    options = {name: value for name, value in given.items() if name not in _NOT_OF_THE_SWEEP}
    if on or inventory is not None or (resume and out and host is None and names_a_fleet(out)):
        from netlap.cli.fleet import run_fleet
        from netlap.fleet.run import FleetRun

        run_fleet(FleetRun(options, on or (), inventory, out, resume, standalone), dry_run)
        return
    if standalone:
        raise UsageError("--standalone goes with --on or --inventory; `netlap bundle` makes a runner to copy")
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
    tables.print_best(results)
    sys.stdout.flush()
    tables.print_warnings(results)
    say(f"results are in {sweep.path}")
    page = sweep.path.with_suffix(".html")
    say(f"for tables and plots: netlap report {shlex.quote(str(sweep.path))} --out {shlex.quote(str(page))}")
    if any(result.status != OK for result in results):
        raise typer.Exit(EXIT_FAILED)
