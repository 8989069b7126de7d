"""What `ab` and `compare` share: their limits, their table and their files for a CI system."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from netlap.cli.console import plain, print_table, say, warn
from netlap.cli.sweep_options import Text, value

if TYPE_CHECKING:
    from netlap.report.gate import Finding, Gate

LIMIT_HELP = "METRIC is median (the default), p95, p99, memory or load. Repeatable."
_NUMBERS = ("threads", "fps", "rounds", "old", "new", "new/old", "limit", "old ms", "new ms")
_MOST_LAYERS = 10


@dataclass(frozen=True)
class GateFiles:
    json: Annotated[Text, value("FILE", "Write the verdicts as JSON.")] = None
    junit: Annotated[Text, value("FILE", "And as JUnit XML.")] = None
    markdown: Annotated[Text, value("FILE", "And as a Markdown summary.")] = None

    def require_writable(self, sources: Iterable[Path]) -> None:
        from netlap.out_files import require_replaceable
        from netlap_engine import UsageError

        paths, sources = list(self._paths().values()), list(sources)
        for path in paths:
            require_replaceable(path, sources)
            if [each.resolve() for each in (*paths, *sources)].count(path.resolve()) > 1:
                raise UsageError(f"{path} is named twice; each output needs a file of its own")

    def write(self, gate: Gate) -> None:
        from netlap.out_files import replace_file
        from netlap.report.gate import as_json, as_junit, as_markdown

        forms = {"json": as_json, "junit": as_junit, "markdown": as_markdown}
        for form, path in self._paths().items():
            replace_file(path, forms[form](gate).encode())

    def _paths(self) -> dict[str, Path]:
        from netlap.text import user_path

        return {form: user_path(text) for form, text in vars(self).items() if text is not None}


def print_gate(gate: Gate) -> None:
    from netlap.report.gate import layer_figures

    header, rows = _cell_columns(gate.findings)
    figures = [finding.figures() for finding in gate.findings]
    usual = {"metric": "median", "limit": "-"}
    shown = [name for name in figures[0] if {each[name] for each in figures} != {usual.get(name)}]
    rows = [[*row, *(each[name] for name in shown)] for row, each in zip(rows, figures, strict=True)]
    print_table([*header, *shown], rows, right=_NUMBERS)
    print(f"\n{gate.caption}")
    for finding in gate.findings:
        if finding.layers is not None:
            print(
                f"\n{'Layers that' if finding.layers else 'No layer clearly'} changed: {plain(finding.name)}"
            )
        if layers := list(map(layer_figures, finding.layers or ())):
            print_table(list(layers[0]), (list(each.values()) for each in layers[:_MOST_LAYERS]), _NUMBERS)
            if len(layers) > _MOST_LAYERS:
                print(f"and {len(layers) - _MOST_LAYERS} more, which --json lists")
    if gate.differences:
        print("\nThe set-ups differ:")
        print("\n".join(f"  {plain(line)}" for line in gate.differences))
    sys.stdout.flush()
    for warning in gate.warnings:
        warn(warning)
    for finding in gate.findings:
        if finding.outcome == "failed":
            say(f"failed: {finding.name}: {finding.sentence()}")


def _cell_columns(findings: Sequence[Finding]) -> tuple[list[str], list[list[object]]]:
    """Where the sides differ, a column has both."""
    from netlap.cli.tables import cell_columns

    changes = [finding.change for finding in findings]
    sides = [side or change.either for change in changes for side in (change.old, change.new)]
    header, rows = cell_columns([side.cell for side in sides])
    if len({change.either.session.host for change in changes}) > 1:
        header, rows = (
            ["host", *header],
            [[side.session.host, *row] for side, row in zip(sides, rows, strict=True)],
        )
    both = zip(rows[::2], rows[1::2], strict=True)
    return header, [[a if a == b else f"{a} -> {b}" for a, b in zip(*pair, strict=True)] for pair in both]
