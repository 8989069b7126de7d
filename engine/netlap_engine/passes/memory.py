"""One arena for all buffers: those that are never alive together share space."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from netlap_engine.rounding import round_up

Key = TypeVar("Key", bound=Hashable)
Period = tuple[int, int]  # (level, index): the 2**level steps from index * 2**level


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes, in use from step `first` to step `last` inclusive."""

    size: int
    first: int
    last: int


def plan_arena(buffers: Mapping[Key, Lifetime], alignment: int) -> tuple[dict[Key, int], int]:
    """Each buffer's offset and the arena's size. Largest first, each at the lowest offset that is free."""
    calendar = _Calendar(max((life.last - life.first + 1 for life in buffers.values()), default=1))
    offsets: dict[Key, int] = {}
    total = 0
    for key, life in sorted(buffers.items(), key=lambda item: -item[1].size):
        size = round_up(life.size, alignment)
        offsets[key] = calendar.book(size, life.first, life.last)
        total = max(total, offsets[key] + size)
    return offsets, total


class _Calendar:
    """The bytes that are taken in each period, as sorted edges: start, end, start, end...

    This is a segment tree over the steps, so a buffer that lives long costs hardly more than a brief one.
    """

    def __init__(self, longest: int) -> None:
        self._levels = longest.bit_length()
        self._throughout: dict[Period, list[int]] = defaultdict(list)  # booked for exactly this period
        self._at_times: dict[Period, list[int]] = defaultdict(list)  # for it, or for any part of it

    def book(self, size: int, first: int, last: int) -> int:
        """Take the lowest `size` bytes that are free in all these steps, and return their offset."""
        own = list(_periods(first, last + 1))
        around = {
            (up, index >> (up - level)) for level, index in own for up in range(level + 1, self._levels)
        }
        taken = [*(self._at_times[each] for each in own), *(self._throughout[each] for each in around)]
        offset = 0
        for start, end in sorted(
            span for edges in taken for span in zip(edges[::2], edges[1::2], strict=True)
        ):
            if offset + size <= start:
                break
            offset = max(offset, end)
        for period in own:
            _take(self._throughout[period], offset, offset + size)
        for period in (*own, *around):
            _take(self._at_times[period], offset, offset + size)
        return offset


def _periods(first: int, stop: int) -> Iterator[Period]:
    """The fewest periods that make up the steps from `first` to before `stop`."""
    while first < stop:
        level = (stop - first).bit_length() - 1
        while first % (1 << level):
            level -= 1
        yield level, first >> level
        first += 1 << level


def _take(edges: list[int], start: int, end: int) -> None:
    """Add a span, joined with those that it touches. An odd position lies inside a span."""
    low, high = bisect_left(edges, start), bisect_right(edges, end)
    edges[low:high] = [start] * (low % 2 == 0) + [end] * (high % 2 == 0)
