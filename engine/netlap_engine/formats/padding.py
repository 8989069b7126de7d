"""Padding that a model file leaves to its reader to work out. Pairs are (vertical, horizontal)."""

from collections.abc import Sequence
from dataclasses import replace

from netlap_engine.ops import Window


def shared_out(window: Window, totals: Sequence[int], *, odd_before: bool) -> Window:
    """The window with each axis's padding split between its two sides."""
    top, left = ((total + odd_before) // 2 for total in totals)
    return replace(window, pads=(top, left, totals[0] - top, totals[1] - left))


def same(window: Window, extents: Sequence[int], *, odd_before: bool) -> Window:
    """The window padded so that its output has the input's size over the stride, rounded up."""
    axes = zip(extents, window.span, window.stride, strict=True)
    totals = [max(span - 1 - (extent - 1) % stride, 0) for extent, span, stride in axes]
    return shared_out(window, totals, odd_before=odd_before)
