"""Collects a plan's dispatches, and shares out their work within a device's limits."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import constants, packing
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants, Dispatch, Kernel, Variant
from netlap_engine.backends.vulkan.plan.layout import (
    VECTOR_BYTES,
    Block,
    Region,
    Storage,
    Term,
    Value,
    View,
    power_of_two_within,
)
from netlap_engine.errors import UnsupportedError
from netlap_engine.rounding import ceil_div, round_up
from netlap_engine.weights import Computed, Shape, Weight

Spread = tuple[Constants, int]  # constants that share out a shader's work, and the invocations it then takes

_USE_DOT = ("conv_grouped", "conv_tiled", "dense")
_READ_QUADS = ("conv_depthwise", "conv_grouped")
_TRIED_AS_IMAGES = 3  # variants, besides the planner's choice


@dataclass
class Progress:
    dispatches: list[Dispatch] = field(default_factory=list)
    sources: tuple[str, ...] = ()  # the layers for whose sake copies are being made
    winograd_bytes: int = 0  # by which transformed weights exceed the plain ones


class Builder:
    """For shaders that read one kind of `storage`. Those for `reading` other kinds share its plan."""

    def __init__(self, limits: Limits, storage: Storage, progress: Progress | None = None) -> None:
        self.limits = limits
        self.storage = storage
        self.precision, self.vector, self.value_bytes = storage.precision, storage.vector, storage.bits // 8
        self.threads = power_of_two_within(min(limits.invocations, 128))  # for the shaders without tiles
        self.progress = progress or Progress()
        self.dispatches = self.progress.dispatches

    def reading(self, storage: Storage) -> "Builder":
        return Builder(self.limits, storage, self.progress)

    def new_view(self, shape: Shape, axis: int, storage: Storage | None = None) -> View:
        lanes, storage = shape[axis] if shape else 1, storage or self.storage
        pitch = round_up(lanes, storage.vector)
        block = Block(Region.ARENA, math.prod(shape) // lanes * pitch * storage.bits // 8)
        return View(block, shape, axis, 0, pitch, storage)

    def constant(self, weight: Weight, shape: Shape) -> Value:
        if grid := self.storage.grid:
            weight = Computed(weight.shape, ("codes", grid), lambda x: grid.steps(x) + grid.zero, weight)
        block = packing.pack_flat(weight, self.vector)
        view = View(block, (weight.size,), 0, 0, round_up(weight.size, self.vector), self.storage)
        return Value("constant", "Constant", shape, (Term(view, view.term().addresses.reshape(shape)),))

    def table(self, entries: NDArray[Any]) -> Block:
        return Block(Region.TABLES, entries.nbytes, lambda: [entries])

    def quads(self, view: View) -> int:
        """As QUADS in shaders/common.glsl."""
        return round_up(view.lanes, min(self.vector, view.storage.vector)) // 4

    def binding(self, view: View, written: bool = False) -> Binding:
        offset, pitch, width = (
            ceil_div(count, view.storage.vector) for count in (view.offset, view.pitch, view.lanes)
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
        settled = {"THREADS": self.threads, **constants.of_source(self.storage), **values}
        build = (
            "int8-dot"
            if self.storage.grid and self.limits.dot_product and shader in _USE_DOT
            else self.precision
        )
        kernel = Kernel(f"{shader}.{build}", tuple(sorted(settled.items())), shader.endswith("_matrices"))
        suffix = f"_{build}" if self.storage.grid else ""
        step = replace(step, kernel=(step.kernel or shader) + suffix)
        texel_bytes = self._texel_bytes(shader, bindings)

        def all_variants() -> Iterator[Variant]:
            own = [replace(each, name=each.name + suffix) for each in variants()]
            if not (texel_bytes and self.limits.textures):
                yield from own
            if texel_bytes:
                tried = [planned, *(own if self.limits.textures else own[:_TRIED_AS_IMAGES])]
                yield from (each.through_images(texel_bytes) for each in tried)

        planned = Variant(step.kernel, {}, groups)
        dispatch = Dispatch(kernel, tuple(bindings), groups, step, is_transfer, all_variants)
        if texel_bytes and self.limits.textures:
            dispatch = replace(dispatch.varied(planned.through_images(texel_bytes)), variants=all_variants)
        self.dispatches.append(dispatch)

    def _texel_bytes(self, shader: str, bindings: Sequence[Binding]) -> int:
        """Of the images as which the shader can read its source and its weights; 0 if it cannot."""
        size = {"conv_tiled": VECTOR_BYTES, **dict.fromkeys(_READ_QUADS, 4 * self.value_bytes)}.get(shader, 0)
        return size * all(each.block.nbytes <= size * self.limits.texels for each in bindings[1:3])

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
        values = {"ROWS": result.rows, "LANES": result.lanes, **constants.of_result(result.storage), **values}
        self.emit(shader, step, values, bindings, groups, variants=lambda: self._variants(shader, others))

    def _variants(self, shader: str, spreads: Sequence[Spread]) -> Iterator[Variant]:
        usual = [count for count in (64, 128, 256) if count <= self.limits.invocations]
        for values, invocations in spreads:
            for threads in [int(values["THREADS"])] if "THREADS" in values else usual:
                chosen = {**values, "THREADS": threads}
                words = (f"{name.lower()}{count}" for name, count in chosen.items() if "_" not in name)
                staged = ["shared"] * bool(values.get("TILE_HEIGHT"))
                yield Variant("_".join((shader, *staged, *words)), chosen, ceil_div(invocations, threads))
