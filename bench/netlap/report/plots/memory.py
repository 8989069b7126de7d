"""Latency against peak memory, for every setting of one model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from matplotlib.figure import Figure

from netlap.report.choices import Choice
from netlap.report.comparison import Entry
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import number
from netlap.results.limits import Budget
from netlap.results.metrics import MEDIAN, MEMORY

CAPTION = (
    "A mark for each setting, and a numbered one for the best of each in the legend. Down and left "
    "is better. The grey steps join those that no other beats in both. A hollow mark is not ranked. "
    "Memory is the process's peak, without a GPU's own."
)
Point = tuple[float, float]  # MB and ms


def drawings(choices: Sequence[Choice], budgets: Sequence[Budget]) -> list[Drawing]:
    known = [each for each in choices if any(_point(slot.best) for slot in each.slots)]
    return [Drawing(each.model, partial(_draw, each, budgets)) for each in known]


def frontier(points: Sequence[Point]) -> list[Point]:
    """Those that no other beats in both, from the smallest to the fastest."""
    found: list[Point] = []
    for point in sorted(points):
        if not found or point[1] < found[-1][1]:
            found.append(point)
    return found


def _point(entry: Entry) -> Point | None:
    megabytes = entry.result.peak_memory_mb
    return (megabytes, entry.ms) if megabytes and entry.ms else None


def _draw(choice: Choice, budgets: Sequence[Budget]) -> Figure:
    slots = [(slot, point) for slot in choice.slots if (point := _point(slot.best))]
    shown = slots[: style.MOST_IN_A_LEGEND]
    figure, axes = style.above_a_legend(choice.model, len(shown), len(slots))
    ranked = []
    for place, (slot, best) in enumerate(shown, 1):
        colour, marker = style.colour_of(slot.best.device), style.marker_of(slot.best.device)
        for entry, point in ((each, point) for each in slot.entries if (point := _point(each))):
            look: dict[str, Any] = {
                "color": colour,
                "mfc": colour if entry.is_ranked else "white",
                "ms": 4,
                "alpha": 0.6,
            }
            if entry is slot.best:
                figures = f"{number(best[1])} ms, {number(best[0])} MB"
                look.update(
                    ms=7, alpha=1.0, label=f"{place}. {style.in_legend(choice.name(entry))}: {figures}"
                )
            axes.plot(*point, marker, **look)
            ranked += [point] * entry.is_ranked
        axes.annotate(str(place), best, xytext=(5, 4), textcoords="offset points", size=8)
    if steps := frontier(ranked):
        axes.step(*zip(*steps, strict=True), where="post", color=style.GUIDE, linewidth=1, zorder=1)
    for budget in budgets:
        if rule := {MEMORY: axes.axvline, MEDIAN: axes.axhline}.get(budget.metric):
            rule(budget.limit, color=style.ALARM, linewidth=0.8, linestyle="--", label=f"budget: {budget}")
    axes.set(xlabel="peak memory, MB", ylabel="median, ms, on a logarithmic scale", yscale="log")
    axes.margins(0.1)
    axes.set_xlim(left=0)
    style.logarithmic_ticks(axes.yaxis, *axes.get_ylim())
    style.add_legend(axes)
    return figure
