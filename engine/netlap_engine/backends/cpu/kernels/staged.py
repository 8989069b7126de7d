"""Several kernels as one. A task takes a piece of the work through all of them, so that what they hand on
stays in the thread's scratch area, and so in its cache.
"""

from dataclasses import dataclass

from netlap_engine.backends.cpu.elements import Element
from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Index, Int, dot
from netlap_engine.backends.cpu.kernels.base import Kernel
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div


@dataclass(frozen=True)
class Place:
    """Where an argument of a stage lies, and how far it moves along each axis of the pieces."""

    home: str | int  # an argument of the whole, or an offset in scratch
    element: Element
    strides: tuple[int, ...]


@dataclass(frozen=True)
class Stage:
    kernel: Kernel
    places: tuple[Place, ...]  # for each of its arguments


@dataclass(frozen=True)
class Layer:
    """What `ByRows` knows of a stage. With a window, task y makes row y; without, the one task does a row."""

    height: int
    window: Window | None

    @property
    def reach(self) -> int:
        """Input rows under one of its own."""
        return self.window.span[0] if self.window else 1

    def first_input(self, y: Int) -> Int:
        return y * self.window.stride[0] - self.window.pads[0] if self.window else y


@dataclass(frozen=True)
class ByRows(Kernel):
    """Layers of an image network, each making a row only when the next one needs it.

    Of each image between them, scratch holds the few rows under the next window, as a ring. A piece's
    position is its row, and that row's place in the ring. A task makes `strip` rows of the last layer, and so
    repeats a few of its neighbour's in the earlier ones.
    """

    stages: tuple[Stage, ...]
    handed_on: int  # words of scratch, after which the stages have their own
    layers: tuple[Layer, ...]
    strip: int

    @property
    def name(self) -> str:
        return " > ".join(stage.kernel.name for stage in self.stages)

    @property
    def arguments(self) -> tuple[str, ...]:
        homes = (place.home for stage in self.stages for place in stage.places)
        return tuple(home for home in homes if isinstance(home, str))

    @property
    def scratch(self) -> int:
        return self.handed_on + max(stage.kernel.scratch for stage in self.stages)

    def _pointers(self, stage: Stage, at: dict[str, Pointer], position: list[Index]) -> dict[str, Pointer]:
        found = {"scratch": at["scratch"] + self.handed_on}
        for name, place in zip(stage.kernel.arguments, stage.places, strict=True):
            home = at[place.home] if isinstance(place.home, str) else at["scratch"] + place.home
            found[name] = home.to(place.element) + dot(position, place.strides)
        return found

    @property
    def tasks(self) -> int:
        return ceil_div(self.layers[-1].height, self.strip)

    def emit(self, code: Code, at: dict[str, Pointer], task: Int) -> None:
        made = [task * self.strip]
        for layer in self.layers[:0:-1]:
            made.insert(0, layer.first_input(made[0]).at_least(0))
        self._make(code, at, made, made[-1] + self.strip)

    def _make(self, code: Code, at: dict[str, Pointer], made: list[Int], stop: Int) -> None:
        """`made` is the next row of each layer up to one, which goes on until `stop`."""
        index, earlier = len(made) - 1, made[:-1]
        stage, layer = self.stages[index], self.layers[index]
        stop = stop.at_most(layer.height)
        with code.loop(made[-1], stop, 1, earlier) as y:
            if earlier:
                self._make(code, at, earlier, layer.first_input(y) + layer.reach)
            ring = self.layers[index + 1].reach if index + 1 < len(self.layers) else 1
            pointers = self._pointers(stage, at, [y, y % ring])
            stage.kernel.emit(code, pointers, y if layer.window else code.int(0))
        made[:] = [*earlier, stop.at_least(made[-1])]
