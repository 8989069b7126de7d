"""LSTM, GRU and plain recurrent layers: every step of a sequence in one task, for a few rows of the batch."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from netlap_engine import ops
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.functions import activation_of
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Flag, Index, Int, Number, Vec
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import Kernel
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Tile, multiply
from netlap_engine.ops.recurrent import GATES
from netlap_engine.rounding import ceil_div, round_up

_HIDDEN, _CELLS, _PRODUCTS = range(3)  # the parts of a row of scratch; the last is one for each gate


@dataclass(frozen=True)
class Steps:
    """How a (step, row, value) tensor lies. Its values are adjacent."""

    step: int
    row: int

    def offset(self, step: Index, row: Index) -> Index:
        return step * self.step + row * self.row


@dataclass(frozen=True)
class Recurrence(Kernel):
    """The first states are in the output's last steps. "weights" has panels for each gate in turn.

    A GRU keeps its reset hidden state where an LSTM has its cells.
    """

    ARGUMENTS = ("sums", "weights", "bias", "peepholes", "projection", "lengths", "output")

    op: ops.Recurrent
    steps: int
    batch: int
    cells: int
    width: int  # of the hidden state
    sums: Steps
    output: Steps
    tile: Tile
    lengths_apart: int | None
    has_peepholes: bool
    has_projection: bool

    @property
    def name(self) -> str:
        return f"{self.op.kind}_{self.tile}"

    @property
    def tasks(self) -> int:
        return ceil_div(self.batch, self.tile.rows)

    @property
    def part(self) -> int:
        return round_up(max(self.cells, self.width), self.tile.columns)

    @property
    def _pitch(self) -> int:
        return (_PRODUCTS + GATES[self.op.kind]) * self.part

    @property
    def scratch(self) -> int:
        return self.tile.rows * self._pitch

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        top = task * self.tile.rows
        for first, rows in code.chunks(self.batch, self.tile.rows, top, top + self.tile.rows):
            for kept, stored, size in self._states(at, first, rows):
                kept.copy_from(stored, size)
            with code.loop(0, self.steps) as count:
                self._step(at, self.steps - 1 - count if self.op.reverse else count, first, rows)
            for kept, stored, size in self._states(at, first, rows):
                stored.copy_from(kept, size)

    def _states(
        self, at: dict[str, Pointer], first: Int, rows: int
    ) -> Iterator[tuple[Pointer, Pointer, int]]:
        with at["scratch"].code.loop(0, rows) as row:
            for state, size in enumerate((self.width, self.cells)[: self.op.states]):
                kept = at["scratch"] + (row * self._pitch + state * self.part)
                yield kept, at["output"] + self.output.offset(self.steps + state, first + row), size

    def _step(self, at: dict[str, Pointer], step: Int, first: Int, rows: int) -> None:
        units = functools.partial(self._units, at, step, first, rows)
        if self.op.kind == "gru" and not self.op.linear_before_reset:
            self._gates(at, rows, _HIDDEN, range(2))
            for some in units(self.cells):
                some.keep(_CELLS, some.gate(1) * some.kept(_HIDDEN))
            self._gates(at, rows, _CELLS, range(2, 3))
        else:
            self._gates(at, rows, _HIDDEN, range(GATES[self.op.kind]))
        if not self.has_projection:
            for some in units(self.cells):
                some.advance(some.following())
            return
        for some in units(self.cells):
            some.keep(_PRODUCTS, some.following())
        source, target = (at["scratch"] + part * self.part for part in (_PRODUCTS, _PRODUCTS + 1))
        self._multiply(target, source, at["projection"], rows, self.width, self.cells)
        for some in units(self.width):
            some.advance(some.kept(_PRODUCTS + 1))

    def _gates(self, at: dict[str, Pointer], rows: int, state: int, gates: range) -> None:
        with at["scratch"].code.loop(gates.start, gates.stop) as gate:
            target, source = (at["scratch"] + part * self.part for part in (gate + _PRODUCTS, state))
            panels = at["weights"] + gate * (round_up(self.cells, self.tile.columns) * self.width)
            self._multiply(target, source, panels, rows, self.cells, self.width)

    def _multiply(
        self, target: Pointer, source: Pointer, panels: Pointer, rows: int, columns: int, depth: int
    ) -> None:
        code = target.code
        with code.loop(0, columns, self.tile.columns) as column:
            places = code.places(rows, self.tile.columns, self._pitch)
            sums = [code.vec(0).to_bits()] * len(places)
            multiply(
                code,
                Arithmetic(code.isa),
                sums,
                rows=rows,
                a=source,
                a_pitch=self._pitch,
                b=panels + column * depth,
                b_pitch=self.tile.columns,
                depth=depth,
                ragged=depth % UNROLL > 0,
                prefetches=(),
            )
            for total, (place, _) in zip(sums, places, strict=True):
                (target + (column + place)).store_bits(total)

    def _units(
        self, at: dict[str, Pointer], step: Int, first: Int, rows: int, count: int
    ) -> Iterator["_Units"]:
        code, apart = at["scratch"].code, self.lengths_apart
        with code.loop(0, rows) as row:
            is_over = None if apart is None else step >= (at["lengths"] + (first + row) * apart).load_int()
            moves = {
                "scratch": row * self._pitch,
                "sums": self.sums.offset(step, first + row),
                "output": self.output.offset(step, first + row),
            }
            for unit, used in code.chunks(count, code.lanes):
                moved = {name: pointer + (unit + moves.get(name, 0)) for name, pointer in at.items()}
                yield _Units(self, moved, used, is_over)


@dataclass(frozen=True)
class _Units:
    """One vector of a row's units at one step."""

    kernel: Recurrence
    at: dict[str, Pointer]
    used: int
    is_over: Flag | None  # whether the row's sequence is too short for this step

    def kept(self, part: int) -> Vec:
        return (self.at["scratch"] + part * self.kernel.part).load(self.used)

    def keep(self, part: int, value: Vec) -> None:
        (self.at["scratch"] + part * self.kernel.part).store(value, self.used)

    def gate(self, gate: int, function: int = 0, product: Vec | None = None, seen: Vec | None = None) -> Vec:
        """`product` replaces the gate's own with the hidden state; its peephole looks at `seen`."""
        op = self.kernel.op
        total = self._of("sums", gate) + (self.kept(_PRODUCTS + gate) if product is None else product)
        if seen is not None and self.kernel.has_peepholes:
            total = self._of("peepholes", gate).fma(seen, total)
        return activation_of(
            op.activations[function], total if op.clip is None else total.clamp(-op.clip, op.clip)
        )

    def following(self) -> Vec:
        """The next hidden state, before any projection. An LSTM's cells move on."""
        kind = self.kernel.op.kind
        return self._lstm() if kind == "lstm" else self._gru() if kind == "gru" else self.gate(0)

    def advance(self, hidden: Vec) -> None:
        self.at["output"].store(self._unless_over(hidden, 0), self.used)
        self.keep(_HIDDEN, self._unless_over(hidden, self.kept(_HIDDEN)))

    def _unless_over(self, value: Vec, otherwise: Number) -> Vec:
        return value if self.is_over is None else self.is_over.pick(otherwise, value)

    def _lstm(self) -> Vec:
        op, old = self.kernel.op, self.kept(_CELLS)
        admitted = self.gate(0, seen=old)
        retained = 1 - admitted if op.coupled else self.gate(2, seen=old)
        cells = retained.fma(old, admitted * self.gate(3, function=1))
        self.keep(_CELLS, self._unless_over(cells, old))
        return self.gate(1, seen=cells) * activation_of(op.activations[2], cells)

    def _gru(self) -> Vec:
        product = None
        if self.kernel.op.linear_before_reset:
            product = self.gate(1) * (self.kept(_PRODUCTS + 2) + self._of("bias", 0))
        candidate = self.gate(2, function=1, product=product)
        return self.gate(0).fma(self.kept(_HIDDEN) - candidate, candidate)

    def _of(self, name: str, gate: int) -> Vec:
        return (self.at[name] + gate * self.kernel.cells).load(self.used)
