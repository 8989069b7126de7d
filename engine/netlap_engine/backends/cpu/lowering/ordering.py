"""What goes along one axis in order: running sums, the places of the best values, and the best boxes."""

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu.elements import FLOAT32, INT32, Element
from netlap_engine.backends.cpu.kernels.maps import Term
from netlap_engine.backends.cpu.kernels.reduction import RunningSum
from netlap_engine.backends.cpu.kernels.strided import Axis
from netlap_engine.backends.cpu.kernels.suppression import Suppress
from netlap_engine.backends.cpu.kernels.top_k import TopK
from netlap_engine.backends.cpu.lowering.elementwise import apply, constant, evaluate, walk
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.reductions import reduce_view, whole_lines
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.views import RowCount, View
from netlap_engine.graph import Node
from netlap_engine.ops.keep import Keep

# Of (value, best, place, no place): the place, if the value is the best or is a NaN.
_CANDIDATE = (
    Term(ops.Binary("equal"), (0, 1)),
    Term(ops.Where(), (4, 2, 3)),
    Term(ops.Binary("equal"), (0, 0)),
    Term(ops.Where(), (6, 5, 2)),
)


@lowers(ops.CumSum, when=any_type, writes_anywhere=True)
def running_sum(plan: CpuPlan, node: Node, op: ops.CumSum, output: View) -> None:
    steps = range(output.shape[op.axis])[:: -1 if op.reverse else 1]
    output, source = (view.part(op.axis, steps) for view in (output, plan.operand(node)))
    others, along, _ = whole_lines(output, source, op.axis)
    *outer, line = others or [Axis(1, (1, 1))]
    fields = walk(plan, outer, line, plan.machine.isa.lanes, along.size)
    plan.launch(RunningSum(**fields, along=along, exclusive=op.exclusive), output=output, source=source)


@lowers(ops.ArgMax, when=any_type, writes_anywhere=True)
def arg_max(plan: CpuPlan, node: Node, op: ops.ArgMax, output: View) -> None:
    """In three passes: the best value, the places that hold it, and the first or last of those."""
    source, axes = plan.operand(node), (op.axis,)
    element: Element = source.element if source.element.is_exact else FLOAT32
    best, found = (View.fresh(output.shape, source.order, element=each) for each in (element, INT32))
    reduce_view(plan, ops.Reduce("min" if op.smallest else "max", axes), best, source)
    size, after = source.shape[op.axis], len(source.shape) - 1 - op.axis
    places = constant(np.arange(size, dtype=np.int32).reshape(-1, *[1] * after))
    none = constant(np.array(0 if op.last else size - 1, np.int32))
    candidates = View.fresh(source.shape, source.order, element=INT32)
    evaluate(plan, candidates, [source, best, places, none], _CANDIDATE)
    reduce_view(plan, ops.Reduce("max" if op.last else "min", axes), found, candidates)
    apply(plan, output, [found], [ops.Cast("int64")])


@lowers(ops.TopK, when=any_type, writes_anywhere=True)
def top_k(plan: CpuPlan, node: Node, op: ops.TopK, output: View) -> None:
    source = plan.operand(node)
    fields = walk(plan, *whole_lines(output, source, op.axis), 8)
    plan.launch(TopK(**fields, count=op.k, largest=op.largest), output=output, source=source)


@lowers(Keep, when=any_type, writes_anywhere=True)
def keep(plan: CpuPlan, node: Node, op: Keep, output: View) -> None:
    corners, scores, *classes = map(plan.views.__getitem__, node.inputs)
    boxes, columns = scores.shape
    kernel = Suppress(
        op,
        boxes,
        columns,
        corners.strides,
        scores.strides,
        output.strides,
        classes[0].strides[0] if classes else None,
    )
    plan.launch(
        kernel,
        corners=corners,
        scores=scores,
        classes=classes[0] if classes else None,
        heap=View.fresh((2 * scores.size,), element=INT32),
        count=None if op.padded else View.contiguous(RowCount(1, node.name), (1,), INT32),
        output=output,
    )
