"""Gathers launches into the stages of one kernel."""

from collections.abc import Mapping

from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.staged import ByRows, Place, Stage
from netlap_engine.backends.cpu.lowering.plan import Launch
from netlap_engine.backends.cpu.views import Buffer, View
from netlap_engine.rounding import round_up


class Staging:
    def __init__(self, handed_on: Mapping[Buffer, int]) -> None:
        """`handed_on` has the buffers that move to scratch, and the words that each needs there."""
        self.stages: tuple[Stage, ...] = ()
        self.words = 0
        self._views: list[View | None] = []
        self._offsets = {}
        for buffer, words in handed_on.items():
            self._offsets[buffer] = self.words
            self.words += round_up(words, LINE)

    def add(self, launch: Launch, strides: Mapping[str, tuple[int, ...]]) -> None:
        """`strides` are for the arguments that move from piece to piece."""
        places = [
            Place(self._home(view), view.element if view else FLOAT32, strides.get(name, (0, 0)))
            for name, view in zip(launch.kernel.arguments, launch.arguments, strict=True)
        ]
        self.stages += (Stage(launch.kernel, tuple(places)),)

    def launch(self, kernel: ByRows) -> Launch:
        return Launch(kernel, tuple(self._views))

    def _home(self, view: View | None) -> str | int:
        if view is None:
            return 0
        if view.buffer in self._offsets:
            return self._offsets[view.buffer]
        self._views.append(view)
        return f"argument{len(self._views)}"
