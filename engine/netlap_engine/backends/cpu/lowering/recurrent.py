"""Recurrent layers. They compute in float32 whatever the precision, since errors grow from step to step."""

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.recurrent import Recurrence, Steps
from netlap_engine.backends.cpu.kernels.tile import Tile, fits
from netlap_engine.backends.cpu.lowering.elementwise import apply, constant, rearranged
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node
from netlap_engine.ops.recurrent import GATES
from netlap_engine.rounding import ceil_div

MOST_ROWS = 4
MOST_VECTORS = 8


@lowers(ops.Recurrent, when=any_type)
def recurrent(plan: CpuPlan, node: Node, op: ops.Recurrent, output: View) -> None:
    sums, *states = (plan.views[name] for name in node.inputs)
    lengths = states.pop() if len(states) > op.states else None
    sums = sums if sums.strides[2] == 1 else rearranged(plan, sums, range(3))
    (steps, batch, _), cells, width = sums.shape, states[-1].shape[1], states[0].shape[1]
    if width != cells:
        apply(plan, output, [constant(np.zeros((), np.float32))])
    for step, state in enumerate(states, steps):
        apply(plan, output.sliced([range(step, step + 1), *map(range, state.shape)]), [state])

    arithmetic = Arithmetic(plan.machine.isa)
    tile = _tile(arithmetic, ceil_div(batch, plan.machine.threads), cells)
    weights = {"bias": packing.vector(node.weights.get("bias"), cells), "peepholes": None, "projection": None}
    if peepholes := node.weights.get("peepholes"):
        weights["peepholes"] = packing.vector(peepholes, 3 * cells)
    if projection := node.weights.get("projection"):
        weights["projection"] = packing.panels(projection, cells, 1, tile.columns, arithmetic, cells)
    weights["weights"] = packing.panels(
        node.weights["weight"], width, GATES[op.kind], tile.columns, arithmetic, width
    )
    kernel = Recurrence(
        op,
        steps,
        batch,
        cells,
        width,
        Steps(*sums.strides[:2]),
        Steps(*output.strides[:2]),
        tile,
        lengths_apart=lengths.strides[0] if lengths else None,
        has_peepholes=bool(peepholes),
        has_projection=bool(projection),
    )
    plan.launch(kernel, sums=sums, lengths=lengths, output=output, **weights)


def _tile(arithmetic: Arithmetic, batch: int, cells: int) -> Tile:
    """The widest that wastes little. One row uses each weight once, so those need no registers."""
    rows, needed = min(batch, MOST_ROWS), ceil_div(cells, arithmetic.lanes)
    most = max(n for n in range(1, MOST_VECTORS + 1) if rows == 1 or n == 1 or fits(arithmetic, rows, n))
    return Tile(rows, ceil_div(needed, ceil_div(needed, most)) * arithmetic.lanes)
