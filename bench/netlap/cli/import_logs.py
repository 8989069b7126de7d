"""`netlap import`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from netlap.cli.console import print_table, say


def import_logs(
    logs: Annotated[
        list[Path],
        typer.Argument(
            metavar="LOG...", help="Pasted logs, or tables in CSV, TSV or Markdown.", show_default=False
        ),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="A new result file.", show_default=False)],
    host: Annotated[
        str | None, typer.Option(metavar="NAME", help="The machine's name. Default: as the log has it.")
    ] = None,
    zoo: Annotated[
        str | None,
        typer.Option(metavar="darknet|ncnn", help="Whose resnet18 it is, where the file does not say."),
    ] = None,
) -> None:
    """Turn other benchmarks' logs, or tables of times, into a result file."""
    from netlap.results import importing
    from netlap.results.importing.names import GROUPS
    from netlap.text import user_path
    from netlap_engine import UsageError

    out = user_path(out)
    if zoo not in (None, *GROUPS):
        raise UsageError(f"--zoo takes {' or '.join(GROUPS)}, not {zoo!r}")
    if host is not None and not host.strip():
        raise UsageError("--host needs a name")
    runs = [run for path in logs for run in importing.read_runs(path, host, zoo)]
    importing.write_runs(out, runs)
    rows = []
    for run in runs:
        last = run.rounds[-1]
        facts = last.cell.engine, run.device, last.cell.threads, last.cell.cpus or last.placement.cores
        rows.append([run.source, run.host, *(fact or "-" for fact in facts), len(run.rounds)])
    header = ["from", "host", "program", "device", "threads", "cpus", "results"]
    print_table(header, rows, right=["threads", "results"])
    sys.stdout.flush()
    say(f"to see them: netlap report {shlex.quote(str(out))} --out report.html")
