"""The verdicts of `ab` and `compare` as one table, and as JSON, JUnit XML and Markdown for a CI system."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal
from xml.etree import ElementTree

from netlap.report import markdown
from netlap.report.tables import Field, Table
from netlap.report.words import number, printable
from netlap.results.compare import Change
from netlap.results.layer_changes import LayerChange
from netlap.results.records import OK
from netlap.results.summary import Result

Outcome = Literal["passed", "failed", "unsure", "unjudged"]
_JUNIT_TAGS = {"failed": "failure", "unsure": "error", "unjudged": "skipped"}


@dataclass(frozen=True)
class Finding:
    """One metric of one pair of cells."""

    change: Change
    outcome: Outcome
    limit: float | None
    values: tuple[float | None, float | None]  # old and new, in the metric's unit
    layers: Sequence[LayerChange] | None = None

    @property
    def sides(self) -> dict[str, Result | None]:
        return {"old": self.change.old, "new": self.change.new}

    @property
    def name(self) -> str:
        cells = (side.cell.describe() for side in self.sides.values() if side)
        return " -> ".join(dict.fromkeys(cells))

    @property
    def verdict(self) -> str:
        return self.change.verdict + " (doubtful)" * bool(self.change.doubts)

    def figures(self) -> dict[str, str]:
        """By column."""
        change, sides = self.change, self.sides.values()
        values = map(self._written, sides, self.values)
        return {
            "metric": change.metric.name,
            "rounds": "/".join(str(len(side.timed)) if side else "-" for side in sides),
            **dict(zip(self.sides, values, strict=True)),
            "new/old": "-" if change.ratio is None else f"{change.ratio:.3f}",
            "interval": "-" if change.interval is None else "{:.4g} to {:.4g}".format(*change.interval),
            "limit": "-" if self.limit is None else f"{100 * self.limit:g}%",
            "verdict": self.verdict,
        }

    def sentence(self) -> str:
        change = self.change
        by = f" by {change.ratio - 1:.1%}" if change.ratio and change.verdict == change.metric.worse else ""
        failed = (side.deciding for side in self.sides.values() if side and side.status != OK)
        causes = "".join(f": {each.status}" + f" ({each.message})" * bool(each.message) for each in failed)
        metric = f" in {change.metric.name}" * (change.metric.name != "median" and not causes)
        return f"{change.verdict}{by}{metric}{' (doubtful)' * bool(change.doubts)}{causes}"

    def _written(self, side: Result | None, value: float | None) -> str:
        if side is not None and side.status != OK:
            return side.status
        return f"{number(value)} {self.change.metric.unit}" if value else "-"


@dataclass(frozen=True)
class Gate:
    command: str
    findings: Sequence[Finding]
    status: int  # of the exit
    caption: str  # what the figures mean
    differences: Sequence[str] = ()  # between the set-ups
    warnings: Sequence[str] = ()


def as_json(gate: Gate) -> str:
    document = {
        "command": gate.command,
        "exit_status": gate.status,
        "cells": list(map(_cell, gate.findings)),
        "differences": gate.differences,
        "warnings": gate.warnings,
    }
    return json.dumps(document, indent=1) + "\n"


def as_junit(gate: Gate) -> str:
    outcomes = [finding.outcome for finding in gate.findings]
    counts = {"tests": len(outcomes), "failures": outcomes.count("failed")}
    counts |= {"errors": outcomes.count("unsure"), "skipped": outcomes.count("unjudged")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {"name": f"netlap {gate.command}", **{key: str(n) for key, n in counts.items()}}
    )
    for finding in gate.findings:
        host, name = finding.change.either.session.host, f"{finding.name}: {finding.change.metric.name}"
        case = ElementTree.SubElement(suite, "testcase", classname=printable(host), name=printable(name))
        if tag := _JUNIT_TAGS.get(finding.outcome):
            ElementTree.SubElement(case, tag, message=printable(finding.sentence()))
        figures = ", ".join(f"{column}: {text}" for column, text in finding.figures().items())
        ElementTree.SubElement(case, "system-out").text = printable(figures)
    ElementTree.SubElement(suite, "system-err").text = "\n".join(map(printable, gate.warnings))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def as_markdown(gate: Gate) -> str:
    rows = [
        {"host": each.change.either.session.host, "cell": each.name, **each.figures()}
        for each in gate.findings
    ]
    lines = list(markdown.section(_table(f"netlap {gate.command}", gate.caption, rows, range(3, 9))))[1:]
    for finding in gate.findings:
        if finding.layers:
            rows = list(map(layer_figures, finding.layers))
            lines += markdown.section(_table("Layers that changed", finding.name, rows, (2, 3)))
    for title, items in (("The set-ups differ", gate.differences), ("Warnings", gate.warnings)):
        if items:
            lines += ["", f"## {title}", "", *(f"- {markdown.as_paragraph(item)}" for item in items)]
    return "\n".join(lines) + "\n"


def layer_figures(layer: LayerChange) -> dict[str, str]:
    times = {"old ms": number(layer.old_ms), "new ms": number(layer.new_ms)}
    return {"layers": layer.name, "kernel": layer.kernel, **times}


def _table(title: str, caption: str, rows: list[dict[str, str]], numeric: Sequence[int]) -> Table:
    body = [list(map(Field, row.values())) for row in rows]
    return Table(title, title, caption, list(map(Field, rows[0] if rows else ())), body, numeric)


def _cell(finding: Finding) -> dict[str, Any]:
    change = finding.change
    low, high = change.interval or (None, None)
    entry: dict[str, Any] = {
        "host": change.either.session.host,
        "name": finding.name,
        "metric": change.metric.name,
        "unit": change.metric.unit,
        "ratio": change.ratio,
        "low": low,
        "high": high,
        "limit": finding.limit,
        "verdict": change.verdict,
        "outcome": finding.outcome,
        "doubts": change.doubts,
        **{
            name: _side(side, value)
            for (name, side), value in zip(finding.sides.items(), finding.values, strict=True)
        },
    }
    if finding.layers is not None:
        entry["layers"] = [
            {"name": each.name, "kernel": each.kernel, "old_ms": each.old_ms, "new_ms": each.new_ms}
            for each in finding.layers
        ]
    return entry


def _side(result: Result | None, value: float | None) -> dict[str, Any] | None:
    if result is None:
        return None
    return {
        **asdict(result.cell),
        "status": result.status,
        "message": result.deciding.message,
        "check": result.deciding.check.verdict,
        "rounds": len(result.timed),
        "value": value,
    }
