"""`netlap ab`."""

from __future__ import annotations

import contextlib
import math
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, EXIT_UNSURE, EXIT_USAGE, plain, say, terminate_as_interrupt
from netlap.cli.gate import LIMIT_HELP, GateFiles, print_gate
from netlap.cli.sweep_options import DryRunOption, HostOptions, SweepOptions, Text, Texts, value

if TYPE_CHECKING:
    from netlap.measure.planning.pairs import Rules
    from netlap.report.gate import Finding, Gate, Outcome
    from netlap.results.compare import Change
    from netlap.results.paired import Match

_DEFAULT_LIMIT = "3%"
_CANCELLED = ("load", "steal", "drift", "noise")  # warnings of what is in the interval already
_CAPTION = (
    "Old and new are as `netlap run` shows them. new/old is the centre of the rounds' own ratios.\n"
    "The intervals hold together at 95%, whenever the rounds stop."
)


def ab(
    *,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="OLD [NEW]",
            help="Two models; or one, and two values of an option, as in --engine A,B.",
            show_default=False,
        ),
    ],
    fail_above: Annotated[
        Texts, value("[METRIC=]X%", f"How much worse NEW may be. Default: {_DEFAULT_LIMIT}. {LIMIT_HELP}")
    ] = None,
    python: Annotated[
        Texts, value("OLD,NEW", "The interpreters of two installations, each with netlap.")
    ] = None,
    time_limit: Annotated[
        float | None, value("S", "Give up on a cell after this. Default: 30, but not before 6 rounds.")
    ] = None,
    rounds: Annotated[Text, value("N", "Or after this many pairs of fresh processes.")] = None,
    seconds: Annotated[
        Text, value("S", "Each side's time in a round. Default: 0.3; 0.75 under a limit of 2%.")
    ] = None,
    threads: Annotated[Texts, value("1,2", "Default: 1; with --device or --cpus, one for each core.")] = None,
    shared: SweepOptions,
    hosts: HostOptions,
    out: Annotated[Text, value("FILE.jsonl", "Keep the rounds in this result file.")] = None,
    files: GateFiles,
    dry_run: DryRunOption = False,
) -> None:
    """Say whether NEW is slower than OLD, with a verdict that holds on a shared machine."""
    from netlap.measure.planning.pairs import Rules, find_sides
    from netlap.measure.planning.sweep import make_sweep
    from netlap.measure.planning.sweep_file import with_sweep_file
    from netlap.results.limits import read_limits
    from netlap.results.paired import matches
    from netlap.results.reader import read_records
    from netlap.text import user_path
    from netlap_engine import UsageError

    if time_limit is not None and not 0 < time_limit < math.inf:
        raise UsageError(f"--time-limit takes a positive number of seconds, not {time_limit}")
    if out is not None and os.path.lexists(user_path(out)):
        raise UsageError(f"{out} exists; name another file")
    files.require_writable(map(user_path, (*models, *filter(None, [out, shared.weights]))))
    options = with_sweep_file(shared.given(models=models, threads=threads, rounds=rounds, seconds=seconds))
    pythons = [piece.strip() for text in python or () for piece in text.split(",")]
    limits = read_limits(fail_above or [_DEFAULT_LIMIT])
    sweep = make_sweep(options)
    rules = Rules(find_sides(sweep, models, pythons), limits, pythons, time_limit)
    with _result_file(out) as path:
        with terminate_as_interrupt():
            if hosts.named:
                path, problems = _on_hosts(options, rules, hosts, path, dry_run)
            else:
                hosts.require_no_standalone()
                path, problems = _here(options, rules, path, dry_run), []
        found = [] if dry_run else matches(read_records(path))
    if dry_run and not problems:
        return
    if not found:
        raise UsageError("; ".join(problems) or "no round was recorded")
    gate = _gate(found, rules, sweep.layers, problems)
    files.write(gate)
    print_gate(gate)
    if out is not None:
        say(f"the rounds are in {path}")
    raise typer.Exit(gate.status)


