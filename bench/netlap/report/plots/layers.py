"""Where a network's time goes, with the devices side by side."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from matplotlib.figure import Figure

from netlap.report.comparison import Comparison, Entry
from netlap.report.layers import match_layers, profiled
from netlap.report.plots import style
from netlap.report.plots.style import Drawing
from netlap.report.words import listed, number, printable, shortened
from netlap.results.records import Profile

CAPTION = (
    "Mean times from a separate profiled pass, in the network's order. Engines fuse layers in different "
    "ways, so each line is the fewest of the model file's layers that are whole steps in every column. "
    "Layers that take little of any column's time are summed at the end."
)
Profiled = tuple[Entry, Profile]

_MOST_DEVICES = 4
_MOST_GROUPS = 20
_BAR_HEIGHT = 0.15
_HATCHES = ("", "////", "....", "xxxx")


def drawings(comparison: Comparison) -> list[Drawing]:
    """Precisions share a plot, since a CPU's fp32 often meets a GPU's fp16. Many devices go by machine."""
    by_model: dict[object, list[Profiled]] = defaultdict(list)
    for entry, profile in filter(None, map(profiled, comparison.all_slots())):
        work = entry.network.work
        by_model[work.model, work.input_shape, work.hash, work.pace].append((entry, profile))
    pages: list[Sequence[Profiled]] = []
    for found in by_model.values():
        by_machine = defaultdict(list)
        for each in sorted(found, key=lambda each: each[0].device.index):
            by_machine[each[0].device.machine if len(found) > _MOST_DEVICES else None].append(each)
        pages += [page for own in by_machine.values() for page in style.pieces(own, _MOST_DEVICES)]
    pages = style.in_turns(sorted(pages, key=lambda page: -len(page)), lambda page: page[0][0].device)
    return [Drawing(_name(page), partial(_draw, page)) for page in pages]


def _name(page: Sequence[Profiled]) -> str:
    return f"{page[0][0].network.label}: {listed(entry.device.label for entry, _ in page)}"


def _lines(profiles: Sequence[Profile]) -> list[tuple[str, list[float]]]:
    groups = match_layers(profiles)
    totals = [sum(times) or 1.0 for times in zip(*(group.ms for group in groups), strict=True)]
    shares = [max(ms / total for ms, total in zip(group.ms, totals, strict=True)) for group in groups]
    chosen = set(sorted(range(len(groups)), key=lambda index: -shares[index])[:_MOST_GROUPS])
    lines = [(group.label, group.ms) for index, group in enumerate(groups) if index in chosen]
    if rest := [group for index, group in enumerate(groups) if index not in chosen]:
        label = f"{sum(len(group.layers) for group in rest)} other layers together"
        lines.append((label, [sum(times) for times in zip(*(group.ms for group in rest), strict=True)]))
    lines.append(
        ("copying in and out", [(each.upload_ms or 0) + (each.download_ms or 0) for each in profiles])
    )
    lines.append(("outside any step", [max(each.unattributed_ms or 0.0, 0.0) for each in profiles]))
    return [(shortened(label, style.LONGEST_LABEL), times) for label, times in lines if any(times)]


def _draw(page: Sequence[Profiled]) -> Figure:
    lines = _lines([profile for _, profile in page])
    left, top = style.label_width(label for label, _ in lines), 0.55 + 0.21 * len(page)
    pitch = len(page) + 0.6  # in bars
    height = _BAR_HEIGHT * pitch * len(lines)
    figure = Figure((style.WIDTH, top + height + 0.55))
    style.write_title(figure, shortened(f"Layers of {printable(page[0][0].network.work.model)}", 100))
    axes = style.add_axes(figure, left, top, style.WIDTH - left - 0.3, height)
    longest = max(max(times) for _, times in lines)
    for index, (entry, profile) in enumerate(page):
        colour = style.colour_of(entry.device)
        alike = sum(style.colour_of(other.device) == colour for other, _ in page[:index])
        hatch = _HATCHES[alike]
        places = [pitch * line + 0.8 + index for line in range(len(lines))]
        lengths = [times[index] for _, times in lines]
        bars = axes.barh(places, lengths, 0.9, color=colour, hatch=hatch, edgecolor="white", linewidth=0)
        for place, ms in zip(places, lengths, strict=True):
            axes.text(ms + 0.006 * longest, place, number(ms), va="center", size=7.5, color=style.QUIET)
        facts = filter(None, [entry.device.label, printable(entry.network.work.precision), entry.setting])
        label = f" {shortened(', '.join(facts), 100)}: {number(profile.wall_ms)} ms in all"
        bars.set_label(label)
    for line, (label, _) in enumerate(lines):
        style.write(
            figure, left - 0.08, top + _BAR_HEIGHT * pitch * (line + 0.5), label, ha="right", size=8.5
        )
    axes.set(xlim=(0, 1.08 * longest), ylim=(pitch * len(lines), 0), yticks=[], xlabel="milliseconds")
    axes.grid(axis="x")
    figure.legend(loc="upper left", bbox_to_anchor=(0, 1 - 0.28 / (top + height + 0.55)))
    return figure
