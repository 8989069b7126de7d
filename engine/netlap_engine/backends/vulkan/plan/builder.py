"""Collects dispatches, and stores values in the layouts that their readers need."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import constants, packing
from netlap_engine.backends.vulkan.plan.access import Access, Lookup, as_lookup, as_view, has_clean_padding
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants, Dispatch, Kernel, Variant
from netlap_engine.backends.vulkan.plan.layout import (
    VECTOR_BYTES,
    Block,
    Region,
    Term,
    Value,
    View,
    power_of_two_within,
)
from netlap_engine.errors import UnsupportedError
from netlap_engine.graph import Op
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Shape, Weight

OPERAND_NAMES = ("FIRST", "SECOND", "THIRD")

Spread = tuple[Constants, int]  # constants that share out a shader's work, and the invocations it then takes


class Builder:
    def __init__(self, limits: Limits, precision: str) -> None:
        self.limits = limits
        self.precision = precision
        self.value_bytes = 2 if precision == "fp16" else 4
        self.vector = VECTOR_BYTES // self.value_bytes  # values in 16 bytes
        self.threads = power_of_two_within(min(limits.invocations, 128))  # for the shaders without tiles
        self.dispatches: list[Dispatch] = []
        self.current_sources: tuple[str, ...] = ()  # the layers for whose sake copies are being made

    def new_view(self, shape: Shape, axis: int) -> View:
        lanes = shape[axis] if shape else 1
        pitch = round_up(lanes, self.vector)
        block = Block(Region.ARENA, math.prod(shape) // lanes * pitch * self.value_bytes)
        return View(block, shape, axis, 0, pitch)

    def constant(self, weight: Weight, shape: Shape) -> Value:
        block = packing.pack_flat(weight, self.vector)
        view = View(block, (weight.size,), 0, 0, round_up(weight.size, self.vector))
        return Value("constant", "Constant", shape, (Term(view, view.term().addresses.reshape(shape)),))

    def table(self, entries: NDArray[Any]) -> Block:
        return Block(Region.TABLES, entries.nbytes, lambda: [entries])

    def quads(self, view: View) -> int:
        return round_up(view.lanes, self.vector) // 4

    def binding(self, view: View, written: bool = False) -> Binding:
        offset, pitch, width = (
            ceil_div(count, self.vector) for count in (view.offset, view.pitch, view.lanes)
        )
        return Binding(view.block, offset, pitch, written, width)

    def teams(self, most: int) -> list[int]:
        """The sizes that a team of shaders/team.glsl can have, from a 16th of `most` up to it."""
        most = min(most, self.limits.invocations, self.limits.shared_bytes // VECTOR_BYTES)
        return sorted({power_of_two_within(most >> shift) for shift in range(5)})

    def team_up(self, jobs: int, length: int) -> tuple[Spread, list[Spread]]:
        """A team for each job of `length` pieces: the planner's choice, and the tuner's others.

        While cores would stand idle, a thread takes a single piece, since each is a wait for memory.
        """

        def spread(team: int) -> Spread:
            return {"TEAM": team, "THREADS": max(team, self.threads)}, team * jobs

        sizes = self.teams(2 * length - 1)
        wide = max(size for size in sizes if size <= 256)
        narrow = min(power_of_two_within(length // 2), self.threads)
        return spread(wide if wide * jobs <= 1024 * self.limits.cores else narrow), [*map(spread, sizes)]

    def emit(
        self,
        shader: str,
        step: Step,
        values: Constants,
        bindings: Sequence[Binding],
        groups: int,
        *,
        is_transfer: bool = False,
        variants: Callable[[], Iterable[Variant]] = tuple,
    ) -> None:
        if (largest := max(binding.block.nbytes for binding in bindings)) > self.limits.binding_bytes:
            raise UnsupportedError(
                f"{step.name} needs a buffer of {largest:,} bytes, and this GPU binds at most "
                f"{self.limits.binding_bytes:,}; try fp16 or a smaller input"
            )
        settled = tuple(sorted({"THREADS": self.threads, **values}.items()))
        kernel = Kernel(f"{shader}.{self.precision}", settled, full_subgroups=shader == "conv_matrices")
        step = replace(step, kernel=step.kernel or shader)
        self.dispatches.append(Dispatch(kernel, tuple(bindings), groups, step, is_transfer, variants))

    def emit_into(
        self,
        result: View,
        shader: str,
        step: Step,
        values: Constants,
        reads: Sequence[Binding],
        invocations: int = 0,
        others: Sequence[Spread] = (),
    ) -> None:
        """A shader without tiles; by default, one invocation for each quad of the result.

        `others` are for the tuner. Those that do not set THREADS are tried with several.
        """
        threads = int(values.get("THREADS", self.threads))
        groups = ceil_div(invocations or result.rows * self.quads(result), threads)
        bindings = [self.binding(result, written=True), *reads]
        values = {"ROWS": result.rows, "LANES": result.lanes, **values}
        self.emit(shader, step, values, bindings, groups, variants=lambda: self._variants(shader, others))

    def stored(self, value: Value, axis: int) -> View:
        """The value with `axis` along the lanes. It is copied only if it does not lie like that already."""
        if axis not in value.views:
            view = self.in_place(value, axis)
            value.views[axis] = view or self.copy(value, self.new_view(value.shape, axis))
        return value.views[axis]

    def in_place(self, value: Value, axis: int) -> View | None:
        if axis in value.views:
            return value.views[axis]
        term, *others = value.read()
        view = None if others else as_view(term, axis, self.vector)
        if view and view.pitch >= view.lanes and has_clean_padding(view, term.source, self.vector):
            return view
        return None

    def copy(self, value: Value, target: View) -> View:
        direct = value.views.get(target.axis)
        operands = [direct] if direct else self._few_terms(value, target.axis)
        self.elementwise("add", operands, target, self._copying(value))
        return target

    def operand(self, value: Value, result: View) -> View | Term:
        """The value as one operand of `elementwise`, broadcast to the result's shape."""
        if value.shape == result.shape and result.axis in value.views:
            return value.views[result.axis]
        if not value.views and len(value.terms) > 1:
            self.stored(value, max(result.axis - len(result.shape) + len(value.shape), 0))
        (term,) = value.read()
        return Term(term.source, np.broadcast_to(term.addresses, result.shape))

    def elementwise(
        self,
        operation: str,
        operands: Sequence[View | Term],
        result: View,
        step: Step,
        activations: tuple[Op | None, Op | None] = (None, None),
    ) -> None:
        readings: list[View | tuple[Block, Lookup]] = []
        for operand in operands:
            if isinstance(operand, View):
                readings.append(operand)
            elif view := as_view(operand, result.axis, self.vector):
                readings.append(view)
            else:
                readings.append((operand.source.block, as_lookup(operand.as_matrix(result.axis))))
        accesses, bindings = self._bind_operands(readings)
        values = {
            "OPERATION": constants.ARITHMETIC.index(operation),
            **constants.of_activations(*activations),
            **accesses,
        }
        self.emit_into(result, "elementwise", step, values, bindings)

    def upload(self, name: str, shape: Shape, result: View) -> Block:
        block = Block(Region.INPUT, 4 * math.prod(shape))
        step = Step(name, "Upload", (), "", shape, 0, block.nbytes)
        inner = math.prod(shape[result.axis + 1 :])
        self.emit_into(result, "upload", step, {"INNER": inner}, [Binding(block)])
        self.dispatches[-1] = replace(self.dispatches[-1], is_transfer=True)
        return block

    def download(self, value: Value) -> Block:
        """Layers that only move values cost nothing more here, and then make this one of the steps."""
        terms = self._few_terms(value, max(len(value.shape) - 1, 0))
        rows, lookups = _smallest_tables(terms, value.shape)
        accesses, bindings = self._bind_operands(
            [(term.source.block, lookup) for term, lookup in zip(terms, lookups, strict=True)]
        )
        size, is_transfer = math.prod(value.shape), not value.sources
        block = Block(Region.OUTPUT, 4 * size)
        self.emit(
            "download",
            self._copying(value),
            {"ROWS": rows, "LANES": size // rows, **accesses},
            [Binding(block, written=True), *bindings],
            ceil_div(size, self.threads),
            is_transfer=is_transfer,
        )
        return block

    def _variants(self, shader: str, spreads: Sequence[Spread]) -> Iterator[Variant]:
        usual = [count for count in (64, 128, 256) if count <= self.limits.invocations]
        for values, invocations in spreads:
            for threads in [int(values["THREADS"])] if "THREADS" in values else usual:
                constants = {**values, "THREADS": threads}
                words = (f"{name.lower()}{count}" for name, count in constants.items() if "_" not in name)
                yield Variant("_".join((shader, *words)), constants, ceil_div(invocations, threads))

    def _copying(self, value: Value) -> Step:
        sources, moved = value.take_sources(), 2 * math.prod(value.shape) * self.value_bytes
        kind = value.type if sources else "Copy"
        return Step(value.name, kind, sources or self.current_sources, "", value.shape, 0, moved)

    def _few_terms(self, value: Value, axis: int) -> list[Term]:
        """As many as a shader has operands: any more are joined beforehand."""
        terms, most = list(value.read()), len(OPERAND_NAMES)
        while len(terms) > most:
            partial = self.new_view(value.shape, axis)
            self.elementwise("add", terms[:most], partial, self._copying(replace(value)))
            terms = [*terms[most:], partial.term()]
        return terms

    def _bind_operands(
        self, readings: Sequence[View | tuple[Block, Lookup]]
    ) -> tuple[Mapping[str, int], list[Binding]]:
        accesses, bindings = {}, []
        tables: list[NDArray[np.int32]] = []
        for name, reading in zip(OPERAND_NAMES, readings, strict=False):
            if isinstance(reading, View):
                accesses[f"{name}_ACCESS"] = Access.DIRECT
                bindings.append(self.binding(reading))
            else:
                block, lookup = reading
                accesses[f"{name}_ACCESS"] = lookup.access
                bindings.append(Binding(block, offset=sum(map(len, tables))))
                tables.append(lookup.table)
        unused = bindings[0]
        bindings += [unused] * (len(OPERAND_NAMES) - len(bindings))
        return accesses, [*bindings, Binding(self.table(np.concatenate(tables))) if tables else unused]


def _smallest_tables(terms: Sequence[Term], shape: Shape) -> tuple[int, list[Lookup]]:
    """How many rows to cut the logical order into, and each term's table for that."""
    size = math.prod(shape)
    cuts = sorted({math.prod(shape[:axis]) for axis in range(len(shape) + 1)}, key=lambda n: n + size // n)
    for rows in cuts:  # the last is a single row or lane, which always separates
        lookups = [as_lookup(term.addresses.reshape(rows, -1)) for term in terms]
        if all(lookup.access != Access.BY_VALUE for lookup in lookups):
            break
    return rows, lookups
