"""Dispatches of the two shaders that multiply in tiles."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan import constants, costs, tiling
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding, Constants, Variant
from netlap_engine.backends.vulkan.plan.layout import Block, Region, View


@dataclass(frozen=True)
class Piece:
    """The filters of one dispatch: all of them, unless their weights are too large to bind at once."""

    result: View
    step: Step
    constants: Constants
    reads: Sequence[Binding]  # source, weights, bias, residual


def emit_tiles(
    builder: Builder, problem: tiling.Problem, piece: Piece, values: Constants, order: Binding | None = None
) -> None:
    result = builder.binding(piece.result, written=True)

    def variant(tiles: tiling.Tiling) -> Variant:
        def scratch() -> tuple[Binding, ...]:
            if tiles.split == 1:
                return (result, result) if tiles.matrix else ()
            quads = problem.batch * problem.rows * builder.quads(piece.result)
            partials = Block(Region.ARENA, 16 * tiles.split * quads)
            arrivals = builder.table(np.zeros(tiles.tiles(problem), np.uint32))
            return Binding(partials, written=True), Binding(arrivals, written=True)

        groups = tiles.tiles(problem) * tiles.split
        return Variant(tiles.name, tiles.constants(problem, builder.limits), groups, scratch)

    chosen, _ = costs.choose(problem, builder.limits, builder.precision)
    planned = variant(chosen)
    sizes = {"ROWS": problem.rows, "LANES": problem.filters, **constants.of_result(piece.result.storage)}
    builder.emit(
        chosen.shader,
        replace(piece.step, kernel=planned.name),
        {**sizes, **piece.constants, **values, **planned.constants},
        [result, *piece.reads, order or piece.reads[0], *planned.scratch()],
        planned.groups,
        variants=lambda: map(variant, costs.runners_up(problem, builder.limits, builder.precision)),
    )
