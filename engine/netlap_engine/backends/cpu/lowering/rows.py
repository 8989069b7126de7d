"""Joins light convolutions in a row into one kernel, where the images between them would not stay in cache.

Depthwise and narrow 1x1 layers do so little with each value that moving it to L3 and back takes longer.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from netlap_engine.backends.base import Step
from netlap_engine.backends.cpu.kernels.base import LINE, Kernel
from netlap_engine.backends.cpu.kernels.depthwise import Depthwise
from netlap_engine.backends.cpu.kernels.finish import Ending
from netlap_engine.backends.cpu.kernels.gemm import Blocking, Gemm
from netlap_engine.backends.cpu.kernels.left_rows import Gather
from netlap_engine.backends.cpu.kernels.staged import ByRows, Layer
from netlap_engine.backends.cpu.kernels.stem import Stem
from netlap_engine.backends.cpu.lowering import costs
from netlap_engine.backends.cpu.lowering.plan import Launch
from netlap_engine.backends.cpu.lowering.staging import Staging
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.views import Buffer, Packed, View
from netlap_engine.rounding import round_up

Work = tuple[Step, Sequence[Launch]]
LONGEST_CHAIN = 12
MOST_REPEATED = 0.125  # of a layer's rows, where the strips of two threads meet


@dataclass(frozen=True)
class _Link:
    """A step whose kernel can work row by row, planned for that."""

    step: Step
    launch: Launch
    layer: Layer

    @property
    def source(self) -> View:
        return self.views[self.launch.kernel.arguments[0]]

    @property
    def views(self) -> dict[str, View]:
        named = zip(self.launch.kernel.arguments, self.launch.arguments, strict=True)
        return {name: view for name, view in named if view}

    @property
    def ring_words(self) -> int:
        """For its source. Integer products read a little beyond a row."""
        return self.source.element.words(self.layer.reach * self.source.image.row) + LINE


def join_rows(work: Sequence[Work], machine: Machine) -> list[Work]:
    """A chain takes the place of its last step."""
    uses = Counter(
        view.buffer for _, launches in work for each in launches for view in each.arguments if view
    )
    chains: dict[Buffer, tuple[int, list[_Link]]] = {}  # by the buffer that each ends in
    joined = dict(enumerate(work))
    for index, (step, launches) in enumerate(work):
        if len(launches) > 1 or not (link := _link(step, launches[0])):
            continue
        previous, before = chains.get(link.source.buffer, (0, []))
        before = before if len(before) < LONGEST_CHAIN else []
        chain = [*before, link]
        if before and uses[link.source.buffer] == 2 and _reads_whole(*chain[-2:]) and _pays(chain, machine):
            del joined[previous]
            joined[index] = _as_one(chain, machine)
        else:
            chain = [link]
        chains[link.views["output"].buffer] = index, chain
    return list(joined.values())


def _link(step: Step, launch: Launch) -> _Link | None:
    source, output, kernel = launch.arguments[0], launch.arguments[-1], launch.kernel
    if launch.wanted or not (
        source and output and len(output.shape) >= 3 and math.prod(output.shape[:-3]) == 1
    ):
        return None
    by_row: Kernel | None = None
    window = None
    if isinstance(kernel, Depthwise) and kernel.group == 1:
        channels = round_up(kernel.output.channels, kernel.arithmetic.lanes)
        by_row, window = replace(kernel, band=1, channels=channels), kernel.window
    elif isinstance(kernel, Stem) and not kernel.pooled:
        by_row, window = replace(kernel, band=1), kernel.window
    elif type(kernel) is Gemm and source.shape[-2:] == output.shape[-2:] and step.type == "Conv":
        by_row = _for_one_row(kernel, output.image.width)
    if by_row is None:
        return None
    return _Link(step, replace(launch, kernel=by_row), Layer(output.image.height, window))


def _for_one_row(kernel: Gemm, width: int) -> Gemm | None:
    if isinstance(kernel.a, Gather) or kernel.batches or kernel.finish.sums:
        return None
    tile = costs.tile_for_few_rows(
        kernel.arithmetic, kernel.blocking.tile, width, kernel.columns, kernel.depth
    )
    if tile is None:
        return None
    sizes = round_up(width, tile.rows), round_up(kernel.columns, tile.columns), kernel.blocking.depth
    return replace(kernel, rows=width, blocking=Blocking(tile, *sizes))


def _strip(chain: Sequence[_Link], machine: Machine) -> int:
    last = chain[-1].views["output"].image
    return machine.per_task(last.height, last.width * last.channels)


def _reads_whole(before: _Link, link: _Link) -> bool:
    made, read = before.views["output"], link.source
    makes_more = {"twin", "sums"} & before.views.keys()  # which steps before the chain's last may read
    return made.image == read.image and made.offset == read.offset == 0 and not makes_more


def _pays(chain: Sequence[_Link], machine: Machine) -> bool:
    handed_on, l2 = chain[-1].source.buffer, machine.caches.l2
    constants = (view.buffer for link in chain for view in link.views.values())
    words = sum(each.size for each in constants if isinstance(each, Packed))
    words += sum(link.ring_words for link in chain[1:])
    rows = needed = _strip(chain, machine)
    for window in filter(None, (link.layer.window for link in chain[:0:-1])):
        rows, needed = rows * window.stride[0], (needed - 1) * window.stride[0] + window.span[0]
    repeats_little = machine.threads == 1 or needed <= rows * (1 + MOST_REPEATED)
    return 4 * handed_on.size > machine.threads * l2 // 2 and 4 * words <= l2 * 3 // 4 and repeats_little


def _as_one(chain: Sequence[_Link], machine: Machine) -> Work:
    rings = {link.source.buffer: link.ring_words for link in chain[1:]}
    staging = Staging(rings)
    for link in chain:
        staging.add(*_in_rings(link, rings))
    layers = tuple(link.layer for link in chain)
    kernel = ByRows(staging.stages, staging.words, layers, _strip(chain, machine))
    spared = sum(2 * link.source.size * link.source.element.size for link in chain[1:])
    step = replace(
        chain[-1].step,
        sources=tuple(dict.fromkeys(layer for link in chain for layer in link.step.sources)),
        kernel=kernel.name,
        flops=sum(link.step.flops for link in chain),
        bytes=sum(link.step.bytes for link in chain) - spared,
    )
    return step, [staging.launch(kernel)]


def _in_rings(link: _Link, rings: dict[Buffer, int]) -> tuple[Launch, dict[str, tuple[int, ...]]]:
    """The launch, and how its images move with a row's number and with its place in the ring."""
    launch, views = link.launch, link.views
    kernel, output = launch.kernel, views["output"]
    strides: dict[str, tuple[int, ...]] = {}
    if isinstance(kernel, Depthwise | Stem):  # they find a row by themselves
        if link.source.buffer in rings:
            launch = replace(
                launch, kernel=replace(kernel, source=replace(kernel.source, ring=link.layer.reach))
            )
        if output.buffer in rings:
            strides["output"] = -output.image.row, output.image.row
        return launch, strides
    for name in views.keys() & {"a", "residual", "twin", "output"}:
        row = views[name].image.row
        strides[name] = (row, 0) if views[name].buffer not in rings else (0, row * (name == "output"))
    if isinstance(kernel, Gemm) and isinstance(ending := kernel.finish.final, Ending):
        strides |= {
            name: (pixel * kernel.rows, 0)
            for name, (pixel, _) in zip(ending.arguments, ending.strides, strict=True)
        }
    return launch, strides
