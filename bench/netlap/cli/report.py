"""`netlap report`."""

from __future__ import annotations

import gc
import shutil
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import plain, print_table, say
from netlap.cli.sweep_options import BudgetOption

if TYPE_CHECKING:
    from netlap.report.comparison import Comparison
    from netlap.report.tables import Table
    from netlap.results.summary import Result


def report(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Result files.", show_default=False)],
    out: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Write .html, .md, .csv, .png or .svg instead. Repeatable."),
    ] = None,
    where: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=A,B", help="Keep only some cells: 'model=resnet*' or 'host!=pi4'. Repeatable."
        ),
    ] = None,
    baseline: Annotated[
        str | None, typer.Option(metavar="DEVICE", help="Give speeds against this device or host.")
    ] = None,
    budget: BudgetOption = None,
) -> None:
    """Compare devices: networks against devices, the fastest for each, and plots."""
    from netlap.report.comparison import Comparison
    from netlap.report.files import check_destination, write_report
    from netlap.results.limits import read_budgets
    from netlap.text import user_path
    from netlap_engine import UsageError

    out = [user_path(path) for path in out or ()]
    for path in out:
        check_destination(path, files)
    budgets = read_budgets(budget or ())
    results = _read(files)
    if not results:
        raise UsageError(f"there is no finished round in {', '.join(map(str, files))}")
    if where:
        from netlap.report.filters import select

        results = select(results, where)
    comparison = Comparison(results, baseline, budgets)
    for path in out:
        write_report(comparison, path)
        say(f"wrote {path}")
    if not out:
        print_report(comparison)


def _read(files: list[Path]) -> list[Result]:
    """Out of the garbage collector's sight: walking the records again and again took a third of the time."""
    from netlap.results.reader import read_records
    from netlap.results.summary import summarise

    gc.disable()
    try:
        return summarise(read_records(files))
    finally:
        gc.freeze()
        gc.enable()


def print_report(comparison: Comparison) -> None:
    from netlap.report import tables
    from netlap.report.caveats import find_caveats

    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for index, table in enumerate([tables.matrix(comparison), *tables.answers(comparison)]):
        print("\n" * bool(index) + table.title)
        _print_wrapped(table.caption, room)
        for columns in _blocks(table, room if table.key == "matrix" else sys.maxsize):
            print()
            header = [table.header[column].text for column in columns]
            right = [table.header[column].text for column in columns if column in table.numeric]
            print_table(header, ([row[column] for column in columns] for row in table.rows), right)
    if caveats := find_caveats(comparison):
        print("\nRead with care")
        for caveat in caveats:
            _print_wrapped(
                f"- {caveat.subject}. {caveat.explanation} Concerns: {caveat.affected}", room, "  "
            )


def _print_wrapped(text: str, room: int, indent: str = "") -> None:
    for line in textwrap.wrap(plain(text), max(room, 20), subsequent_indent=indent, break_on_hyphens=False):
        print(line)


def _blocks(table: Table, room: int) -> Iterator[list[int]]:
    """The columns in runs that fit the terminal, each starting with the first again."""
    from rich.cells import cell_len

    widths = [
        2 + max(cell_len(str(field)) for field in column)
        for column in zip(table.header, *table.rows, strict=True)
    ]
    block, used = [0], widths[0]
    for column in range(1, len(widths)):
        if used + widths[column] > room and len(block) > 1:
            yield block
            block, used = [0], widths[0]
        block.append(column)
        used += widths[column]
    yield block
