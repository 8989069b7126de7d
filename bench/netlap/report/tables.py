"""The report's tables, in a form that the terminal, Markdown and the page all show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from netlap.report import scaling
from netlap.report.comparison import Comparison, Entry, Ranking, Slot, doubt
from netlap.report.devices import Device
from netlap.report.words import factor, listed, number, printable
from netlap.results.summary import NEGATIVE_SCALING
from netlap.text import counted, error_figure

_FEW_DEVICES = 8  # so many columns fit a screen


@dataclass(frozen=True, slots=True)
class Field:
    """A cell of a table. What follows `remark` is for the page alone."""

    text: str
    remark: str = ""
    value: float | None = None  # to sort by
    style: str = ""  # "best", "failed" or "unranked"
    hint: str = ""
    device: Device | None = None  # whose colour it shows
    bar: float | None = None  # a length from 0 to 1

    def __str__(self) -> str:
        return f"{self.text} ({self.remark})" if self.remark else self.text


@dataclass(frozen=True)
class Table:
    key: str
    title: str
    caption: str
    header: list[Field]
    rows: list[list[Field]]
    numeric: Sequence[int] = ()  # the columns to align right


def answers(comparison: Comparison) -> list[Table]:
    """What every form of the report opens with."""
    rankings = [_ranking(comparison, index, each) for index, each in enumerate(comparison.rankings)]
    return [table for table in (*rankings, _fastest(comparison)) if table.rows]


def matrix(comparison: Comparison) -> Table:
    """Networks against devices; with many devices they become the rows, which are easier to read."""
    networks = [Field(network.label) for network in comparison.networks]
    devices = [_device(device) for device in comparison.devices]
    body = []
    for network, slots in comparison.slots.items():
        ranked = comparison.ranked(network)
        winner = ranked[0] if len(ranked) > 1 else None
        body.append([_slot(comparison, slots.get(device), winner) for device in comparison.devices])
    corner, across, down = "network", devices, networks
    if len(devices) > max(_FEW_DEVICES, len(networks)):
        corner, across, down, body = (
            comparison.noun,
            networks,
            devices,
            [list(r) for r in zip(*body, strict=True)],
        )
    caption = f"Median milliseconds at each {comparison.noun}'s best setting; lower is better."
    caption += " A dash was not measured."
    if any(entry.ms and not entry.result.median_ms for entry in comparison.entries):
        caption += " Imported times are averages, unless their log gives a median."
    if any(slot.best.reduced_error is not None for slot in comparison.all_slots()):
        caption += " An error is the largest difference from fp32, over the largest value."
    if comparison.budgets:
        caption += f" The best is the fastest{comparison.within}."
    if comparison.baseline:
        caption += f" In brackets, the speed against {comparison.baseline.label}."
    rows = [[title, *row] for title, row in zip(down, body, strict=True)]
    header = [Field(corner), *across]
    return Table(
        "matrix", f"Networks against {comparison.noun}s", caption, header, rows, range(1, len(header))
    )


def negative_scaling(comparison: Comparison) -> Table:
    found = [each for slot in comparison.all_slots() for each in scaling.slowdowns(slot)]
    rows = [
        [
            Field(each.more.network.label),
            _device(each.more.device),
            Field(each.more.setting),
            _number(each.more.ms),
            Field(each.fewer.setting),
            _number(each.fewer.ms),
            Field(f"{each.ratio - 1:.0%}", value=each.ratio),
        ]
        for each in sorted(found, key=lambda each: -each.ratio)
    ]
    header = _header("network", comparison.noun, "more threads", "ms", "fewer threads", "ms", "slower by")
    caption = f"Settings that take over {NEGATIVE_SCALING - 1:.0%} longer than one with fewer threads."
    return Table("negative", "Negative scaling", caption, header, rows, (3, 5, 6))


def device_list(comparison: Comparison) -> Table:
    sources: dict[Device, dict[str, None]] = {device: {} for device in comparison.devices}
    for entry in comparison.entries:
        session = entry.result.session
        sources[entry.device][printable(session.source or (session.time or "")[:10])] = None
    rows = [
        [_device(device), Field(device.hardware), Field(device.engine), Field(listed(sources[device], 3))]
        for device in comparison.devices
    ]
    header = _header(
        "name" if comparison.noun == "engine" else comparison.noun, "hardware", "engine", "date or source"
    )
    return Table("devices", f"{comparison.noun.title()}s", "", header, rows)


def every_cell(comparison: Comparison) -> Table:
    rows = [list(_details(entry)) for slot in comparison.all_slots() for entry in slot.entries]
    times = (f"{name} ms" for name in ("median", "min", "max", "avg", "p90", "p95", "p99"))
    names = (*times, "error", "loops", "ready ms", "cold ms", "memory MB", "mJ a run")
    header = _header("network", comparison.noun, "setting", "status", *names, "arithmetic", "notes")
    return Table("cells", "Every cell", "", header, rows, range(4, 4 + len(names)))


def _details(entry: Entry) -> Iterator[Field]:
    result, totals = entry.result, entry.result.totals
    yield from (Field(entry.network.label), _device(entry.device), Field(entry.setting))
    yield Field(entry.status, style="" if entry.ms else "failed")
    yield from map(_number, (result.median_ms, totals.min_ms, totals.max_ms, totals.avg_ms))
    yield from map(_number, (totals.p90_ms, totals.p95_ms, totals.p99_ms))
    yield Field(error_figure(result.error), value=result.error)
    yield Field(str(totals.loops or ""), value=totals.loops)
    yield from map(_number, (result.ready_ms(cold=False), result.ready_ms(cold=True)))
    yield from map(_number, (result.peak_memory_mb, entry.millijoules))
    yield Field(printable(result.arithmetic or ""))
    notes = ", ".join(result.warning_kinds) if entry.ms else result.deciding.message or ""
    yield Field(printable(notes), hint=printable("; ".join(advice.message for advice in result.warnings)))


def _ranking(comparison: Comparison, index: int, ranking: Ranking) -> Table:
    least = min(ranking.mean_ms.values())
    rows = [
        [
            _device(device),
            Field(factor(ranking.speed(device)), value=ranking.speed(device), bar=least / ms, device=device),
            _number(ms),
        ]
        for device, ms in ranking.mean_ms.items()
    ]
    caption = (
        f"Geometric mean over the {counted(len(ranking.networks), 'network')} that these "
        f"{len(rows)} {comparison.noun}s have in common: {listed(each.label for each in ranking.networks)}. "
        f"Speed is against {ranking.reference.label}; higher is better."
    )
    title = "Overall speed"
    if len(comparison.rankings) > 1:
        title += f", group {index + 1}"
        caption += " Groups cannot be compared, since no network is common to all." * (index == 0)
    ranked = {device for each in comparison.rankings for device in each.mean_ms}
    if index == 0 and (others := [device.label for device in comparison.devices if device not in ranked]):
        caption += (
            f" {comparison.noun.title()}s without a comparable time on them are not ranked: {listed(others)}."
        )
    return Table(
        f"speed-{index + 1}", title, caption, _header(comparison.noun, "speed", "mean ms"), rows, (1, 2)
    )


def _fastest(comparison: Comparison) -> Table:
    rows = []
    for network in comparison.networks:
        if not (ranked := comparison.ranked(network)):
            continue
        best = ranked[0]
        remarks = ", ".join(comparison.slots[network][best.device].remarks)
        row = [Field(network.label), _device(best.device), Field(best.setting)]
        row.append(Field(number(best.ms), remarks, best.ms))
        if len(ranked) > 1:
            lead = (ranked[1].ms or 0.0) / (best.ms or 1.0)
            row += [_device(ranked[1].device), Field(factor(lead), doubt(best, ranked[1]), lead)]
        rows.append(row)
    names = ("network", f"fastest {comparison.noun}", "best setting", "ms", "runner-up", "lead")
    header = _header(*names[: max(map(len, rows), default=0)])
    rows = [row + [Field("-")] * (len(header) - len(row)) for row in rows]
    return Table("fastest", f"Fastest {comparison.noun} and best setting", "", header, rows, (3, 5))


def _slot(comparison: Comparison, slot: Slot | None, winner: Entry | None) -> Field:
    if slot is None:
        return Field("-")
    best = slot.best
    if best.ms is None:
        hint = printable(best.result.deciding.message or "")
        return Field(best.status, ", ".join(slot.remarks), style="failed", hint=hint)
    speed = None if best.device is comparison.baseline else comparison.speed(best)
    remarks = [factor(speed), *slot.remarks] if speed else slot.remarks
    style = "best" if best is winner else "" if best.is_ranked else "unranked"
    return Field(number(best.ms), ", ".join(remarks), best.ms, style, best.setting)


def _header(*names: str) -> list[Field]:
    return [Field(name) for name in names]


def _device(device: Device) -> Field:
    return Field(device.label, device=device)


def _number(value: float | None) -> Field:
    return Field(number(value), value=value)
