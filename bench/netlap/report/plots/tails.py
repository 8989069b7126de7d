"""How often a run is slow: for each device and precision of one model, the share of runs beyond each time."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib import ticker
from matplotlib.figure import Figure

from netlap.report.choices import Choice
from netlap.report.comparison import Entry
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import number
from netlap.text import counted

CAPTION = (
    "Each at its best setting: the share of runs that took at least as long. An upright line is a steady "
    "time, and a foot that reaches to the right a long tail. A line ends at its slowest run, so only "
    "many runs show the rare ones. Imported logs show the percentiles that they give."
)
Curve = list[tuple[float, float]]  # ms, and the share of runs that take at least so long

_MOST_POINTS = 150
_DASHES = ("-", "--", ":", "-.")  # for the precisions of one device


def drawings(choices: Sequence[Choice]) -> list[Drawing]:
    known = [each for each in choices if any(_has_tail(slot.best) for slot in each.slots)]
    return [Drawing(each.model, partial(_draw, each)) for each in known]


def curve(entry: Entry) -> Curve:
    """The points are evenly spaced on a logarithmic axis, so the slowest runs are all there."""
    slowest_first = sorted((ms for each in entry.result.timed for ms in each.samples_ms), reverse=True)
    if count := len(slowest_first):
        ranks = np.unique(np.geomspace(1, count, _MOST_POINTS).round().astype(int))[::-1].tolist()
        return [(slowest_first[rank - 1], rank / count) for rank in ranks]
    totals = entry.result.totals
    given = {1.0: totals.min_ms, 0.5: totals.median_ms, 0.1: totals.p90_ms, 0.05: totals.p95_ms}
    return [(ms, share) for share, ms in {**given, 0.01: totals.p99_ms}.items() if ms]


def _has_tail(entry: Entry) -> bool:
    totals = entry.result.totals
    return bool(entry.ms and (entry.result.timed or totals.p90_ms or totals.p95_ms or totals.p99_ms))


def _draw(choice: Choice) -> Figure:
    entries = [slot.best for slot in choice.slots if _has_tail(slot.best)]
    shown = entries[: style.MOST_IN_A_LEGEND]
    figure, axes = style.above_a_legend(choice.model, len(shown), len(entries))
    precisions = list(dict.fromkeys(entry.network.work.precision for entry in shown))
    for entry in shown:
        axes.plot(
            *zip(*curve(entry), strict=True),
            color=style.colour_of(entry.device),
            linestyle=_DASHES[precisions.index(entry.network.work.precision) % len(_DASHES)],
            marker=style.marker_of(entry.device),
            markevery=[-1] if entry.result.timed else None,
            ms=4,
            linewidth=1.3,
            label=f" {style.in_legend(choice.name(entry))}: {_figures(entry)}",
        )
    axes.set(
        xscale="log", yscale="log", xlabel="milliseconds, on a logarithmic scale", ylabel="share of runs"
    )
    style.logarithmic_ticks(axes.xaxis, *axes.get_xlim())
    axes.set_ylim(min(axes.get_ylim()[0], 0.09), 1.2)
    axes.yaxis.set_major_formatter(ticker.FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    style.add_legend(axes)
    return figure


def _figures(entry: Entry) -> str:
    """The highest percentile that its runs support."""
    totals = entry.result.totals
    tails = {"p99": totals.p99_ms, "p95": totals.p95_ms, "p90": totals.p90_ms, "slowest": totals.max_ms}
    name, ms = next((name, ms) for name, ms in tails.items() if ms is not None)
    return f"{name} {number(ms)} ms" + f", of {counted(totals.loops or 0, 'run')}" * bool(totals.loops)
