"""The whole report as one picture: the latency plot while it is short, and otherwise the table."""

import math
from functools import partial

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from netlap.report import tables
from netlap.report.comparison import Comparison
from netlap.report.plots import bars, style
from netlap.report.plots.style import Drawing
from netlap.report.tables import Field
from netlap.report.words import shortened
from netlap_engine import UsageError

_MOST_LINES = 100
_MOST_NAMES = 600
_MOST_NUMBERS = 2_500  # more are too small to read, and slow to draw
_ROW_HEIGHT = 0.22
_SLOWEST_SHADE = 30.0  # times the network's fastest


def render_picture(comparison: Comparison, form: str) -> bytes:
    blocks = bars.latency_blocks(comparison)
    if sum(map(len, blocks)) <= _MOST_LINES:
        return style.render(Drawing("latency", partial(bars.draw_latency, comparison, blocks)), form)
    if (names := len(comparison.networks) + len(comparison.devices)) > _MOST_NAMES:
        raise UsageError(
            f"{names:,} networks and {comparison.noun}s are over the limit of {_MOST_NAMES} for a picture; "
            "choose some with --where, or write .html"
        )
    return style.render(Drawing("table", partial(_draw_table, comparison)), form)


def _ranked_ms(field: Field) -> float:
    return field.value if field.value and field.style != "unranked" else math.nan


def _text(field: Field, numbered: bool) -> str:
    return shortened(str(field), 28) if numbered else "x" if field.style == "failed" else "-"


def _draw_table(comparison: Comparison) -> Figure:
    table = tables.matrix(comparison)
    numbered = len(comparison.all_slots()) <= _MOST_NUMBERS
    across = [shortened(field.text, style.LONGEST_LABEL) for field in table.header[1:]]
    down = [shortened(row[0].text, style.LONGEST_LABEL) for row in table.rows]
    texts = [[_text(field, numbered) for field in row[1:]] for row in table.rows]
    widths = [0.9 * style.label_width(column) for column in zip(*texts, strict=True)]
    edges = np.cumsum([0.0, *widths])
    left, slant = style.label_width(down), 0.72 * style.label_width(across)
    top, height = 0.7 + slant, _ROW_HEIGHT * len(down)
    figure = Figure((max(8.0, left + edges[-1] + slant), top + height + 0.2))
    style.write_title(figure, f"Milliseconds at each {comparison.noun}'s best setting")
    key = f"Darker is further behind the network's fastest {comparison.noun}."
    if not numbered:
        key += " An x is a failure. There are too many times to write out."
    elif comparison.baseline:
        key += f" In brackets, the speed against {shortened(comparison.baseline.label, 40)}."
    style.write(figure, 0.1, 0.42, key, color=style.QUIET)

    times = np.array([[_ranked_ms(field) for field in row[1:]] for row in table.rows])
    device_axis = 1 if table.header[1].device else 0
    behind = times / np.fmin.reduce(times, axis=device_axis, keepdims=True)
    axes = style.add_axes(figure, left, top, edges[-1], height)
    shades = LogNorm(1 / 1.3, _SLOWEST_SHADE**2)  # the upper half of the map is too dark for black text
    rows = np.arange(len(down) + 1)
    axes.pcolormesh(edges, rows, np.minimum(behind, _SLOWEST_SHADE), cmap="Blues", norm=shades)
    axes.set(ylim=(len(down), 0))
    axes.set_axis_off()
    for name, end in zip(across, edges[1:], strict=True):
        axes.text(end - 0.15, -0.3, name, rotation=45, rotation_mode="anchor", size=8.5)
    for index, (name, row, fields) in enumerate(zip(down, texts, table.rows, strict=True)):
        axes.text(-0.08, index + 0.5, name, ha="right", va="center", size=8.5)
        for text, field, end in zip(row, fields[1:], edges[1:], strict=True):
            colour = style.ALARM if field.style == "failed" else style.INK
            weight = "bold" if field.style == "best" else "normal"
            if text != "-":
                axes.text(end - 0.06, index + 0.7, text, ha="right", size=7.5, color=colour, weight=weight)
    return figure
