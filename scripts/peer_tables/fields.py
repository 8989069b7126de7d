"""Times and tables as they are written."""

from collections.abc import Iterable, Iterator, Sequence

from netlap.cli.tables import milliseconds
from netlap.report.markdown import escaped
from netlap.results.records import OK
from netlap.results.summary import Result
from peer_tables.contests import is_right

_CAVEATS = {
    "load": "other processes took CPU time",
    "throttled": "the device was throttled",
    "partial": "timed without the detection layer, which it lacks",
}


def time_or_failure(result: Result | None) -> str:
    if result is None:
        return "-"
    if not is_right(result):
        return "unchecked" if result.status == OK else result.status
    return milliseconds(result.median_ms) + "*" * bool(caveats(result))


def caveats(result: Result) -> list[str]:
    """What makes a time other than it seems."""
    effective, found = result.deciding.effective, []
    if effective.fallbacks:
        more = f" (and {len(effective.fallbacks) - 1} more)" * (len(effective.fallbacks) > 1)
        found.append(effective.fallbacks[0] + more)
    if str(limit := effective.details.get("isa_limit")).startswith(("cannot", "its wheel")):
        found.append(str(limit))
    if effective.software:
        found.append("a software GPU")
    return found + [_CAVEATS[kind] for kind in result.warning_kinds if kind in _CAVEATS]


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Iterator[str]:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    for row in (header, rule, *rows):
        yield f"| {' | '.join(map(escaped, row))} |"
    yield ""
