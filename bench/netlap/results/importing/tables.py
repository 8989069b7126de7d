"""Wide tables: a row for each network and a column for each device, or the other way round."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from netlap.results import records
from netlap.results.importing import names, times
from netlap.results.importing.grids import Grid, find_grids
from netlap.results.importing.runs import Run
from netlap.results.records import Cell, ModelFacts, Round, Totals
from netlap_engine import NetlapWarning, UsageError

_NETWORKS = re.compile(r"(model|network|net)s?( name)?\b", re.IGNORECASE)
_DEVICES = re.compile(r"(device|board|host|machine|platform|hardware)s?( name)?$", re.IGNORECASE)
_SIZE = re.compile(r"(input|input[ _](size|shape)|size|shape|resolution)$", re.IGNORECASE)
_NOT_TIMES = re.compile(
    r"#$|no\.?$|(param(eter)?s|[bgm]?flops|[gm]?macs|top-?[15]|accuracy|map|notes?|comments?|remarks?|layers"
    r"|threads|loops|date|weights|price|speed-?up|ratio)\b|.*[(\[](%|[kmg]i?b)[)\]]$",
    re.IGNORECASE,
)
_SUMMARIES = re.compile(r"(total|sum|average|mean|geomean|geometric mean)$", re.IGNORECASE)
_STATISTICS = {"min": "min_ms", "max": "max_ms", "avg": "avg_ms", "mean": "avg_ms", "average": "avg_ms"}
_OTHER_STATISTICS = re.compile(r"median|std\.? ?(dev)?|stdev|sd|var(iance)?|iqr|p(50|75|9\d)", re.IGNORECASE)


@dataclass(frozen=True)
class _Text:
    """A cell, with the headings of its row and column."""

    line: int
    network: str
    column: str
    unit: str | None
    text: str
    size: str = ""
    precision: str = ""


def read_tables(path: Path, lines: Sequence[str], group: str | None) -> list[Run]:
    tables = [(grid[0][0], _texts(path, grid)) for grid in find_grids(path, lines)]
    timed = [(line, texts) for line, texts in tables if any(times.is_time(each.text) for each in texts)]
    return [run for line, texts in timed for run in _runs(path, line, texts, group)]


def _texts(path: Path, grid: Grid) -> list[_Text]:
    (start, header), *rows = grid
    if rows and _is_second_header(header, rows[0][1]):
        raise UsageError(
            f"{path}:{rows[0][0]}: this is a second header row; join the two into one, such as 'Pi 4 avg'"
        )
    lowered = [heading.lower() for heading in header]
    if {"host", "model", "status"} <= set(lowered):
        raise UsageError(f"{path}:{start}: this has a row for each cell, not a column for each device")
    first = next((i for i, heading in enumerate(header) if _NETWORKS.match(heading)), 0)
    corner, usual_unit = times.split_unit(header[first])
    across = _networks_run_across(corner, header, [cells[0] for _, cells in rows])
    size = next((i for i, heading in enumerate(header) if _SIZE.match(heading)), None)
    precision = lowered.index("precision") if "precision" in lowered else None
    columns = [i for i in range(len(header)) if i not in (first, size, precision)]
    if skipped := [i for i in columns if _NOT_TIMES.match(header[i])]:
        listed = ", ".join(repr(header[i]) for i in skipped)
        warnings.warn(f"{path}:{start}: left out what is not a time: {listed}", NetlapWarning, stacklevel=1)
    found = []
    for number, cells in rows:
        cell_at = dict(enumerate(cells))
        title, row_unit = times.split_unit(cell_at.get(first, ""))
        if cells == header or _SUMMARIES.match(title):
            continue
        for index, text in enumerate(cells):
            if index in (first, size, precision, *skipped) or times.is_nothing(text):
                continue
            heading, unit = times.split_unit(header[index] if index < len(header) else "")
            if not (title and (heading or unit)):
                if any(times.is_time(cell) for cell in cells):
                    raise UsageError(
                        f"{path}:{number}: {text[:40]!r} has no {'column' if title else 'row'} name"
                    )
                continue
            network, column = (heading, title) if across else (title, heading)
            facts = ("" if i is None else cell_at.get(i, "") for i in (size, precision))
            found.append(_Text(number, network, column, unit or row_unit or usual_unit, text, *facts))
    return found


def _is_second_header(header: Sequence[str], cells: Sequence[str]) -> bool:
    """As under a spreadsheet's merged cells, which leave gaps in the first."""
    below_gaps = [cell for heading, cell in zip(header[1:], cells[1:], strict=False) if not heading]
    return any(below_gaps) and not any(map(times.is_time, cells)) and not names.groups_with(cells[0])


