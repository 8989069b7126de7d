"""The ways to make a row of a product's left matrix in scratch, where it does not lie ready."""

from dataclasses import dataclass

from netlap_engine.backends.cpu.emit.code import Code
from netlap_engine.backends.cpu.emit.pointers import Pointer
from netlap_engine.backends.cpu.emit.values import Int
from netlap_engine.backends.cpu.kernels.base import Image
from netlap_engine.backends.cpu.kernels.strided import Strided
from netlap_engine.ops import Window


@dataclass(frozen=True)
class Gather:
    """Row m of the left matrix is output pixel m's window: tap by tap, `source.channels` values each."""

    source: Image
    window: Window
    output_width: int

    name = "gather"

    def emit(self, code: Code, at: dict[str, Pointer], pixel: Int, row: Pointer, length: int) -> None:
        """One row, filled up with zeros to `length`."""
        image, source, window = at["a"], self.source, self.window
        top = pixel // self.output_width * window.stride[0] - window.pads[0]
        left = pixel % self.output_width * window.stride[1] - window.pads[1]
        run, depth = window.kernel[1] * source.channels, window.taps * source.channels
        (row + depth).copy_from(None, length - depth)
        if (
            window.kernel[1] == 1
            or window.dilation[1] * source.pixel != source.channels
            or source.channel != 1
        ):
            self._tap_by_tap(code, image, top, left, row)
            return
        rows, columns = max(0, source.height - window.span[0] + 1), max(0, source.width - window.span[1] + 1)
        inside = top.within(rows) & left.within(columns)
        with code.when(inside), code.loop(0, window.kernel[0]) as ky:  # a row of taps is one run in memory
            (row + ky * run).copy_from(image + source.offset(top + ky * window.dilation[0], left), run)
        with code.when(~inside):
            self._tap_by_tap(code, image, top, left, row)

    def _tap_by_tap(self, code: Code, image: Pointer, top: Int, left: Int, row: Pointer) -> None:
        source, window = self.source, self.window
        with code.loop(0, window.kernel[0]) as ky, code.loop(0, window.kernel[1]) as kx:
            y, x = top + ky * window.dilation[0], left + kx * window.dilation[1]
            into = row + (ky * window.kernel[1] + kx) * source.channels
            inside = y.within(source.height) & x.within(source.width)
            with code.when(inside):
                into.copy_from(image + source.offset(y, x), source.channels, source.channel)
            if any(window.pads):
                with code.when(~inside):
                    into.copy_from(None, source.channels)


@dataclass(frozen=True)
class Prologue:
    """Row m is what a kernel for whole lines makes of the source's row m or, if it `picks`, row "order"[m].

    The kernel's arguments after its output and its source are the same for all rows.
    """

    kernel: Strided
    pitch: int
    picks: bool

    @property
    def name(self) -> str:
        return "picked_" * self.picks + self.kernel.name

    @property
    def arguments(self) -> tuple[str, ...]:
        return (*(f"row_{name}" for name in self.kernel.arguments[2:]), *["order"] * self.picks)

    def emit(self, code: Code, at: dict[str, Pointer], pixel: Int, row: Pointer, length: int) -> None:
        line, own = self.kernel.line, {name: at[f"row_{name}"] for name in self.kernel.arguments[2:]}
        source = at["a"] + ((at["order"] + pixel).load_int() if self.picks else pixel) * self.pitch
        (row + line.size).copy_from(None, length - line.size)
        self.kernel.visit(code, own, [row, source, *own.values()][: len(line.strides)], code.int(0))
