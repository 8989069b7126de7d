"""The page's plots. Each module offers drawings in order of interest, and the first few are drawn."""

from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from netlap.report.choices import Choice
from netlap.report.comparison import Comparison
from netlap.report.plots import bars, layers, memory, roofline, samples, tails, threads
from netlap.report.plots.style import Drawing, render

# The room for each kind of plot. Drawing is most of a page's time, and among thousands of cells any few plots
# are only samples, so a large report gets less.
_ROOM, _ROOM_IF_LARGE, _LARGE = 8, 4, 3000
_NEEDS_THREADS = "No network was timed with two thread counts on one device; try netlap run --threads 1,2,4."
_NEEDS_LAYERS = "No layer times were recorded; netlap run --layers records them."


@dataclass(frozen=True)
class Plot:
    name: str
    svg: bytes


@dataclass(frozen=True)
class Gallery:
    key: str
    title: str
    caption: str
    absent: str  # what to say if there is no plot
    plots: list[Plot]
    left_out: int


def galleries(
    comparison: Comparison, models: list[Choice], plots_of_a_kind: int | None = None
) -> list[Gallery]:
    room = plots_of_a_kind or (_ROOM if len(comparison.entries) <= _LARGE else _ROOM_IF_LARGE)

    def gallery(key: str, title: str, caption: str, absent: str, drawings: Sequence[Drawing]) -> Gallery:
        chosen = drawings[: bisect(list(accumulate(drawing.room for drawing in drawings)), room)]
        plots = [Plot(drawing.name, render(drawing, "svg")) for drawing in chosen]
        return Gallery(key, title, caption, absent, plots, len(drawings) - len(chosen))

    against_memory = memory.drawings(models, comparison.budgets)
    return [
        gallery("latency", "Latency", bars.LATENCY_CAPTION, "No cell gave a time.", bars.latency(comparison)),
        gallery("memory", "Latency against memory", memory.CAPTION, "Not recorded.", against_memory),
        gallery("tails", "Tails", tails.CAPTION, "No samples.", tails.drawings(models)),
        gallery(
            "scaling", "Thread scaling", threads.SCALING_CAPTION, _NEEDS_THREADS, threads.lines(comparison)
        ),
        gallery("masks", "Threads and masks", threads.MAP_CAPTION, _NEEDS_THREADS, threads.maps(comparison)),
        gallery("samples", "Samples over time", samples.CAPTION, "No samples.", samples.drawings(comparison)),
        gallery("layers", "Layers", layers.CAPTION, _NEEDS_LAYERS, layers.drawings(comparison)),
        gallery("roofline", "Roofline", roofline.CAPTION, _NEEDS_LAYERS, roofline.drawings(comparison)),
        gallery(
            "costs", "Load, memory and energy", bars.COSTS_CAPTION, "Not recorded.", bars.costs(comparison)
        ),
    ]
