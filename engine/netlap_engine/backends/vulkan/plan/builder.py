"""Collects a plan's dispatches, and shares out their work within a device's limits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import packing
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
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Shape, Weight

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

    def _variants(self, shader: str, spreads: Sequence[Spread]) -> Iterator[Variant]:
        usual = [count for count in (64, 128, 256) if count <= self.limits.invocations]
        for values, invocations in spreads:
            for threads in [int(values["THREADS"])] if "THREADS" in values else usual:
                constants = {**values, "THREADS": threads}
                words = (f"{name.lower()}{count}" for name, count in constants.items() if "_" not in name)
                yield Variant("_".join((shader, *words)), constants, ceil_div(invocations, threads))
