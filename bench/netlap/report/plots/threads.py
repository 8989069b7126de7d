"""Thread scaling, and the heat map of threads against masks: a plot for a device, a panel for a network."""

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from netlap.report import scaling
from netlap.report.comparison import Comparison, Entry, Slot
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import listed, number, shortened

SCALING_CAPTION = (
    "Runs a second by thread count, a line for each CPU mask. The grey line is the ideal: the speed at the "
    "mask's fewest threads, growing in step with them. A ring marks negative scaling, where fewer threads "
    "were faster."
)
MAP_CAPTION = "Milliseconds for each thread count and CPU mask. Darker is slower, and the best is in bold."

_PANELS = 3
_MOST_MASKS = 8
_MARKERS = "os^Dv<>p"
_DASHES: tuple[Any, ...] = ("-", "--", "-.", ":")
_SLOWEST_SHADE = 8.0  # times the best


def lines(comparison: Comparison) -> list[Drawing]:
    return _drawings(comparison, _draw_lines, lambda slot: len({e.result.cell.threads for e in slot.entries}))


def maps(comparison: Comparison) -> list[Drawing]:
    return _drawings(comparison, _draw_maps, lambda slot: sum(map(len, scaling.by_mask(slot).values())))


def _drawings(
    comparison: Comparison, draw: Callable[[Sequence[Slot]], Figure], points: Callable[[Slot], int]
) -> list[Drawing]:
    by_device = defaultdict(list)
    slots = [s for s in comparison.all_slots() if s.best.ms and s.best.result.cell.threads and points(s) > 1]
    for slot in sorted(slots, key=_interest):
        by_device[slot.best.device].append(slot)
    pages = [page for own in by_device.values() for page in style.pieces(own, _PANELS)]
    return [
        Drawing(
            f"{page[0].best.device.label}: {listed(s.best.network.label for s in page)}", partial(draw, page)
        )
        for page in style.in_turns(pages, lambda page: page[0].best.device)
    ]


def _interest(slot: Slot) -> tuple[bool, bool, int]:
    """Negative scaling comes first, then what netlap measured, then the longest lines."""
    longest = max(map(len, scaling.by_mask(slot).values()))
    return not scaling.slowdowns(slot), slot.best.device.imported, -longest


def _masks_and_title(slots: Sequence[Slot], most: int) -> tuple[list[str], str]:
    masks = list(dict.fromkeys(mask for slot in slots for mask in scaling.by_mask(slot)))
    cut = f" (the first {most} of {len(masks)} masks)" if len(masks) > most else ""
    return masks[:most], shortened(slots[0].best.device.label, 100 - len(cut)) + cut


def _draw_lines(slots: Sequence[Slot]) -> Figure:
    colour = style.colour_of(slots[0].best.device)
    masks, title = _masks_and_title(slots, _MOST_MASKS)
    looks = dict(zip(masks, zip(_MARKERS, itertools.cycle(_DASHES), strict=False), strict=False))
    figure = Figure((style.WIDTH, 3.9))
    style.write_title(figure, title)
    for index, slot in enumerate(slots):
        axes = style.add_axes(figure, 0.75 + 3.15 * index, 0.65, 2.55, 2.3)
        _draw_scaling(axes, slot, colour, looks)
        axes.set_ylabel("runs a second" * (index == 0))
    handles = [
        Line2D([], [], color=colour, marker=marker, linestyle=dashes, label=f"CPUs: {shortened(mask, 20)}")
        for mask, (marker, dashes) in looks.items()
    ]
    handles.append(Line2D([], [], color=style.GUIDE, linewidth=1, label="ideal"))
    figure.legend(handles=handles, loc="lower left", ncols=5, handlelength=3)
    return figure


