"""The logs of other engines' benchmarks, with whatever else was pasted around them."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path, PureWindowsPath

from netlap.results import records
from netlap.results.importing.logs import LONGEST_LINE
from netlap.results.importing.runs import Run
from netlap.results.importing.shell import Headings, Shell
from netlap.results.importing.tools import TOOLS, Tool
from netlap.results.records import Advice, Cell, Effective, ModelFacts, Round, Totals
from netlap_engine import NetlapWarning, UsageError

_IN_MS = {"s": 1e3, "ms": 1.0, "us": 1e-3}
_SHARES = {"partially": "only part of the model ran on the {}", "not": "none of the model ran on the {}"}


@dataclass
class _Section:
    """What the log says of one run."""

    start: int
    heading: str | None
    host: str | None
    settings: dict[str, str] = field(default_factory=dict)
    figures: list[dict[str, str]] = field(default_factory=list)  # of each model


def read_other_logs(path: Path, lines: Sequence[str]) -> tuple[list[Run], set[int]]:
    """With the numbers of the lines that are theirs."""
    found, taken, unfinished = [], set[int](), []
    for tool in TOOLS:
        for section in _sections(tool, path, lines, taken):
            if section.figures:
                found.append((section.start, _run(tool, section, path)))
            elif section.settings.keys() & {"loops", "model"}:
                unfinished.append(
                    f"{path}:{section.start}: this run of {tool.name} has no result; is it cut short?"
                )
    if unfinished and not found:
        raise UsageError(unfinished[0])
    for message in unfinished:
        warnings.warn(message, NetlapWarning, stacklevel=1)
    return [run for _, run in sorted(found, key=lambda each: each[0])], taken


def _sections(tool: Tool, path: Path, lines: Sequence[str], taken: set[int]) -> Iterator[_Section]:
    before, figures = ([re.compile(each) for each in patterns] for patterns in (tool.before, tool.figures))
    text = "\n".join(line[:LONGEST_LINE] for line in lines)
    if not any(re.search(each, text, re.MULTILINE) for each in (*tool.before, *tool.figures)):
        return
    headings, shell, current = Headings(path), Shell(), None
    for number, line in enumerate(text.split("\n"), 1):
        if headings.read(line):
            shell = Shell()
        shell.read(line)
        setting, figure = _facts(before, line), _facts(figures, line)
        if setting is None and figure is None:
            continue
        taken.add(number)
        if current is None or _begins_another(tool, current, line, before, figure):
            yield from filter(None, [current])
            current = _Section(number, headings.current, shell.host)
        if figure is None:
            if "loops" in (setting or ()) and not tool.lists_models:  # it replaces the warm-up's line
                current.settings = {k: v for k, v in current.settings.items() if not k.endswith("_us")}
            current.settings.update(setting or {})
        elif tool.lists_models or not current.figures:
            current.figures.append(figure)
        else:
            current.figures[0] = figure | current.figures[0]
    yield from filter(None, [current])


def _facts(patterns: Sequence[re.Pattern[str]], line: str) -> dict[str, str] | None:
    match = next(filter(None, (pattern.search(line) for pattern in patterns)), None)
    return None if match is None else {name: text for name, text in match.groupdict().items() if text}


def _begins_another(
    tool: Tool, current: _Section, line: str, before: Sequence[re.Pattern[str]], figure: dict[str, str] | None
) -> bool:
    if figure is None:
        return bool(current.figures or before[0].search(line))
    if tool.lists_models:
        return any(each["model"] == figure["model"] for each in current.figures)
    return any(name.startswith("avg") and name in each for each in current.figures for name in figure)


def _run(tool: Tool, section: _Section, path: Path) -> Run:
    settings = section.settings
    device = "dla" if "dla" in settings else settings.get("device", "").lower() or tool.device
    run = Run(
        section.heading or section.host or path.stem, f"{path.name}:{section.start}", device, section.heading
    )
    run.rounds = [_round(tool, settings | each, device, path, section.start) for each in section.figures]
    return run


def _round(tool: Tool, facts: dict[str, str], device: str | None, path: Path, line: int) -> Round:
    times = {
        f"{name}_ms": float(f"{float(text) * _IN_MS[unit]:.12g}")
        for key, text in facts.items()
        for name, _, unit in [key.rpartition("_")]
        if name and unit in _IN_MS
    }
    known = {each.name: times[each.name] for each in fields(Totals) if each.name in times}
    totals = Totals(int(facts["loops"][:9]) if "loops" in facts else None, **known)
    mean = totals.avg_ms or totals.median_ms
    if not mean or not 0.99 * (totals.min_ms or 0) <= mean <= 1.01 * (totals.max_ms or 1e12):
        raise UsageError(
            f"{path}:{line}: this run of {tool.name} has no mean between its least and greatest times"
        )
    model = (
        PureWindowsPath(facts["model"].strip("\"'")).stem
        if "model" in facts
        else facts.get("network", path.stem)
    )
    precision = "int8" if "precision" in facts else facts.get("floats")
    threads = int(facts["threads"][:9]) or None if "threads" in facts and device in ("cpu", None) else None
    notes = (
        [Advice("fallback", _SHARES[facts["share"]].format(device))] if facts.get("share") in _SHARES else []
    )
    if int(facts.get("requests", "1")[:9]) > 1:
        notes.append(Advice("load", f"{facts['requests']} requests ran at once, which lengthens each"))
    return Round(
        session="",
        cell=Cell(model, None, tool.name, device, precision, threads),
        round=0,
        status=records.OK,
        model=ModelFacts(in_zoo=False),
        effective=Effective(
            description=facts.get("description"),
            details={k: facts[k] for k in facts.keys() & {"precision_mode"}},
        ),
        load_ms=times.get("load_ms"),
        first_ms=times.get("first_ms"),
        totals=totals,
        warnings=tuple(notes),
    )
