"""The tables that set int8 and bf16 against fp32 and the peers."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import geometric_mean

from netlap.report.markdown import escaped
from netlap.results.records import UNSUPPORTED
from netlap.results.summary import Result, fastest
from netlap.text import error_figure
from peer_tables.contests import OURS, PEERS, Contest, is_right
from peer_tables.fields import table, time_or_failure

# Each is netlap in a precision, against the fastest of these engines in that precision.
_RATIOS = {
    "int8 against netlap's fp32": ("int8", (OURS,), "fp32"),
    "int8 against ncnn's": ("int8", ("ncnn",), "int8"),
    "int8 against ONNX Runtime's or OpenVINO's": ("int8", ("onnxruntime", "openvino"), "int8"),
    "bf16 against the fastest peer's": ("bf16", PEERS, "bf16"),
}

Precisions = dict[tuple[str, str | None], Result]  # one network's, by engine and precision


def precision_tables(by_setting: dict[str, list[Contest]]) -> Iterator[str]:
    """For each place where a precision below fp32 ran: times with their errors, and the ratios."""
    places: defaultdict[str, defaultdict[str, Precisions]] = defaultdict(lambda: defaultdict(dict))
    for setting, rows in by_setting.items():
        for row in rows:
            cell = row.first.cell
            place = places[setting.replace(f", {cell.precision}", "", 1)]
            by_engine = {(name, cell.precision): each for name, each in row.results.items()}
            place[f"{cell.model} {cell.input_shape}"].update(by_engine)
    for title, networks in places.items():
        keys = (key for row in networks.values() for key in row if row[key].status != UNSUPPORTED)
        ran = [*dict.fromkeys(keys)]
        if all(precision == "fp32" for _, precision in ran):
            continue
        yield from (f"### Precisions: {escaped(title)}", "")
        yield from ("Median milliseconds, and the error against fp32.", "")
        times = ([name, *(time_and_error(row.get(key)) for key in ran)] for name, row in networks.items())
        yield from table(["network", *(f"{name} {precision}" for name, precision in ran)], times, 1)
        yield from ratio_table(networks)
        yield from (*arithmetic_notes([*networks.values()], ran), "")


def arithmetic_notes(rows: Sequence[Precisions], ran: Sequence[tuple[str, str | None]]) -> Iterator[str]:
    for engine, precision in ran:
        results = (row[engine, precision] for row in rows if (engine, precision) in row)
        told = Counter(each.arithmetic for each in results if is_right(each))
        if precision != "fp32" and told:
            kinds = "; ".join(f"{kind} on {count}" for kind, count in told.most_common())
            yield escaped(f"- {engine}'s {precision} ran as: {kinds}")
    if any("timing only" in each.warning_kinds for row in rows for each in row.values()):
        yield "- int8 was calibrated on synthetic input, so it is good for timing only"


def ratio_table(networks: dict[str, Precisions]) -> Iterator[str]:
    columns = {title: [speed(row, *sides) for row in networks.values()] for title, sides in _RATIOS.items()}
    if columns := {title: ratios for title, ratios in columns.items() if any(ratios)}:
        rows = [
            [name, *(f"{ratio:.2f}" if ratio else "-" for ratio in ratios)]
            for name, *ratios in zip(networks, *columns.values(), strict=True)
        ]
        known = ([ratio for ratio in ratios if ratio] for ratios in columns.values())
        means = (f"{geometric_mean(ratios):.2f} ({len(ratios)} of {len(networks)})" for ratios in known)
        yield from table(["netlap's speed", *columns], [*rows, ["geometric mean", *means]], 1)


def speed(row: Precisions, precision: str, rivals: Sequence[str], theirs: str) -> float | None:
    right = {key: each for key, each in row.items() if is_right(each)}
    ours, rival = (
        right.get((OURS, precision)),
        fastest(right[name, theirs] for name in rivals if (name, theirs) in right),
    )
    return rival.median_ms / ours.median_ms if ours and ours.median_ms and rival and rival.median_ms else None


def time_and_error(result: Result | None) -> str:
    error = error_figure(result.error) if result else ""
    return time_or_failure(result) + f" ({error})" * bool(error)
