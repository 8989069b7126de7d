"""q (k' v) / (q sum(k) + epsilon) for one head in each task, a block of tokens at a time."""

import math
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit import lanes
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import activate
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int, Vec, dot
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.attention import Matrices
from netlap_engine.backends.cpu.kernels.base import LINE, Kernel
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Tile, multiply
from netlap_engine.passes.linear_attention import LinearAttention
from netlap_engine.rounding import round_up

TOKENS = 48  # in a block


@dataclass(frozen=True)
class AttendLinearly(Kernel):
    """All operands have adjacent columns."""

    ARGUMENTS = ("output", "queries", "keys", "values")

    arithmetic: Arithmetic
    op: LinearAttention
    batch: tuple[int, ...]
    queries: int
    keys: int
    depth: int  # of a query
    width: int  # of a value
    operands: tuple[Matrices, ...]  # in the order of ARGUMENTS
    tile: Tile  # whose rows divide TOKENS

    @property
    def name(self) -> str:
        return f"linear_attention_{self.tile}"

    @property
    def tasks(self) -> int:
        return math.prod(self.batch)

    @property
    def _pitch(self) -> int:
        """Of every matrix in scratch."""
        return round_up(max(self.depth, self.width), LINE)

    @property
    def _areas(self) -> dict[str, int]:
        """The parts of scratch, and their rows."""
        return {"features": TOKENS, "block": TOKENS, "products": self.depth}

    @property
    def scratch(self) -> int:
        return self._pitch * sum(self._areas.values())

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        head, free = task.digits(self.batch), at["scratch"]
        at = {
            name: at[name] + dot(head, own.batch)
            for name, own in zip(self.ARGUMENTS, self.operands, strict=True)
        }
        for name, rows in self._areas.items():
            at[name], free = free, free + rows * self._pitch
        at["products"].copy_from(None, self.depth * self._pitch)
        totals = [code.vec(0)] * len(code.vectors(self.depth))
        with code.loop(0, self.keys, TOKENS, totals) as first:
            self._add_keys(code, at, first, totals)
        with code.loop(0, self.queries, TOKENS) as first:
            self._answer(code, at, first, totals)

    def _row(self, at: dict[str, Pointer], name: str, token: Int) -> Pointer:
        return at[name] + token * self.operands[self.ARGUMENTS.index(name)].row

    def _features(self, row: Pointer) -> list[Vec]:
        vectors = row.code.vectors(self.depth)
        values = activate(self.op.feature, [(row + offset).load(used) for offset, used in vectors])
        return [value.keeping(used, 0) for value, (_, used) in zip(values, vectors, strict=True)]

    def _add_keys(self, code: Code, at: dict[str, Pointer], first: Int, totals: list[Vec]) -> None:
        count, pitch = (self.keys - first).at_most(TOKENS), self._pitch
        with code.loop(0, count, 1, totals) as token:
            features, values = (
                self._features(self._row(at, "keys", first + token)),
                self._row(at, "values", first + token),
            )
            totals[:] = map(Vec.__add__, totals, features)
            for index, feature in enumerate(features):
                (at["features"] + (token * pitch + index * code.lanes)).store(feature)
            for offset, used in code.vectors(self.width):
                (at["block"] + (token * pitch + offset)).store((values + offset).load(used))
        for row, height in code.chunks(self.depth, self.tile.rows):
            for column, width in code.chunks(round_up(self.width, code.lanes), self.tile.columns):
                corner, places = at["products"] + (row * pitch + column), code.places(height, width, pitch)
                sums = [(corner + offset).load().to_bits() for offset, _ in places]
                multiply(
                    code,
                    self.arithmetic,
                    sums,
                    rows=height,
                    a=at["features"] + row,
                    a_pitch=1,
                    a_step=pitch,
                    b=at["block"] + column,
                    b_pitch=pitch,
                    depth=count,
                    ragged=self.keys % UNROLL > 0,
                )
                corner.store_each((each.to_vec() for each in sums), places)

    def _answer(self, code: Code, at: dict[str, Pointer], first: Int, totals: list[Vec]) -> None:
        """Each query is divided before it is multiplied."""
        pitch = self._pitch
        with code.loop(0, (self.queries - first).at_most(TOKENS)) as token:
            features = self._features(self._row(at, "queries", first + token))
            total = lanes.across_lanes(
                "add", lanes.combine_all("add", list(map(Vec.__mul__, features, totals)))
            )
            assert isinstance(total, Vec)
            divisor = total + self.op.epsilon
            for index, feature in enumerate(features):
                (at["features"] + (token * pitch + index * code.lanes)).store(feature / divisor)
        for query, height in code.chunks(self.queries, self.tile.rows, first, first + TOKENS):
            for column, width in code.chunks(self.width, self.tile.columns):
                places = code.places(height, width, self.operands[0].row)
                sums = [code.vec(0).to_bits()] * len(places)
                multiply(
                    code,
                    self.arithmetic,
                    sums,
                    rows=height,
                    a=at["features"] + (query - first) * pitch,
                    a_pitch=pitch,
                    b=at["products"] + column,
                    b_pitch=pitch,
                    depth=self.depth,
                    ragged=self.depth % UNROLL > 0,
                )
                (self._row(at, "output", query) + column).store_each((each.to_vec() for each in sums), places)
