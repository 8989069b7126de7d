"""Each step's speed against what the device's arithmetic and memory allow."""

from functools import partial
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from netlap.report.comparison import Comparison, Entry
from netlap.report.layers import profiled
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import number, printable, shortened
from netlap.results.records import Peaks, Profile

CAPTION = (
    "A mark for each step, larger the longer it takes. The roof is the best that netlap's own probes "
    "reached on this device with this setting: a step under its slope waits for memory, and one under its "
    "flat part for arithmetic. Steps count textbook FLOPs and float32 bytes, so they can sit above the "
    "roof: Winograd does fewer multiplications than are counted, and small tensors stay in the cache."
)
_MARKERS = "os^Dv"
_NUMBERED = 5


class _Point(NamedTuple):
    intensity: float
    gflops: float
    ms: float
    kind: str
    layer: str


def drawings(comparison: Comparison) -> list[Drawing]:
    found = [
        (entry, profile)
        for entry, profile in filter(None, map(profiled, comparison.all_slots()))
        if _points(profile)
    ]
    ordered = style.in_turns(found, lambda each: each[0].device)
    return [Drawing(style.describe(entry), partial(_draw, entry, profile)) for entry, profile in ordered]


def _points(profile: Profile) -> list[_Point]:
    """Slowest first. A step without arithmetic has no place on logarithmic axes."""
    points = []
    for step in profile.steps:
        flops, size, ms = step.flops or 0, step.bytes or 0, step.ms or 0.0
        if min(flops, size, ms) > 0:
            kind = step.type + ", Winograd" * ("winograd" in (step.kernel or ""))
            points.append(_Point(flops / size, flops / ms / 1e6, ms, kind, (*step.sources, step.name)[0]))
    return sorted(points, key=lambda point: -point.ms)


def _draw(entry: Entry, profile: Profile) -> Figure:
    points, colour = _points(profile), style.colour_of(entry.device)
    figure = Figure((style.WIDTH, 4.9))
    style.write_title(figure, shortened(style.describe(entry), 110))
    axes = style.add_axes(figure, 0.85, 0.5, 6.3, 3.8)
    kinds = list(dict.fromkeys(point.kind for point in points))
    named = kinds if len(kinds) <= len(_MARKERS) else kinds[: len(_MARKERS) - 1]
    for marker, kind in zip(_MARKERS, [*named, None], strict=False):
        if own := [p for p in points if (p.kind == kind if kind else p.kind not in named)]:
            sizes = [14 + 170 * point.ms / points[0].ms for point in own]
            across, up = [point.intensity for point in own], [point.gflops for point in own]
            axes.scatter(across, up, sizes, colour, marker=marker, alpha=0.55, linewidths=0, zorder=3)
            axes.plot([], [], marker, color=colour, label=f" {shortened(printable(kind or 'others'), 28)}")
    intensities, speeds = [point.intensity for point in points], [point.gflops for point in points]
    peaks = profile.peaks if profile.peaks and profile.peaks.gflops > 0 else None
    if peaks:
        intensities.extend(filter(None, [_ridge(peaks)]))
        speeds.append(peaks.gflops)
    across_limits = min(intensities) / 2, max(intensities) * 2.5
    up_limits = min(speeds) / 2, max(speeds) * 2
    if peaks:
        _draw_roof(axes, peaks, across_limits)
    else:
        axes.plot([], [], " ", label="no roof was recorded")
    axes.set(xscale="log", yscale="log", xlim=across_limits, ylim=up_limits)
    axes.set(xlabel="FLOPs for each byte read or written", ylabel="GFLOP/s")
    style.logarithmic_ticks(axes.xaxis, *across_limits)
    style.logarithmic_ticks(axes.yaxis, *up_limits)
    axes.grid()
    axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), borderaxespad=0)
    _number_the_slowest(figure, axes, points[:_NUMBERED])
    return figure


def _ridge(peaks: Peaks) -> float | None:
    """The intensity at which the roof turns flat, if the memory's rate is known."""
    return peaks.gflops / peaks.gbytes_per_s if peaks.gbytes_per_s and peaks.gbytes_per_s > 0 else None


def _draw_roof(axes: Axes, peaks: Peaks, limits: tuple[float, float]) -> None:
    ridge = _ridge(peaks)
    flat = f"arithmetic: {number(peaks.gflops)} GFLOP/s"
    axes.plot([ridge or limits[0], limits[1]], [peaks.gflops] * 2, color=style.INK, label=flat)
    if ridge:
        rate = peaks.gflops / ridge
        slope = [limits[0] * rate, peaks.gflops]
        axes.plot([limits[0], ridge], slope, "--", color=style.INK, label=f"memory: {number(rate)} GB/s")
    else:
        axes.plot([], [], " ", label="memory: not recorded")


def _number_the_slowest(figure: Figure, axes: Axes, points: list[_Point]) -> None:
    """Steps of one shape lie on one spot, so the numbers stand in a row beneath, with leading lines."""
    style.write(figure, 7.3, 2.9, "Slowest of these steps", weight="bold")
    for rank, point in enumerate(points, 1):
        text = f"{rank}  {shortened(printable(point.layer), 20)}: {number(point.ms)} ms"
        style.write(figure, 7.3, 2.9 + 0.22 * rank, text)
    for place, (rank, point) in enumerate(sorted(enumerate(points, 1), key=lambda each: each[1].intensity)):
        axes.annotate(
            str(rank),
            (point.intensity, point.gflops),
            (12 * (place - len(points) // 2), -34),
            textcoords="offset points",
            ha="center",
            weight="bold",
            size=8,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
            arrowprops={"arrowstyle": "-", "color": style.QUIET, "linewidth": 0.5},
        )
