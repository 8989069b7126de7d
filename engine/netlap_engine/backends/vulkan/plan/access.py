"""Finds the most compact way to tell a shader a matrix of addresses; shaders/operands.glsl reads them."""

import enum
from dataclasses import dataclass

import numpy as np

from netlap_engine.backends.vulkan.plan.layout import HOLE, Addresses, Term, View
from netlap_engine.rounding import round_up


class Access(enum.IntEnum):
    ABSENT = 0
    DIRECT = 1
    BY_QUAD = 2
    BY_LANE = 3
    BY_VALUE = 4


@dataclass(frozen=True)
class Lookup:
    access: Access
    table: Addresses


def as_view(term: Term, axis: int) -> View | None:
    """The term as a view, if it lies like one. Its pitch may be 0, and its padding may hold anything."""
    matrix, vector = term.as_matrix(axis), term.source.storage.vector
    rows, lanes = matrix.shape
    offset = int(matrix[0, 0])
    pitch = int(matrix[1, 0]) - offset if rows > 1 else round_up(lanes, vector)
    if min(offset, pitch) < 0 or offset % vector or pitch % vector:
        return None
    starts = np.arange(rows) * pitch + offset
    if not (np.array_equal(matrix[:, 0], starts) and (np.diff(matrix, axis=1) == 1).all()):
        return None
    return View(term.source.block, term.addresses.shape, axis, offset, pitch, term.source.storage)


def has_clean_padding(view: View, source: View) -> bool:
    """Whether a view into `source` has no padding, or only the zeros that end the source's rows."""
    if view.lanes % view.storage.vector == 0:
        return True
    ends_with_source = (view.offset - source.offset) % source.pitch + view.lanes == source.lanes
    return ends_with_source and (view.rows == 1 or view.pitch % source.pitch == 0)


def as_lookup(matrix: Addresses) -> Lookup:
    present = matrix != HOLE
    first_row, first_lane = np.unravel_index(present.argmax(), matrix.shape)
    across, down = matrix[first_row], matrix[:, first_lane]
    start = across[present[first_row]].min(initial=np.iinfo(np.int32).max)
    of_lanes = np.where(present[first_row], across - start, HOLE)
    of_rows = np.where(present[:, first_lane], down - (across[first_lane] - start), HOLE)
    rebuilt = np.where((of_rows[:, None] < 0) | (of_lanes < 0), HOLE, of_rows[:, None] + of_lanes)
    if not np.array_equal(rebuilt, matrix):
        return Lookup(Access.BY_VALUE, matrix.ravel())
    access = Access.BY_QUAD if _in_whole_quads(of_rows, of_lanes) else Access.BY_LANE
    return Lookup(access, np.concatenate([of_rows, of_lanes]).astype(np.int32))


def _in_whole_quads(of_rows: Addresses, of_lanes: Addresses) -> bool:
    starts = of_lanes[::4].repeat(4)[: len(of_lanes)]
    consecutive = np.where(starts < 0, HOLE, starts + np.arange(len(of_lanes)) % 4)
    aligned = all((table[table >= 0] % 4 == 0).all() for table in (of_rows, starts))
    return aligned and np.array_equal(of_lanes, consecutive)
