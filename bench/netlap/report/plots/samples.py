"""One cell's runs in the order they were timed, above the temperatures and clocks of those moments."""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netlap.report.comparison import Comparison, Entry
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import printable, shortened
from netlap.results.statistics import start_times

CAPTION = (
    "Every timed run in order, with the rounds laid end to end. A time that climbs while the clock falls is "
    "throttling; steps between rounds are differences between processes. Throttled cells and soaks come "
    "first, then the best settings of each."
)
Series = dict[str, list[tuple[float, float]]]  # by sensor: seconds and values

_MOST_DOTS = 600
_MOST_SENSORS = 4
_SENSOR_DASHES = ("-", "--", ":", "-.")
_KINDS = {"celsius": "temperature, °C", "mhz": "clock, MHz"}
_PLOT_WIDTH = 7.2


def drawings(comparison: Comparison) -> list[Drawing]:
    best = {slot.best for slot in comparison.all_slots()}
    timed = [entry for entry in comparison.entries if entry.result.timed]
    telling = {entry for entry in timed if entry.throttled or entry.result.session.method.get("soak")}
    entries = style.in_turns((entry for entry in timed if entry in telling), lambda entry: entry.device)
    entries += style.in_turns((e for e in timed if e in best and e not in telling), lambda e: e.device)
    return [Drawing(_name(entry), partial(_draw, entry)) for entry in entries]


def _name(entry: Entry) -> str:
    return style.describe(entry) + ": throttled" * entry.throttled


def _draw(entry: Entry) -> Figure:
    starts: list[float] = []
    samples: list[float] = []
    ends = [0.0]
    sensors: dict[str, Series] = {kind: defaultdict(list) for kind in _KINDS}
    for each in entry.result.timed:
        own = start_times(each.samples_ms, each.starts_s)
        length = own[-1] + each.samples_ms[-1] / 1e3
        starts += [ends[-1] + start for start in own]
        samples += each.samples_ms
        for reading, kind in itertools.product(each.conditions.readings, _KINDS):
            for sensor, value in getattr(reading, kind).items():
                if value is not None:
                    sensors[kind][sensor].append((ends[-1] + min(max(reading.time_s, 0.0), length), value))
        ends.append(ends[-1] + length)
        for points in itertools.chain(*(series.values() for series in sensors.values())):
            points.append((ends[-1], math.nan))  # a gap: minutes may lie between two rounds

    recorded = {kind: series for kind, series in sensors.items() if series}
    figure = Figure((style.WIDTH, 3.15 + 1.3 * len(recorded)))
    style.write_title(figure, shortened(_name(entry), 110))
    panels = [style.add_axes(figure, 0.85, 0.5, _PLOT_WIDTH, 2.1)]
    colour = style.colour_of(entry.device)
    _draw_runs(panels[0], starts, samples, colour, entry.ms or 0.0)
    for index, (kind, series) in enumerate(recorded.items()):
        panels.append(style.add_axes(figure, 0.85, 2.8 + 1.3 * index, _PLOT_WIDTH, 1.1))
        _draw_sensors(panels[-1], series, _KINDS[kind], colour)
    for axes in panels:
        axes.vlines(ends[1:-1], 0, 1, transform=axes.get_xaxis_transform(), colors=style.GUIDE, linewidth=0.8)
        axes.set_xlim(-0.01 * ends[-1], 1.01 * ends[-1])
        axes.tick_params(labelbottom=axes is panels[-1])
        axes.locator_params("y", nbins=4)
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8, borderaxespad=0.2)
    missing = " or ".join(_KINDS[kind].partition(",")[0] for kind in _KINDS if kind not in recorded)
    label = "seconds of timing" + "; grey lines part the rounds" * (len(ends) > 2)
    panels[-1].set_xlabel(label + f" (no {missing} was recorded)" * bool(missing))
    return figure


def _draw_runs(axes: Axes, starts: Sequence[float], samples: Sequence[float], colour: str, ms: float) -> None:
    if len(samples) <= _MOST_DOTS:
        axes.plot(starts, samples, ".", color=colour, ms=4, label="a run")
    else:
        bins = np.array_split(np.array(samples), _MOST_DOTS // 2)
        middles = [part.mean() for part in np.array_split(np.array(starts), len(bins))]
        lows, highs = [part.min() for part in bins], [part.max() for part in bins]
        axes.fill_between(middles, lows, highs, color=colour, alpha=0.25, linewidth=0, label="min to max")
        label = f"median of {len(bins[-1]):,} runs"
        axes.plot(middles, [np.median(part) for part in bins], color=colour, linewidth=1, label=label)
    axes.axhline(ms, color=style.INK, linewidth=0.8, linestyle="--", label="median of all")
    axes.set(ylim=(0, 1.1 * max(samples)), ylabel="ms")


def _draw_sensors(axes: Axes, series: Series, label: str, colour: str) -> None:
    """The highest few. A machine can have a clock for each of a hundred cores."""
    highest = sorted(series, key=lambda sensor: -max(value for _, value in series[sensor]))[:_MOST_SENSORS]
    for sensor, dashes in zip(highest, _SENSOR_DASHES, strict=False):
        seconds, values = zip(*series[sensor], strict=True)
        name = f" {shortened(printable(sensor), 20)}"  # a legend leaves out what starts with an underscore
        marker = "." if len(values) < 100 else ""
        axes.plot(
            seconds, values, color=colour, linestyle=dashes, marker=marker, ms=3, linewidth=1.2, label=name
        )
    axes.set_ylabel(label)
