"""`netlap compare`."""

from __future__ import annotations

import math
import sys
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, plain, print_table, say, warn

if TYPE_CHECKING:
    from netlap.results.compare import Change
    from netlap.results.summary import Result

_WIDE_INTERVAL = 1.25  # one that reaches beyond this ratio says little


def compare(
    old: Annotated[str, typer.Argument(metavar="OLD", help="A result file.", show_default=False)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A later one.", show_default=False)],
    fail_above: Annotated[
        str | None,
        typer.Option(metavar="5%", help="Exit with 1 if a cell is slower by more, broke or is gone."),
    ] = None,
    noise_floor: Annotated[
        str | None,
        typer.Option(metavar="3%", help="What two sweeps may differ by for no reason. Default: 3%."),
    ] = None,
) -> None:
    """Say for each cell whether it got faster or slower."""
    from netlap.results import compare as comparing
    from netlap_engine import UsageError

    threshold = None if fail_above is None else _share(fail_above, "--fail-above")
    floor = comparing.DEFAULT_NOISE_FLOOR if noise_floor is None else _share(noise_floor, "--noise-floor")
    changes = comparing.compare(_read(old), _read(new), floor)
    if not any(change.old and change.new for change in changes):
        raise UsageError(
            f"{old} and {new} have no cell in common; to compare machines, each at its best setting, "
            "use `netlap report`"
        )
    _print_changes(changes)
    verdicts = Counter(change.verdict for change in changes)
    print(f"\n{', '.join(f'{verdict}: {count}' for verdict, count in verdicts.items())}")
    print(f"The intervals hold together at 95%. A verdict needs one beyond the {100 * floor:g}% noise floor.")
    if differences := comparing.set_up_differences(changes):
        print("\nThe set-ups differ:")
        print("\n".join(f"  {plain(line)}" for line in differences))
    sys.stdout.flush()
    _warn_of_blind_spots(changes)
    if threshold is None:
        return
    if tripped := [change for change in changes if change.trips(threshold)]:
        for change in tripped:
            by = f" by {change.ratio - 1:.1%}" if change.ratio else ""
            say(f"failed: {change.either.cell.describe()}: {change.verdict}{by}")
        raise typer.Exit(EXIT_FAILED)
    if not any(change.interval for change in changes):
        raise UsageError(
            f"--fail-above could judge no cell: each side needs {comparing.FEWEST_ROUNDS} rounds"
        )


def _share(text: str, option: str) -> float:
    from netlap_engine import UsageError

    try:
        number = float(text.strip().removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise UsageError(f"{option} takes a percentage such as 5%, not {text!r}")
    if 0 < number < 1 and "%" not in text:
        raise UsageError(f"{option} {text} is ambiguous; write {100 * number:g}% or {number:g}%")
    return number / 100


def _read(path: str) -> list[Result]:
    from netlap.results.reader import read_records
    from netlap.results.summary import summarise
    from netlap_engine import UsageError

    results = summarise(read_records(path))
    if not results:
        raise UsageError(f"{path}: it holds no finished round")
    return results


def _print_changes(changes: Sequence[Change]) -> None:
    from netlap.cli.tables import cell_columns, milliseconds
    from netlap.results.compare import typical_ms
    from netlap.results.records import OK

    def time(result: Result | None) -> str:
        if result is None:
            return "-"
        return milliseconds(typical_ms(result)) if result.status == OK else result.status

    header, rows = cell_columns([change.either.cell for change in changes])
    hosts = [change.either.session.host for change in changes]
    if len(set(hosts)) > 1:
        header, rows = ["host", *header], [[host, *row] for host, row in zip(hosts, rows, strict=True)]
    for row, change in zip(rows, changes, strict=True):
        row += [
            "/".join(str(len(side.rounds)) if side else "-" for side in (change.old, change.new)),
            time(change.old),
            time(change.new),
            "-" if change.ratio is None else f"{change.ratio:.3f}",
            "-" if change.interval is None else "{:.4g} to {:.4g}".format(*change.interval),
            change.verdict,
        ]
    numbers = ["rounds", "old ms", "new ms", "new/old"]
    print_table([*header, *numbers, "interval", "verdict"], rows, right=["threads", "fps", *numbers])


def _warn_of_blind_spots(changes: Sequence[Change]) -> None:
    from netlap.results import compare as comparing

    more = f"measure both sides with --rounds {comparing.ADVISED_ROUNDS}"
    if count := sum(change.verdict == comparing.TOO_FEW_ROUNDS for change in changes):
        warn(f"too few rounds to judge {count} of the cells, which need {comparing.FEWEST_ROUNDS}; {more}")
    if count := sum(change.verdict == comparing.ONLY_OLD for change in changes):
        warn(f"{count} of the old cells have no single match among the new, and were not judged")
    unclear = [c.interval[1] for c in changes if c.interval and c.verdict == comparing.NO_CHANGE]
    if (widest := max(unclear, default=0.0)) > _WIDE_INTERVAL:
        warn(f"a slowdown of up to {widest - 1:.0%} could hide in this noise; take more --rounds")
