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
    from netlap.results.records import Record, Round, Session
    from netlap.standalone.logs import is_runner_log, read_runner_log
    from netlap.text import user_path
    from netlap_engine import UsageError

    out = user_path(out)
    if zoo not in (None, *GROUPS):
        raise UsageError(f"--zoo takes {' or '.join(GROUPS)}, not {zoo!r}")
    if host is not None and not host.strip():
        raise UsageError("--host needs a name")
    sessions: list[list[Record]] = []
    for path in logs:
        text = importing.read_file(path)
        if is_runner_log(text):
            sessions += [[session, *rounds] for session, rounds in read_runner_log(path, text, host)]
        else:
            sessions += [
                list(importing.records_of(run)) for run in importing.read_runs(path, host, zoo, text)
            ]
    importing.write_records(out, (record for records in sessions for record in records))
    rows = []
    for session, *earlier, last in sessions:
        assert isinstance(session, Session) and isinstance(last, Round)
        facts = last.cell.engine, last.cell.device, last.cell.threads, last.cell.cpus or last.placement.cores
        rows.append([session.source, session.host, *(fact or "-" for fact in facts), len(earlier) + 1])
    header = ["from", "host", "program", "device", "threads", "cpus", "results"]
    print_table(header, rows, right=["threads", "results"])
    sys.stdout.flush()
    say(f"to see them: netlap report {shlex.quote(str(out))} --out report.html")
