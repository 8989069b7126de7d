"""`netlap compare`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, EXIT_USAGE
from netlap.cli.gate import LIMIT_HELP, GateFiles, print_gate
from netlap.cli.sweep_options import Text, Texts, value

if TYPE_CHECKING:
    from netlap.report.gate import Finding, Outcome
    from netlap.results.compare import Change
    from netlap.results.summary import Result

_WIDE_INTERVAL = 1.25  # one that reaches beyond this ratio says little


def compare(
    *,
    old: Annotated[str, typer.Argument(metavar="OLD", help="A result file.", show_default=False)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="A later one.", show_default=False)],
    fail_above: Annotated[
        Texts, value("[METRIC=]5%", f"Exit with 1 if a cell is worse by more, broke or is gone. {LIMIT_HELP}")
    ] = None,
    noise_floor: Annotated[
        Text, value("3%", "What two sweeps may differ by for no reason. Default: 3%.")
    ] = None,
    files: GateFiles,
) -> None:
    """Say for each cell of two result files whether it got faster or slower."""
    from netlap.report.gate import Gate
    from netlap.results import compare as comparing
    from netlap.results.limits import read_limits, read_share
    from netlap.results.metrics import MEDIAN, METRICS
    from netlap_engine import UsageError

    limits = read_limits(fail_above or ())
    floor = comparing.DEFAULT_NOISE_FLOOR if noise_floor is None else read_share(noise_floor, "--noise-floor")
    files.require_writable(map(Path, (old, new)))
    metrics = [METRICS[name] for name in limits] or [MEDIAN]
    changes = comparing.compare(_read(old), _read(new), floor, metrics)
    if not any(change.old and change.new for change in changes):
        raise UsageError(
            f"{old} and {new} have no cell in common; to compare machines, each at its best setting, "
            "use `netlap report`"
        )
    findings = [_finding(change, limits) for change in changes]
    judged = {change.metric.name for change in changes if change.interval}
    blind = [METRICS[name] for name in limits if name not in judged]
    status = EXIT_FAILED if any(each.outcome == "failed" for each in findings) else EXIT_USAGE * bool(blind)
    warnings = [*_warnings_of_sides(changes), *_blind_spots(changes)]
    gate = Gate(
        "compare", findings, status, _caption(changes, floor), comparing.set_up_differences(changes), warnings
    )
    files.write(gate)
    print_gate(gate)
    if status == EXIT_USAGE:
        runs = f" of {blind[0].fewest_runs} runs for {blind[0].name}" * (blind[0].fewest_runs > 1)
        raise UsageError(
            f"--fail-above could judge no cell: each side needs {comparing.FEWEST_ROUNDS} rounds{runs}"
        )
    raise typer.Exit(status)


def _read(path: str) -> list[Result]:
    from netlap.results.reader import read_records
    from netlap.results.summary import summarise
    from netlap_engine import UsageError

    results = summarise(read_records(path))
    if not results:
        raise UsageError(f"{path}: it holds no finished round")
    return results


def _finding(change: Change, limits: Mapping[str, float]) -> Finding:
    from netlap.report.gate import Finding
    from netlap.results.compare import typical

    limit = limits.get(change.metric.name)
    outcome: Outcome = "unjudged"
    if limit is not None and change.trips(limit):
        outcome = "failed"
    elif limit is not None and change.interval:
        outcome = "passed"
    old, new = (typical(side, change.metric) if side else None for side in (change.old, change.new))
    return Finding(change, outcome, limit, (old, new))


def _caption(changes: Sequence[Change], floor: float) -> str:
    verdicts = Counter(change.verdict for change in changes)
    lines = [
        ", ".join(f"{verdict}: {count}" for verdict, count in verdicts.items()) + ".",
        "Old and new are geometric means of each round's figure; `netlap run` shows the median of all runs.",
        f"The intervals hold together at 95%. A verdict needs one beyond the {100 * floor:g}% noise floor.",
    ]
    if doubts := dict.fromkeys(kind for change in changes for kind in change.doubts):
        lines.append(
            f"A doubtful verdict may be the machine's doing ({', '.join(doubts)}). "
            "`netlap ab` measures both sides in turns, which cancels that."
        )
    return "\n".join(lines)


def _warnings_of_sides(changes: Sequence[Change]) -> Iterator[str]:
    from netlap.cli.tables import warnings_by_kind

    first = [change for change in changes if change.metric is changes[0].metric]
    for side in ("old", "new"):
        results = filter(None, (getattr(change, side) for change in first))
        yield from (f"{side}: {line}" for line in warnings_by_kind(results))


def _blind_spots(changes: Sequence[Change]) -> Iterator[str]:
    from netlap.results import compare as comparing

    more = f"measure both sides with --rounds {comparing.ADVISED_ROUNDS}"
    if count := sum(change.verdict == comparing.TOO_FEW_ROUNDS for change in changes):
        yield f"too few rounds to judge {count} of the cells, which need {comparing.FEWEST_ROUNDS}; {more}"
    if count := sum(c.verdict == comparing.ONLY_OLD and c.metric is changes[0].metric for c in changes):
        yield f"{count} of the old cells have no single match among the new, and were not judged"
    unclear = [c.interval[1] for c in changes if c.interval and c.verdict == comparing.NO_CHANGE]
    if (widest := max(unclear, default=0.0)) > _WIDE_INTERVAL:
        yield f"a slowdown of up to {widest - 1:.0%} could hide in this noise; take more --rounds"
