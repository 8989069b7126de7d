"""softmax(queries keys * scale + masks) values, a block of queries and a block of keys at a time.

Scores are held as [key][query], with queries in the lanes. The softmax then never adds across lanes, and
keys and values are read where they lie. It is an online one: each query has its highest score so far, and
what has been summed shrinks when a later block of keys beats that.
"""

import math
from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import exp_of_negative, in_lockstep, transposed
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Index, Int, Vec, dot
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import LINE, Kernel
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Tile, multiply
from netlap_engine.rounding import ceil_div, round_up

QUERIES = 48  # in a task: whole tiles on every instruction set
_LOWEST = -3.4028234e38  # not -inf, or a block that is all masked would give NaN


@dataclass(frozen=True)
class Matrices:
    """The strides of a batch of them."""

    batch: tuple[int, ...]
    row: int
    column: int


@dataclass(frozen=True)
class Attend(Kernel):
    """Keys and masks have a row for each key. The values, and masks that vary by query, have adjacent
    columns that can be read in whole vectors.
    """

    arithmetic: Arithmetic
    batch: tuple[int, ...]
    queries: int
    keys: int
    depth: int  # of a query
    width: int  # of a value
    scale: float
    operands: tuple[Matrices, ...]  # in the order of `arguments`
    scoring: Tile  # keys x queries
    mixing: Tile  # queries x width
    key_block: int

    @property
    def name(self) -> str:
        return f"attention_{self.scoring}_{self.mixing}"

    @property
    def arguments(self) -> tuple[str, ...]:
        return ("output", "queries", "keys", "values", *(f"mask{i}" for i in range(len(self.operands) - 4)))

    @property
    def _grid(self) -> list[int]:
        return [*self.batch, ceil_div(self.queries, QUERIES)]

    @property
    def tasks(self) -> int:
        return math.prod(self._grid)

    @property
    def _areas(self) -> dict[str, int]:
        """The parts of scratch, and the words that each has for one query."""
        tall = {"panel": round_up(self.depth, LINE), "scores": self.key_block, "mixed": self._pitch}
        return {**tall, "highest": 1, "former": 1, "shrink": 1, "total": 1}

    @property
    def _pitch(self) -> int:
        return round_up(self.width, LINE)

    @property
    def scratch(self) -> int:
        return QUERIES * sum(self._areas.values())

    def _strides(self, name: str) -> Matrices:
        return self.operands[self.arguments.index(name)]

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        *matrix, block = task.digits(self._grid)
        free, top = at["scratch"], block * QUERIES
        at = {name: at[name] + dot(matrix, self._strides(name).batch) for name in self.arguments}
        for name, words in self._areas.items():
            at[name], free = free, free + QUERIES * words
        count = (self.queries - top).at_most(QUERIES)
        self._begin(code, at, top, count)
        with code.loop(0, self.keys, self.key_block) as first:
            keys = self.keys if self.key_block >= self.keys else (self.keys - first).at_most(self.key_block)
            self._score(code, at, top, first)
            self._exponentiate(code, at, count, keys)
            self._mix(code, at, top, first, keys)
        self._end(code, at, top, count)

    def _end(self, code: Code, at: dict[str, Pointer], top: Int, count: Int) -> None:
        with code.loop(0, count) as query:
            share = 1 / (at["total"] + query).broadcast()
            output, mixed = (
                at["output"] + (top + query) * self._strides("output").row,
                at["mixed"] + query * self._pitch,
            )
            for column, used in code.chunks(self.width, code.lanes):
                (output + column).store((mixed + column).load() * share, used)

    def _begin(self, code: Code, at: dict[str, Pointer], top: Int, count: Int) -> None:
        """The scaled queries become the panel's columns. The last one fills the rest of its vector."""
        strides = self._strides("queries")
        with code.loop(0, count, code.lanes) as query:
            numbers = [(top + query + lane).at_most(self.queries - 1) for lane in range(code.lanes)]
            rows = [at["queries"] + number * strides.row for number in numbers]
            self._turn(code, rows, at["panel"] + query)
            for name, start in (("highest", _LOWEST), ("former", _LOWEST), ("total", 0.0)):
                (at[name] + query).store(code.vec(start))
        at["mixed"].copy_from(None, QUERIES * self._pitch)

    def _turn(self, code: Code, rows: list[Pointer], panel: Pointer) -> None:
        for k, used in code.chunks(self.depth, code.lanes):
            square = [(row + k).load(used) * self.scale for row in rows]
            for index, column in enumerate(transposed(square)[:used]):
                (panel + (k + index) * QUERIES).store(column)

    def _score(self, code: Code, at: dict[str, Pointer], top: Int, first: Int) -> None:
        tile, strides = self.scoring, self._strides("keys")
        for key, height in code.chunks(self.keys, tile.rows, first, first + self.key_block):
            for query, width in code.chunks(
                round_up(self.queries, code.lanes), tile.columns, top, top + QUERIES
            ):
                sums = [code.vec(0).to_bits()] * (height * width // code.lanes)
                multiply(
                    code,
                    self.arithmetic,
                    sums,
                    rows=height,
                    a=at["keys"] + key * strides.row,
                    a_pitch=strides.row,
                    a_step=strides.column,
                    b=at["panel"] + (query - top),
                    b_pitch=QUERIES,
                    depth=self.depth,
                    ragged=self.depth % UNROLL > 0,
                )
                scores = self._masked(at, [each.to_vec() for each in sums], key, query, width)
                corner = at["scores"] + ((key - first) * QUERIES + query - top)
                corner.store_each(scores, code.places(height, width, QUERIES))
                vectors = width // code.lanes
                for index in range(vectors):
                    place = at["highest"] + (query - top + index * code.lanes)
                    highest = place.load()
                    for score in scores[index::vectors]:
                        highest = highest.at_least(score)  # it passes over a NaN, which the total then meets
                    place.store(highest)

    def _masked(
        self, at: dict[str, Pointer], scores: list[Vec], key: Int, query: Int, width: int
    ) -> list[Vec]:
        """Of a tile that is `width` queries wide."""
        vectors = at["scores"].code.vectors(width)
        for name in self.arguments[4:]:
            strides = self._strides(name)
            corner = at[name] + (key * strides.row + query * strides.column)
            rows = (corner + row * strides.row for row in range(len(scores) // len(vectors)))
            masks = (
                (row + lane * strides.column).load(stride=strides.column)
                for row in rows
                for lane, _ in vectors
            )
            scores = [score + mask for score, mask in zip(scores, masks, strict=True)]
        return scores

    def _exponentiate(self, code: Code, at: dict[str, Pointer], count: Int, keys: Index) -> None:
        """The sums of the earlier blocks, made under the "former" highest score, will "shrink"."""
        with code.loop(0, count, code.lanes) as query:
            highest = (at["highest"] + query).load()
            shrink = exp_of_negative((at["former"] + query).load() - highest)
            total = [(at["total"] + query).load() * shrink]
            whole = keys - keys % UNROLL
            for start, stop, step in [(0, whole, UNROLL), (whole, keys, 1)][: 1 + (self.keys % UNROLL > 0)]:
                with code.loop(start, stop, step, total) as key:
                    places = [at["scores"] + ((key + row) * QUERIES + query) for row in range(step)]
                    powers = list(in_lockstep(exp_of_negative, [place.load() - highest for place in places]))
                    self._keep(at, powers, key, query)
                    total[0] += sum(powers[1:], powers[0])
            (at["total"] + query).store(total[0])
            (at["shrink"] + query).store(shrink)
            (at["former"] + query).store(highest)

    def _keep(self, at: dict[str, Pointer], powers: list[Vec], key: Int, query: Int) -> None:
        for row, power in enumerate(powers):
            (at["scores"] + ((key + row) * QUERIES + query)).store(power)

    def _mix(self, code: Code, at: dict[str, Pointer], top: Int, first: Int, keys: Index) -> None:
        tile, pitch = self.mixing, self._strides("values").row
        for column, width in code.chunks(round_up(self.width, code.lanes), tile.columns):
            for query, height in code.chunks(self.queries, tile.rows, top, top + QUERIES):
                mixed = at["mixed"] + ((query - top) * self._pitch + column)
                places = code.places(height, width, self._pitch)
                sums = [
                    (
                        (mixed + offset).load()
                        * (at["shrink"] + (query - top + offset // self._pitch)).broadcast()
                    ).to_bits()
                    for offset, _ in places
                ]
                multiply(
                    code,
                    self.arithmetic,
                    sums,
                    rows=height,
                    a=at["scores"] + (query - top),
                    a_pitch=1,
                    a_step=QUERIES,
                    b=at["values"] + (first * pitch + column),
                    b_pitch=pitch,
                    depth=keys,
                    ragged=self.keys % UNROLL > 0,
                )
                mixed.store_each((each.to_vec() for each in sums), places)