@contextlib.contextmanager
def _result_file(out: str | None) -> Iterator[Path]:
    from netlap.text import user_path

    with tempfile.TemporaryDirectory(prefix="netlap-") as folder:
        yield Path(folder, "ab.jsonl") if out is None else user_path(out)


def _here(options: Mapping[str, object], rules: Rules, path: Path, dry_run: bool) -> Path:
    from netlap.measure.driver.contest import Contest

    contest = Contest(options, rules, path)
    for note in contest.plan.notes:
        say(f"note: {note}")
    if dry_run:
        for old, new in contest.plan.pairs:
            _print_pair(old.cell.describe(), new.cell.describe())
    else:
        contest.run(_show)
    return contest.path


def _on_hosts(
    options: Mapping[str, object], rules: Rules, hosts: HostOptions, path: Path, dry_run: bool
) -> tuple[Path, list[str]]:
    """With what kept any host from finishing."""
    from netlap.cli.fleet import show_host
    from netlap.fleet.run import FleetRun

    fleet = FleetRun(options, hosts.on or (), hosts.inventory, str(path), False, hosts.standalone, rules)
    try:
        fleet.run(show_host, dry_run)
    except KeyboardInterrupt:
        say("interrupted; hosts with Python go on until their verdicts or time limits")
        raise
    for host in fleet.hosts:
        for (old, _), (new, _) in zip(host.cells[::2], host.cells[1::2], strict=True):
            _print_pair(f"{host.name}: {old.describe()}", new.describe())
    return fleet.path, [f"{host.name}: {host.phase}: {host.problem}" for host in fleet.hosts if host.problem]


def _print_pair(old: str, new: str) -> None:
    print(plain(f"{old} -> {new}"))


def _show(changes: list[Change]) -> None:
    figures = [
        f"{change.metric.name} {change.ratio:.3f}"
        + (" ({:.3f} to {:.3f})".format(*change.interval) if change.interval else "")
        for change in changes
        if change.ratio
    ]
    new = changes[0].either
    if figures:
        say(f"round {len(new.timed)} of {new.cell.describe()}: new/old {', '.join(figures)}")


def _gate(found: Sequence[Match], rules: Rules, layers: bool, problems: Sequence[str]) -> Gate:
    from netlap.cli.tables import warnings_by_kind
    from netlap.report.gate import Gate
    from netlap.results import paired
    from netlap.results.compare import set_up_differences

    findings = [finding for match in found for finding in _findings(match, rules.limits, layers)]
    verdicts = {finding.change.verdict for finding in findings}
    results = [side for match in found for side in (match.old, match.new)]
    warnings = [*problems, *warnings_by_kind(results, but=_CANCELLED)]
    warnings += dict.fromkeys(
        f"{each.name}: {each.sentence()}" for each in findings if each.change.verdict == paired.OLD_FAILED
    )
    if any(finding.outcome == "failed" for finding in findings):
        status = EXIT_FAILED
    elif problems or paired.OLD_FAILED in verdicts:
        status = EXIT_USAGE
    elif status := EXIT_UNSURE * (paired.INCONCLUSIVE in verdicts):
        warnings.append(
            "time ran out before the verdict was sure; raise --time-limit, --rounds or --fail-above"
        )
    differences = set_up_differences([each.change for each in findings]) if rules.pythons else []
    return Gate("ab", findings, status, _CAPTION, differences, warnings)


def _findings(match: Match, limits: Mapping[str, float], with_layers: bool) -> Iterator[Finding]:
    from netlap.report.gate import Finding
    from netlap.results import paired
    from netlap.results.layer_changes import changed_layers

    outcomes: dict[str, Outcome] = {
        paired.WITHIN: "passed",
        paired.INCONCLUSIVE: "unsure",
        paired.OLD_FAILED: "unsure",
    }
    layers = changed_layers(match) if with_layers else None
    for change in match.judge(limits):
        values = change.metric.of_result(match.old), change.metric.of_result(match.new)
        yield Finding(
            change, outcomes.get(change.verdict, "failed"), limits[change.metric.name], values, layers
        )
        layers = None