def _draw_scaling(axes: Axes, slot: Slot, colour: str, looks: dict[str, tuple[str, str]]) -> None:
    counts = sorted({entry.result.cell.threads or 1 for entry in slot.entries})
    top = 1e3 / min(entry.ms for entry in slot.entries if entry.ms)
    for mask, entries in scaling.by_mask(slot).items():
        timed = {threads: 1e3 / entry.ms for threads, entry in entries.items() if entry.ms}
        if timed and mask in looks:
            threads, rates = list(timed), list(timed.values())
            ideal = [rates[0] * count / threads[0] for count in threads]
            axes.plot(threads, ideal, color=style.GUIDE, linewidth=1)
            axes.plot(threads, rates, color=colour, marker=looks[mask][0], linestyle=looks[mask][1], ms=5)
            top = max(top, min(ideal[-1], 2 * max(rates)))
    slowdowns = scaling.slowdowns(slot)
    for slowdown in slowdowns:
        point = slowdown.more.result.cell.threads or 0, 1e3 / (slowdown.more.ms or 1.0)
        axes.plot(*point, marker="o", ms=13, markerfacecolor="none", markeredgecolor=style.ALARM)
        if slowdown is slowdowns[-1]:  # the slowest; a table below has them all
            _remark(axes, point, f"{slowdown.ratio - 1:.0%} slower", counts)
    for entry in slot.entries:
        if entry.throttled and entry.ms:
            _remark(axes, (entry.result.cell.threads or 0, 1e3 / entry.ms), "throttled", counts)
    axes.set(ylim=(0, 1.1 * top), xlabel="threads", title=shortened(slot.best.network.label, 34))
    axes.set_xticks([n for i, n in enumerate(counts) if i == 0 or n - counts[i - 1] >= counts[-1] / 20])
    axes.margins(x=0.08)
    axes.locator_params("y", nbins=5)
    axes.grid(axis="y")


def _remark(axes: Axes, point: tuple[int, float], text: str, counts: Sequence[int]) -> None:
    side = "right" if point[0] == counts[-1] else "center"
    axes.annotate(text, point, (4, -17), textcoords="offset points", ha=side, size=8, color=style.ALARM)


def _draw_maps(slots: Sequence[Slot]) -> Figure:
    grids = [scaling.by_mask(slot) for slot in slots]
    masks, title = _masks_and_title(slots, 2 * _MOST_MASKS)
    counts = sorted({threads for grid in grids for entries in grid.values() for threads in entries})
    labels = [shortened(mask, 24) for mask in masks]
    left, height = 0.35 + style.label_width(labels), 0.42 * len(masks)
    width = max(0.5 * len(counts), 2.0)
    beside = left + len(slots) * (width + 0.3) <= style.WIDTH
    down = 1 if beside else len(slots)
    figure = Figure((max(style.WIDTH, left + width + 0.3), 0.4 + down * (height + 0.85)))
    style.write_title(figure, title)
    for index, (slot, grid) in enumerate(zip(slots, grids, strict=True)):
        corner = (left + index * (width + 0.3), 0.7) if beside else (left, 0.7 + index * (height + 0.85))
        axes = style.add_axes(figure, *corner, width, height)
        behind = np.full((len(masks), len(counts)), math.nan)
        for (row, mask), (column, threads) in itertools.product(enumerate(masks), enumerate(counts)):
            if entry := grid.get(mask, {}).get(threads):
                behind[row, column] = (entry.ms or math.nan) / (slot.best.ms or 1.0)
                _write_time(axes, column + 0.5, row + 0.5, entry, entry is slot.best)
        shades = LogNorm(1 / 1.5, _SLOWEST_SHADE**2)  # the upper half of the map is too dark for black text
        behind = np.minimum(behind, _SLOWEST_SHADE)
        axes.pcolormesh(behind, cmap="Purples", norm=shades, edgecolors="white", linewidth=1)
        axes.set(ylim=(len(masks), 0), xlabel="threads", title=shortened(slot.best.network.label, 28))
        axes.set_xticks(np.arange(len(counts)) + 0.5, map(str, counts))
        axes.set_yticks([])
        if index == 0 or not beside:
            axes.set_yticks(np.arange(len(masks)) + 0.5, labels)
            axes.set_ylabel("CPUs")
        axes.tick_params(length=0)
        axes.spines[["left", "bottom"]].set_visible(False)
    return figure


def _write_time(axes: Axes, across: float, down: float, entry: Entry, is_best: bool) -> None:
    text = number(entry.ms) + "\nthrottled" * entry.throttled
    if entry.ms is None:
        text = "\n".join(textwrap.wrap(shortened(entry.status, 16), 8))
    colour, size = (style.INK, 8.5) if entry.ms and not entry.throttled else (style.ALARM, 7)
    weight = "bold" if is_best else "normal"
    axes.text(across, down, text, ha="center", va="center", color=colour, weight=weight, size=size)
