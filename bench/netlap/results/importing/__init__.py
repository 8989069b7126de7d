"""Other programs' results as records: the logs of benchmarks, and wide tables."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from netlap.results.importing.logs import looks_like_log, read_log
from netlap.results.importing.other_logs import read_other_logs
from netlap.results.importing.runs import Run
from netlap.results.importing.tables import read_tables
from netlap.results.importing.tools import TOOLS
from netlap.results.records import Record, Session
from netlap.results.writer import encode
from netlap.text import read_text
from netlap_engine import UsageError
from netlap_engine.internal import formats

MAX_FILE_BYTES = 64 << 20
_COLOUR_CODES = re.compile(r"\x1b(?:\[[0-9;?]*[A-Za-z]|\][^\x07]{0,200}\x07)")


def read_file(path: Path) -> str:
    return read_text(path, "a log or a table", MAX_FILE_BYTES).replace("\ufeff", "").replace("\xa0", " ")


def read_runs(
    path: Path, host: str | None = None, group: str | None = None, text: str | None = None
) -> list[Run]:
    """`group` is the zoo group that names are looked up in, where the file leaves that open."""
    text = read_file(path) if text is None else text
    if text.lstrip().startswith('{"schema"'):
        raise UsageError(f"{path}: this is a result file already; give it to `netlap report`")
    lines = _COLOUR_CODES.sub("", text).split("\n")
    runs, taken = read_other_logs(path, lines)
    lines = ["" if number in taken else line for number, line in enumerate(lines, 1)]
    if looks_like_log(lines, beside_others=bool(runs)):
        runs += read_log(path, lines, group)
    elif not runs:
        runs = read_tables(path, lines, group)
    if not runs:
        raise UsageError(
            f"{path}: found neither a line such as 'resnet18  min = 1.00  max = 1.20  avg = 1.10' "
            f"nor a table of networks against devices, nor a log of {', '.join(tool.name for tool in TOOLS)}"
        )
    if host is None:
        return runs
    return [replace(run, host=host, device=run.host if run.is_column else run.device) for run in runs]


def write_records(path: Path, found: Iterable[Record]) -> None:
    """All of them or no file, and never over an existing one."""
    if os.path.lexists(path):  # it may hold measurements, so the advice is not to remove it
        raise UsageError(f"{path} exists; name another file, and give both to `netlap report`")
    with formats.new_files.new_files(path) as (file,):
        file.writelines(map(encode, found))


def records_of(run: Run) -> Iterator[Record]:
    """A session's id follows from what it holds, so that a run which is imported twice is read once."""
    rounds = [replace(each, cell=replace(each.cell, device=run.device)) for each in run.rounds]
    contents = repr((run.host, run.board)).encode() + b"".join(map(encode, rounds))
    identity = hashlib.sha256(contents).hexdigest()[:16]
    machine = {"board": run.board} if run.board else {}
    yield Session(identity, identity, run.host, None, "imported", run.source, machine)
    yield from (replace(each, session=identity) for each in rounds)