def _networks_run_across(corner: str, header: Sequence[str], titles: Sequence[str]) -> bool:
    known_across, known_down = (sum(bool(names.groups_with(n)) for n in side) for side in (header, titles))
    return known_across > known_down or (not known_down and bool(_DEVICES.match(corner)))


def _runs(path: Path, start: int, texts: Sequence[_Text], asked: str | None) -> list[Run]:
    group = asked or names.telling_group({each.network for each in texts})
    mark = times.decimal_mark(each.text for each in texts)
    texts = _without_other_statistics(f"{path}:{start}", texts)
    one_device = all(not each.column or each.column.lower() in _STATISTICS for each in texts)
    runs: dict[str, dict[Cell, Round]] = {}
    seen: dict[tuple[str, Cell], int] = {}
    for each in texts:
        where = f"{path}:{each.line}"
        cell, in_zoo = _cell(each, group, where)
        if (each.column, cell) in seen:
            problem = f"{each.network} on {each.column!r} is also in line {seen[each.column, cell]}"
            raise UsageError(f"{where}: {problem}; give each row and each column a name of its own")
        seen[each.column, cell] = each.line
        rounds = runs.setdefault(path.stem if one_device else each.column, {})
        record = rounds.get(cell) or Round("", cell, 0, records.OK, model=ModelFacts(in_zoo=in_zoo))
        value = times.read_cell(each.text, each.unit, mark, where)
        if isinstance(value, str):
            rounds[cell] = replace(record, status=value, message=each.text)
        else:
            statistic = _STATISTICS.get(each.column.lower(), "avg_ms") if one_device else "avg_ms"
            rounds[cell] = replace(
                record, totals=Totals(**{**vars(record.totals or Totals()), statistic: value})
            )
    source = f"{path.name}:{start}"
    return [Run(host, source, is_column=not one_device, rounds=[*r.values()]) for host, r in runs.items()]


def _without_other_statistics(where: str, texts: Sequence[_Text]) -> Sequence[_Text]:
    """A row holds a min, a max and an average. A median takes the average's place if that is free."""
    columns = dict.fromkeys(each.column for each in texts if each.column)
    others = [column for column in columns if column.lower() not in _STATISTICS]
    if not all(map(_OTHER_STATISTICS.fullmatch, others)):
        return texts
    median = next((column for column in others if column.lower() == "median"), None)
    if median and not any(_STATISTICS.get(column.lower()) == "avg_ms" for column in columns):
        warnings.warn(f"{where}: there is no average, so {median!r} is avg_ms", NetlapWarning, stacklevel=1)
        texts = [replace(each, column="avg") if each.column == median else each for each in texts]
        others.remove(median)
    elif len(others) == len(columns):  # a board may be called P40
        return texts
    if others:
        listed = ", ".join(map(repr, others))
        warnings.warn(f"{where}: left out all but min, max and avg: {listed}", NetlapWarning, stacklevel=1)
    return [each for each in texts if each.column not in others]


def _cell(each: _Text, group: str | None, where: str) -> tuple[Cell, bool]:
    own_group = names.group_of(each.network, group)
    if own_group is None and names.groups_with(each.network):
        raise UsageError(
            f"{where}: benchdarknet's {each.network} is not benchncnn's, and the table does not say which it "
            "has; add --zoo darknet or --zoo ncnn"
        )
    model, precision, in_zoo = names.look_up(each.network, own_group)
    shape = None if times.is_nothing(each.size) else re.sub(r" ?[x\u00d7*] ?", "x", each.size.lower())
    if in_zoo and (picture := re.fullmatch(r"(\d+)(?:x(\d+))?(?:x3)?", shape or "")):
        shape = f"3x{picture[2] or picture[1]}x{picture[1]}"  # width by height, as for --size
    stated = None if times.is_nothing(each.precision) else each.precision.lower()
    return Cell(model, shape, precision=stated or precision), in_zoo
