"""What all plots share: a device's look, the settings that keep names as text, and layout in inches.

Margins are worked out from the labels' lengths, since matplotlib's own layout draws a figure twice.
"""

import io
import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

import matplotlib
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from rich.cells import cell_len

from netlap.report.comparison import Entry
from netlap.report.devices import Device
from netlap.report.words import shortened
from netlap_engine import NetlapWarning

T = TypeVar("T")

WIDTH = 10.0
INK, QUIET, LINE, BAND, ALARM = "#1c2128", "#57606a", "#d8dee4", "#f3f5f7", "#9c3d00"
GUIDE = "#aab2bb"  # of lines that are not data
LONGEST_LABEL = 48
MOST_IN_A_LEGEND = 12

# Okabe and Ito's colours for colour-blind readers, without the yellow that is lost on white. Seven colours
# and five shapes make 35 looks; beyond those, and always, a device's name stands beside its marks.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#444444")
_SHAPES = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"))
_WIDE_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "PingFang SC", "Microsoft YaHei")
_MOST_PIXELS = 40e6
_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,
    "svg.fonttype": "none",  # the reader's own fonts have the reader's script
    "svg.hashsalt": "netlap",
    "font.size": 9,
    "text.color": INK,
    "axes.edgecolor": QUIET,
    "axes.labelcolor": QUIET,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.color": QUIET,
    "ytick.color": QUIET,
    "grid.color": LINE,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
}


class Drawing(NamedTuple):
    """A plot that is not drawn yet."""

    name: str
    draw: Callable[[], Figure]
    room: float = 1.0  # how many usual plots it counts as


def colour_of(device: Device) -> str:
    return _COLOURS[device.index % len(_COLOURS)]


def marker_of(device: Device) -> str:
    return _SHAPES[device.index % len(_SHAPES)][0]


def symbol_of(device: Device) -> str:
    return _SHAPES[device.index % len(_SHAPES)][1]


def render(drawing: Drawing, form: str) -> bytes:
    """As "svg" or "png", whatever the user's matplotlibrc says."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update({**_SETTINGS, "font.family": _fonts()})
        figure = drawing.draw()
        width, height = figure.get_size_inches()
        dots = min(130.0, (_MOST_PIXELS / (width * height)) ** 0.5, 30_000 / max(width, height))
        figure.savefig(buffer, format=form, dpi=dots, metadata={"Date": None} if form == "svg" else None)
    if form == "png" and any("missing from" in str(each.message) for each in caught):
        problem = "no installed font has every character of the names, so the PNG shows boxes for some"
        warnings.warn(f"{problem}; write .svg or .html instead", NetlapWarning, stacklevel=1)
    return buffer.getvalue()


@cache
def _fonts() -> list[str]:
    installed = {font.name for font in font_manager.fontManager.ttflist}
    return ["sans-serif", *(name for name in _WIDE_FONTS if name in installed)]


def label_width(labels: Iterable[str]) -> float:
    return 0.073 * max(map(cell_len, labels), default=0) + 0.2


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """In inches from the figure's top left corner."""
    across, down = figure.get_size_inches()
    return figure.add_axes((left / across, 1 - (top + height) / down, width / across, height / down))


def write(figure: Figure, left: float, top: float, text: str, **options: Any) -> None:
    across, down = figure.get_size_inches()
    figure.text(left / across, 1 - top / down, text, va="center", **options)


def write_title(figure: Figure, text: str) -> None:
    write(figure, 0.1, 0.2, text, weight="bold", size=10.5)


def above_a_legend(title: str, lines: int, of: int) -> tuple[Figure, Axes]:
    """A narrow plot, which a phone can show whole, with room below for `add_legend`."""
    figure = Figure((5.2, 4.2 + 0.19 * (lines + 2)))
    write_title(figure, shortened(title, 36) + f", the first {lines} of {of}" * (lines < of))
    axes = add_axes(figure, 0.8, 0.45, 4.2, 3.1)
    axes.grid()
    return figure, axes


def add_legend(axes: Axes) -> None:
    axes.legend(loc="upper left", bbox_to_anchor=(-0.19, -0.16), fontsize=9, labelspacing=0.4)


def in_legend(name: str) -> str:
    return shortened(name, 40)


def logarithmic_ticks(axis: Axis, low: float, high: float) -> None:
    """Plain numbers, as many as there is room for."""
    steps = (1, 2, 5) if high < 3000 * low else (1,)
    even = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    axis.set_major_locator(even if high < 8 * low else ticker.LogLocator(subs=steps, numticks=20))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def describe(entry: Entry) -> str:
    return f"{entry.network.label} on {entry.device.label}" + f", {entry.setting}" * bool(entry.setting)


def pieces(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def in_turns(items: Iterable[T], device_of: Callable[[T], Device]) -> list[T]:
    """Every device's first, then every device's second, so that a cut leaves as few as can be out."""
    by_device = defaultdict(list)
    for item in items:
        by_device[device_of(item)].append(item)
    return [item for turn in itertools.zip_longest(*by_device.values()) for item in turn if item is not None]
