"""The Markdown tables of compare_peers.py."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

from netlap import zoo
from netlap.cli.console import plain
from netlap.cli.tables import milliseconds
from netlap.results.records import OK, UNSUPPORTED, Cell
from netlap.results.summary import Result, fastest
from netlap.text import counted, error_figure

OURS = "netlap"
PEERS = ("ncnn", "onnxruntime", "openvino", "mnn")
_CAVEATS = {
    "load": "other processes took CPU time",
    "throttled": "the device was throttled",
    "partial": "timed without the detection layer, which it lacks",
}
# Each is netlap in a precision, against the fastest of these engines in that precision.
_RATIOS = {
    "int8 against netlap's fp32": ("int8", (OURS,), "fp32"),
    "int8 against ncnn's": ("int8", ("ncnn",), "int8"),
    "int8 against ONNX Runtime's or OpenVINO's": ("int8", ("onnxruntime", "openvino"), "int8"),
    "bf16 against the fastest peer's": ("bf16", PEERS, "bf16"),
}

Precisions = dict[tuple[str, str | None], Result]  # one network's, by engine and precision


@dataclass(frozen=True)
class Contest:
    """One network at one setting, by engine."""

    results: dict[str, Result]

    @property
    def first(self) -> Result:
        return next(iter(self.results.values()))

    @property
    def group(self) -> str:
        named = (group for group, names in zoo.groups().items() if self.first.cell.model in names)
        return next(named, "other") if self.first.deciding.model.in_zoo else "other"

    @property
    def ours_ms(self) -> float | None:
        return self.results[OURS].median_ms if OURS in self.results and is_right(self.results[OURS]) else None

    @property
    def rival(self) -> Result | None:
        return fastest(each for name, each in self.results.items() if name != OURS and is_right(each))

    @property
    def ratio(self) -> float | None:
        """Above 1 where netlap is the faster."""
        theirs = self.rival.median_ms if self.rival else None
        return theirs / self.ours_ms if theirs and self.ours_ms else None


def is_right(result: Result) -> bool:
    return result.status == OK and result.deciding.check.verdict == "right"


def contests(results: Iterable[Result]) -> dict[str, list[Contest]]:
    """By setting. Only results of one sweep on one host meet: times from separate runs give no ratio."""
    found: defaultdict[tuple[str, str, Cell], dict[str, Result]] = defaultdict(dict)
    for each in results:
        key = each.session.host, each.session.sweep, replace(each.cell, engine=None)
        found[key][each.cell.engine or "unknown"] = each
    several = len({(host, sweep) for host, sweep, _ in found}) > 1
    by_setting = defaultdict(list)
    for (host, sweep, cell), by_engine in found.items():
        threads = cell.threads and counted(cell.threads, "thread")
        cpus, pace = cell.cpus and f"CPUs {cell.cpus}", cell.pace and f"{cell.pace:g} fps"
        parts = (several and f"{host}, sweep {sweep}", cell.device, cell.precision, threads, cpus, pace)
        by_setting[", ".join(str(part) for part in parts if part)].append(Contest(by_engine))
    return by_setting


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


def precision_tables(by_setting: dict[str, list[Contest]]) -> Iterator[str]:
    """For each place where a precision below fp32 ran: times with their errors, and the ratios."""
    places: defaultdict[str, defaultdict[str, Precisions]] = defaultdict(lambda: defaultdict(dict))
    for setting, rows in by_setting.items():
        for row in rows:
            cell = row.first.cell
            network = places[setting.replace(f", {cell.precision}", "", 1)][
                f"{cell.model} {cell.input_shape}"
            ]
            network.update({(name, cell.precision): each for name, each in row.results.items()})
    for place, networks in places.items():
        ran = [
            *dict.fromkeys(key for row in networks.values() for key in row if row[key].status != UNSUPPORTED)
        ]
        if all(precision == "fp32" for _, precision in ran):
            continue
        yield from (
            f"### Precisions: {escaped(place)}",
            "",
            "Median milliseconds, and the error against fp32.",
            "",
        )
        times = ([name, *(time_and_error(row.get(key)) for key in ran)] for name, row in networks.items())
        yield from table(["network", *(f"{name} {precision}" for name, precision in ran)], times, 1)
        yield from ratio_table(networks)
        for key in ran:
            told = Counter(
                row[key].arithmetic for row in networks.values() if key in row and is_right(row[key])
            )
            if key[1] != "fp32" and told:
                kinds = "; ".join(f"{kind} on {count}" for kind, count in told.most_common())
                yield escaped(f"- {key[0]}'s {key[1]} ran as: {kinds}")
        if any(
            advice.kind == "timing only"
            for row in networks.values()
            for each in row.values()
            for advice in each.warnings
        ):
            yield "- int8 was calibrated on synthetic input, so it is good for timing only"
        yield ""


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
    if str(limit := effective.details.get("isa_limit")).startswith("cannot"):
        found.append(str(limit))
    if effective.software:
        found.append("a software GPU")
    return found + [_CAVEATS[each.kind] for each in result.warnings if each.kind in _CAVEATS]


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


def table(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int) -> Iterator[str]:
    rule = ["---"] * text_columns + ["--:"] * (len(header) - text_columns)
    for row in (header, rule, *rows):
        yield f"| {' | '.join(map(escaped, row))} |"
    yield ""


def escaped(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain(text))
