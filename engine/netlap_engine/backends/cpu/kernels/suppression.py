"""Greedy suppression of boxes. They leave a heap best first, so no more are sorted than are needed."""

import math
from dataclasses import dataclass

from llvmlite import ir

from netlap_engine.backends.cpu.elements import INT32
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Flag, Int, Vec, dot
from netlap_engine.backends.cpu.kernels.base import LINE, Kernel
from netlap_engine.backends.cpu.kernels.heap import Entry, Heap, rank_of
from netlap_engine.ops.keep import Keep

_FIELDS = 6  # of a kept box: its corners, a share of its area, and its class


@dataclass(frozen=True)
class Suppress(Kernel):
    """The pairs are strides. "heap" has two words for each score."""

    ARGUMENTS = ("corners", "scores", "classes", "heap", "count", "output")

    rule: Keep
    boxes: int
    columns: int  # of scores
    corners: tuple[int, ...]
    scores: tuple[int, ...]
    output: tuple[int, ...]
    classes: int | None  # the stride of the boxes' classes; None if a score's column is its class

    name = "suppress"
    tasks = 1

    @property
    def _room(self) -> int:
        """For one field of all the kept boxes."""
        return min(self.rule.most, self.boxes * self.columns) + LINE

    @property
    def scratch(self) -> int:
        return _FIELDS * self._room + self.columns

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        heap, tallies = Heap(at["heap"]), (at["scratch"] + _FIELDS * self._room).to(INT32)
        tallies.copy_from(None, self.columns)
        state = [self._gather(code, at, heap), code.int(0)]  # how many wait, and how many are kept
        heap.arrange(state[0])
        with code.when(state[0] > 0, state), code.repeat(state) as again:
            waiting, best = state[0] - 1, heap[0]
            heap.sink(heap[waiting], 0, waiting)
            state[:] = [waiting, self._consider(at, best.tie, state[1], tallies)]
            again.append((state[0] > 0) & (state[1] < self.rule.most))
        self._finish(code, at, state[1])

    def _class_of(self, at: dict[str, Pointer], box: Int, column: Int) -> Int:
        return column if self.classes is None else (at["classes"] + box * self.classes).load_int()

    def _gather(self, code: Code, at: dict[str, Pointer], heap: Heap) -> Int:
        """The scores that pass the threshold. Ties go to the lower class, then to the earlier box."""
        count, relation = [code.int(0)], ">=" if self.rule.takes_equal else ">"
        with code.loop(0, self.boxes, 1, count) as box, code.loop(0, self.columns, 1, count) as column:
            score = at["scores"] + dot((box, column), self.scores)
            with code.when(
                _in_any_lane(score.broadcast().compare(relation, self.rule.layer.threshold)), count
            ):
                kind = self._class_of(at, box, column) if self.rule.in_classes else column
                heap[count[0]] = Entry(0 - rank_of(score), kind * self.boxes + box)
                count[0] += 1
        return count[0]

    def _consider(self, at: dict[str, Pointer], tie: Int, kept: Int, tallies: Pointer) -> Int:
        """Returns how many are kept afterwards."""
        code, rule, after = at["scores"].code, self.rule, [kept]
        box, column = tie % self.boxes, tie // self.boxes if self.classes is None else code.int(0)
        tally, kind = tallies + column, self._class_of(at, box, column)
        limit = rule.tried_in_class or rule.kept_in_class or self.boxes
        with code.when(tally.load_int() < min(limit, self.boxes), after):
            corners = [(at["corners"] + dot((side, box), self.corners)).broadcast() for side in range(4)]
            label = (kind + rule.first_label).to_vec()
            is_kept = self._admit(at["scratch"], corners, label, kept)
            tally.store_int(tally.load_int() + (is_kept if rule.kept_in_class else 1))
            score = (at["scores"] + dot((box, column), self.scores)).broadcast()
            self._write(at, kept, [label, score, *corners])  # if it is hidden, the next takes its row
            after[0] = kept + is_kept
        return after[0]

    def _admit(self, scratch: Pointer, corners: list[Vec], label: Vec, kept: Int) -> Int:
        """1 if none of the kept boxes hides this one, which then joins them; else 0."""
        code, (left, top, right, bottom) = scratch.code, corners
        if self.rule.layer.overlap >= 1:
            return code.int(1)
        overlap = max(self.rule.layer.overlap, 0)
        own = (right - left) * (bottom - top) * (overlap / (1 + overlap))
        fields = [scratch + field * self._room for field in range(_FIELDS)]
        search = [code.int(0), code.int(1)]  # the next kept box, and 1 while none hides this
        with code.when(kept > 0, search), code.repeat(search) as again:
            *other, others_share, others_label = [(field + search[0]).load() for field in fields]
            width = right.at_most(other[2]) - left.at_least(other[0])
            height = bottom.at_most(other[3]) - top.at_least(other[1])
            hiding = width * height.at_least(0) - others_share > own
            is_hidden = _in_any_lane(hiding & others_label.equals(label) if self.rule.in_classes else hiding)
            search[:] = [search[0] + code.lanes, is_hidden.pick_int(0, 1)]
            again.append(~is_hidden & (search[0] < kept))
        with code.when(search[1] > 0):
            for field, value in zip(fields, (*corners, own, label), strict=True):
                (field + kept).store(value.keeping(1, math.nan))  # a NaN hides nothing
        return search[1]

    def _write(self, at: dict[str, Pointer], row: Int | int, values: list[Vec]) -> None:
        for column, value in enumerate(values):
            (at["output"] + dot((row, column), self.output)).store(value, 1)

    def _finish(self, code: Code, at: dict[str, Pointer], kept: Int) -> None:
        if not self.rule.padded:
            at["count"].store_int(kept)
            return
        with code.loop(kept, self.rule.most) as row:
            self._write(at, row, [code.vec(0)] * 6)
        self._write(at, self.rule.most, [kept.to_vec()] * 6)


def _in_any_lane(flags: Flag) -> Flag:
    builder, bits = flags.code.builder, ir.IntType(flags.code.lanes)
    return Flag(flags.code, builder.icmp_unsigned("!=", builder.bitcast(flags.ir, bits), bits(0)))
