"""How a network's time on one device follows the thread count and the mask."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from netlap.report.comparison import Entry, Slot, by_time
from netlap.report.words import natural_order, printable
from netlap.results.summary import NEGATIVE_SCALING


class Slowdown(NamedTuple):
    fewer: Entry
    more: Entry

    @property
    def ratio(self) -> float:
        return (self.more.ms or 0.0) / (self.fewer.ms or 1.0)


def by_mask(slot: Slot) -> dict[str, dict[int, Entry]]:
    """Each mask's entries by rising thread count. One measurement can stand for several masks."""
    found: dict[str, dict[int, Entry]] = defaultdict(dict)
    for entry in by_time(slot.entries):
        if entry.result.cell.threads:
            for mask in _masks(entry):
                found[mask].setdefault(entry.result.cell.threads, entry)
    return {mask: dict(sorted(found[mask].items())) for mask in sorted(found, key=natural_order)}


def slowdowns(slot: Slot) -> list[Slowdown]:
    """Where more threads were slower than fewer, on the same mask or on a part of the same CPUs."""
    timed = [entry for entry in by_time(slot.entries) if entry.ms and entry.result.cell.threads]
    timed = [entry for entry in timed if not entry.throttled]
    found = []
    for more in timed:
        for fewer in timed:
            if Slowdown(fewer, more).ratio <= NEGATIVE_SCALING:
                break
            if (fewer.result.cell.threads or 0) < (more.result.cell.threads or 0) and _within(fewer, more):
                found.append(Slowdown(fewer, more))
                break
    return found


def _masks(entry: Entry) -> Iterator[str]:
    placement = entry.result.deciding.placement
    for written, cpus in placement.masks.items():
        yield printable(f"{written} ({cpus})" if written.isalpha() else cpus)
    if not placement.masks:
        yield printable(entry.result.cell.cpus or placement.cores or "unpinned")


def _within(fewer: Entry, more: Entry) -> bool:
    few, many = (entry.result.deciding.effective.cpus for entry in (fewer, more))
    return not set(_masks(fewer)).isdisjoint(_masks(more)) or bool(few and many and set(few) <= set(many))
