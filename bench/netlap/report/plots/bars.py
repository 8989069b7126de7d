"""Plots with a line for each network and device: latency, and the costs beside it."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netlap.report.comparison import Comparison, Entry, Slot
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import factor, listed, number, shortened

LATENCY_CAPTION = (
    "Each at its best setting. The mark is the median (the average where a log gives none), the thin "
    "line runs from the fastest run to the slowest, and the band is a typical round's 95% interval, which "
    "needs two rounds. A hollow mark is not ranked."
)
COSTS_CAPTION = (
    "Each at its best setting, where recorded. Ready is loading, compiling and the first run: cold "
    "with an empty code cache. Memory is the process's peak, without a GPU's own. Energy "
    "includes idle power, and meters differ in what they cover."
)
Block = Sequence[Slot]  # of one network

_LINES_A_PLOT = 48
_MOST_LINES = 120  # of one network
_LINE_HEIGHT = 0.2
_GAP = 0.5  # between networks, in lines
_TOP, _BOTTOM = 0.75, 0.55
_COSTS: dict[str, Callable[[Entry], float | None]] = {
    "ready, ms": lambda entry: entry.result.ready_ms(cold=False),
    "ready if cold, ms": lambda entry: entry.result.ready_ms(cold=True),
    "peak memory, MB": lambda entry: entry.result.peak_memory_mb,
    "energy, mJ a run": lambda entry: entry.millijoules,
}


def latency(comparison: Comparison) -> list[Drawing]:
    pages = _pages(latency_blocks(comparison))
    return [Drawing(_name(page), partial(draw_latency, comparison, page), _room(page)) for page in pages]


def costs(comparison: Comparison) -> list[Drawing]:
    blocks = [
        [slot for slot in block if any(get(slot.best) for get in _COSTS.values())]
        for block in latency_blocks(comparison)
    ]
    return [Drawing(_name(page), partial(_draw_costs, page), 2.5 * _room(page)) for page in _pages(blocks)]


def latency_blocks(comparison: Comparison) -> list[Block]:
    """Fastest first, and failures last."""
    return [sorted(s.values(), key=lambda slot: slot.best.ms or math.inf) for s in comparison.slots.values()]


def draw_latency(comparison: Comparison, blocks: Sequence[Block]) -> Figure:
    slots = [slot for block in blocks for slot in block]
    notes = [shortened(_note(comparison, slot), style.LONGEST_LABEL) for slot in slots]
    right = 0.6 + 0.9 * style.label_width(notes)
    figure, (axes,), places = _frame(blocks, 1, right)
    _draw_times(axes, [(place, slot.best) for place, slot in zip(places, slots, strict=True) if slot.best.ms])
    column = figure.get_figwidth() - right + 0.55
    style.write(figure, column, _TOP - 0.1, "ms", ha="right", color=style.QUIET)
    for place, slot, note in zip(places, slots, notes, strict=True):
        top = _TOP + place * _LINE_HEIGHT
        if slot.best.ms is None:
            status = shortened(slot.best.status, style.LONGEST_LABEL)
            axes.text(0.01, place, status, transform=axes.get_yaxis_transform(), va="center", c=style.ALARM)
        else:
            style.write(figure, column, top, number(slot.best.ms), ha="right", size=8.5)
            style.write(figure, column + 0.12, top, note, size=8, color=style.QUIET)
    against = f", and speed against {comparison.baseline.label}" if comparison.baseline else ""
    style.write_title(figure, shortened(f"Latency at the best setting of each{against}", 110))
    style.write(figure, 0.1, 0.4, "mark: median; line: min to max; band: 95% interval", size=8, c=style.QUIET)
    return figure


def _note(comparison: Comparison, slot: Slot) -> str:
    if slot.best.ms is None:
        return ""
    speed = comparison.speed(slot.best)
    return "; ".join(filter(None, [factor(speed) if speed else "", *slot.remarks, slot.best.setting]))


def _draw_times(axes: Axes, marks: Sequence[tuple[float, Entry]]) -> None:
    low, high = 1.0, 10.0
    if marks:
        places, entries = zip(*marks, strict=True)
        colours = [style.colour_of(entry.device) for entry in entries]
        fastest, slowest = zip(*map(_range, entries), strict=True)
        axes.hlines(places, fastest, slowest, colors=colours, linewidth=1)
        starts, ends = zip(
            *(entry.result.interval_ms or (entry.ms, entry.ms) for entry in entries), strict=True
        )
        axes.hlines(places, starts, ends, colors=colours, linewidth=7, alpha=0.3)
        _draw_marks(axes, marks)
        margin = max(max(slowest) / min(fastest), 10.0) ** 0.06
        low, high = min(fastest) / margin, max(slowest) * margin
    axes.set(xscale="log", xlim=(low, high), xlabel="milliseconds, on a logarithmic scale; left is faster")
    style.logarithmic_ticks(axes.xaxis, low, high)


def _range(entry: Entry) -> tuple[float, float]:
    totals = entry.result.totals
    ends = [end for end in (totals.min_ms, entry.ms, totals.max_ms) if end and 0 < end < math.inf]
    return min(ends), max(ends)


def _draw_marks(axes: Axes, marks: Sequence[tuple[float, Entry]]) -> None:
    for marker in sorted({style.marker_of(entry.device) for _, entry in marks}):
        places, entries = zip(*(m for m in marks if style.marker_of(m[1].device) == marker), strict=True)
        edges = [style.colour_of(entry.device) for entry in entries]
        faces = [edge if entry.is_ranked else "white" for edge, entry in zip(edges, entries, strict=True)]
        times = [entry.ms for entry in entries]
        axes.scatter(times, places, s=28, marker=marker, facecolors=faces, edgecolors=edges, zorder=3)


def _draw_costs(blocks: Sequence[Block]) -> Figure:
    entries = [slot.best for block in blocks for slot in block]
    columns = {name: values for name, get in _COSTS.items() if any(values := list(map(get, entries)))}
    figure, panels, places = _frame(blocks, len(columns), right=0.2)
    colours = [style.colour_of(entry.device) for entry in entries]
    for axes, (name, values) in zip(panels, columns.items(), strict=True):
        lengths = [value or 0.0 for value in values]
        axes.hlines(places, 0, lengths, colors=colours, linewidth=9)
        axes.set(xlim=(0, 1.25 * max(lengths)), xlabel=name)
        axes.set_title(name, size=9)
        axes.locator_params("x", nbins=4)
        for place, value in zip(places, values, strict=True):
            if value:
                axes.text(value + 0.02 * max(lengths), place, number(value), va="center", size=8)
    return figure


def _frame(blocks: Sequence[Block], panels: int, right: float) -> tuple[Figure, list[Axes], list[float]]:
    """The figure with its labels, its panels, and the height at which each slot's line lies."""
    networks = [shortened(block[0].best.network.label, style.LONGEST_LABEL) for block in blocks]
    devices = [[shortened(slot.best.device.label, style.LONGEST_LABEL) for slot in block] for block in blocks]
    left = 1.1 * style.label_width(networks) + style.label_width(name for names in devices for name in names)
    extent = sum(len(block) + _GAP for block in blocks)
    width = max(style.WIDTH, left + right + 5.0)
    figure = Figure((width, _TOP + extent * _LINE_HEIGHT + _BOTTOM))
    each = (width - left - right + 0.25) / panels
    found = [
        style.add_axes(figure, left + i * each, _TOP, each - 0.25, extent * _LINE_HEIGHT)
        for i in range(panels)
    ]
    places: list[float] = []
    start = 0.0
    for index, (network, names) in enumerate(zip(networks, devices, strict=True)):
        own = [start + _GAP / 2 + 0.5 + line for line in range(len(names))]
        style.write(figure, 0.1, _TOP + own[0] * _LINE_HEIGHT, network, weight="bold")
        for place, name in zip(own, names, strict=True):
            style.write(figure, left - 0.08, _TOP + place * _LINE_HEIGHT, name, ha="right", size=8.5)
        end = start + len(names) + _GAP
        for axes in found if index % 2 == 0 and len(blocks) > 1 else ():
            axes.axhspan(start, end, color=style.BAND, linewidth=0, zorder=0)
        places, start = places + own, end
    for axes in found:
        axes.set(ylim=(extent, 0), yticks=[])
        axes.grid(axis="x")
        axes.tick_params(labeltop=extent > 30 and panels == 1)
    return figure, found, places


def _pages(blocks: Sequence[Block]) -> list[list[Block]]:
    """Whole networks, as many as suit one plot."""
    pages: list[list[Block]] = []
    room = 0
    for whole in blocks:
        for block in style.pieces(whole, _MOST_LINES):
            if len(block) > room:
                pages.append([])
                room = _LINES_A_PLOT
            pages[-1].append(block)
            room -= len(block)
    return pages


def _room(page: Sequence[Block]) -> float:
    return max(sum(map(len, page)), _LINES_A_PLOT) / 100


def _name(page: Sequence[Block]) -> str:
    return listed((block[0].best.network.label for block in page), most=8)
