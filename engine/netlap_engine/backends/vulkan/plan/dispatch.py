"""One run of one shader, as data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan.layout import Block
from netlap_engine.weights import Weight

Constants = Mapping[str, int | float]


@dataclass(frozen=True)
class Kernel:
    """What makes a pipeline. Constants have the names that they have in the shader."""

    shader: str  # such as "pool.fp16"
    constants: tuple[tuple[str, int | float], ...]
    full_subgroups: bool = False
    texel_bytes: int = 0  # unless 0, it reads its source and its weights through images

    @property
    def binary(self) -> str:
        return self.shader + ".texels" * bool(self.texel_bytes)


@dataclass(frozen=True)
class Binding:
    block: Block
    offset: int = 0  # this and the pitch are the shader's `Place`
    pitch: int = 0
    written: bool = False
    width: int = 0  # the vectors of each row that are used; 0 if any part of the block may be

    def may_overlap(self, other: Binding) -> bool:
        """Given one block. The parts of a concatenation do not, although their rows are interleaved."""
        if not (self.width and other.width and self.pitch == other.pitch > 0):
            return True
        distance = (other.offset - self.offset) % self.pitch
        return not self.width <= distance <= self.pitch - other.width


@dataclass(frozen=True, eq=False)
class Variant:
    """Another way to spread a dispatch's work, which the tuner may find faster."""

    name: str
    constants: Constants
    groups: int
    scratch: Callable[[], tuple[Binding, ...]] = tuple  # makes the last bindings anew for each user
    texel_bytes: int = 0

    def through_images(self, texel_bytes: int) -> Variant:
        return replace(self, name=f"{self.name}_images", texel_bytes=texel_bytes)


@dataclass(frozen=True, eq=False)
class Dispatch:
    kernel: Kernel
    bindings: tuple[Binding, ...]
    groups: int
    step: Step
    is_transfer: bool = False  # it only converts an input or output, and is not one of the program's steps
    variants: Callable[[], Iterable[Variant]] = tuple

    def varied(self, variant: Variant) -> Dispatch:
        constants = tuple(sorted({**dict(self.kernel.constants), **variant.constants}.items()))
        scratch = variant.scratch()
        return Dispatch(
            replace(self.kernel, constants=constants, texel_bytes=variant.texel_bytes),
            (*self.bindings[: len(self.bindings) - len(scratch)], *scratch),
            variant.groups,
            replace(self.step, kernel=variant.name),
        )


@dataclass(frozen=True)
class Indices:
    """An integer tensor, which the host checks against an axis and sends as it is."""

    name: str
    block: Block
    size: int  # of the axis
    layer: str
    known: Weight | None  # if it is a constant, and no input


@dataclass(frozen=True)
class GpuPlan:
    dispatches: tuple[Dispatch, ...]  # in an order in which they can run
    inputs: Mapping[str, Block]  # those that are read
    outputs: Mapping[str, Block]
    indices: tuple[Indices, ...] = ()
