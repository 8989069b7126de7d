"""A table for each setting, and the geometric means."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from netlap.report.markdown import escaped
from netlap.results.summary import Result
from peer_tables.contests import Contest, contests, is_right
from peer_tables.fields import caveats, table, time_or_failure
from peer_tables.precisions import precision_tables


def markdown(results: Sequence[Result]) -> Iterator[str]:
    by_setting = contests(results)
    for setting, rows in by_setting.items():
        names = [*dict.fromkeys(name for row in rows for name in row.results)]
        header = ["network", "input", *(f"{name} ms" for name in names), "fastest peer", "ratio", "GFLOP/s"]
        yield from (f"### {escaped(setting)}", "")
        yield from table(header, (network_row(row, names) for row in rows), 2)
        if notes := remarks(rows):
            yield from (*(f"- {escaped(note)}" for note in notes), "")
    yield from precision_tables(by_setting)
    yield from ("### Geometric means", "")
    yield from table(["setting", "group", "networks", "ratio", "lowest"], group_rows(by_setting), 2)
    yield "Times are medians. A ratio is the fastest correct peer's time over netlap's. GFLOP/s is netlap's,"
    yield "counting the textbook algorithm's arithmetic. \\* marks a time with a remark under its table."


def network_row(contest: Contest, names: Sequence[str]) -> list[str]:
    cell, flops, ours_ms = contest.first.cell, contest.first.deciding.model.flops, contest.ours_ms
    return [
        cell.model,
        cell.input_shape or "-",
        *(time_or_failure(contest.results.get(name)) for name in names),
        str(contest.rival.cell.engine) if contest.rival else "-",
        f"{contest.ratio:.2f}" if contest.ratio else "-",
        f"{flops / ours_ms / 1e6:.0f}" if flops and ours_ms else "-",
    ]


def remarks(rows: Sequence[Contest]) -> list[str]:
    """Each once, with the engines and networks that it concerns."""
    concerned: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        for name, result in row.results.items():
            failure = result.deciding.message or result.deciding.check.message or result.status
            for text in caveats(result) if is_right(result) else [failure]:
                concerned[text][name].append(result.cell.model)
    return [
        f"{text}: " + "; ".join(f"{name} on {', '.join(networks)}" for name, networks in by_engine.items())
        for text, by_engine in concerned.items()
    ]


def group_rows(by_setting: dict[str, list[Contest]]) -> Iterator[list[str]]:
    for setting, rows in by_setting.items():
        for group in dict.fromkeys(row.group for row in rows):
            members = [row for row in rows if row.group == group]
            ratios = [(row.ratio, row.first.cell.model) for row in members if row.ratio]
            mean = f"{geometric_mean(ratio for ratio, _ in ratios):.2f}" if ratios else "-"
            lowest = "{:.2f} ({})".format(*min(ratios)) if ratios else "-"
            yield [setting, group, f"{len(ratios)} of {len(members)}", mean, lowest]
