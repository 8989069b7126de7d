"""Products of codes whose zero point is computed. The int8 kernels run them, whatever the precision.

Those start each sum from "bias" and end with "scale" and "shift", which small kernels here fill beforehand.
"""

from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.elements import FLOAT32, INT32, Element
from netlap_engine.backends.cpu.kernels.arithmetic import (
    Arithmetic,
    Integer,
    Pmaddubsw,
    Pmaddwd,
    arithmetic_for,
)
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.finish import ENDS, Finish
from netlap_engine.backends.cpu.lowering.elementwise import apply, as_pixels, as_rows, constant, surround
from netlap_engine.backends.cpu.lowering.jobs import ProductJob
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.lowering.products import windowed_product
from netlap_engine.backends.cpu.lowering.registry import any_type, lowers
from netlap_engine.backends.cpu.rescaled import Rescaled
from netlap_engine.backends.cpu.views import View, channels_last
from netlap_engine.graph import Graph, Node, Op
from netlap_engine.ops.integer import IntegerProduct
from netlap_engine.weights import Weight


def multiplies_codes(graph: Graph) -> bool:
    return any(isinstance(node.op, IntegerProduct) for node in graph.nodes)


@lowers(ops.IntegerLinear, ops.IntegerConv, Rescaled, when=any_type)
def integer_product(plan: CpuPlan, node: Node, op: IntegerProduct | Rescaled, output: View) -> None:
    product, weight = op.product if isinstance(op, Rescaled) else op, node.weights["weight"]
    arithmetic = replace(_arithmetic(plan, weight), rescales=isinstance(op, Rescaled))
    codes, zero = (_as_operand(plan, plan.operand(node, index), arithmetic.inputs) for index in (0, 1))
    zero, filters, added = zero.split(()), weight.shape[0], node.epilogue.residual
    ends = {**dict.fromkeys(ENDS), **_by_filter(plan, node, zero)}
    if isinstance(product, ops.IntegerConv):
        source, window, groups = (
            _padded(plan, codes, zero, product.window),
            replace(product.window, pads=(0,) * 4),
            product.groups,
        )
        residual = None if added is None else as_pixels(plan, plan.views[added], evenly_spaced=True)
        pitch, residual_pitch = output.image.pixel, residual.image.pixel if residual else None
        size = output.shape[-2], output.shape[-1]
    else:
        rows, window, groups = as_rows(plan, codes, weight.shape[1]), ops.Window((1, 1)), 1
        source, size = rows.transposed((1, 0)).split((rows.shape[1], 1, rows.shape[0])), (1, rows.shape[0])
        residual = None if added is None else as_rows(plan, plan.views[added], filters)
        pitch, residual_pitch = (
            output.split((size[1], filters)).strides[0],
            residual.strides[0] if residual else None,
        )
    first, final = node.epilogue.activation, node.epilogue.final
    assert isinstance(first, ops.Activation | None) and isinstance(final, ops.Activation | None)
    ends |= {
        "residual": residual,
        "output": output if arithmetic.rescales else replace(output, element=FLOAT32),
    }
    machine = replace(plan.machine, arithmetic=arithmetic)
    job = ProductJob(machine, source, weight, Finish(pitch, first, residual_pitch, final), ends)
    windowed_product(plan, window, groups, source, job, size)


def _arithmetic(plan: CpuPlan, weight: Weight) -> Integer:
    arithmetic: Arithmetic = arithmetic_for(plan.machine.isa, "int8")
    assert isinstance(arithmetic, Integer)
    could_saturate = (np.abs(slab).max() > Pmaddubsw.largest_weight for _, slab in weight.slabs())
    is_faster = isinstance(arithmetic, Pmaddwd) and arithmetic.lanes > 4
    return Pmaddubsw(arithmetic.isa) if is_faster and not any(could_saturate) else arithmetic


def _as_operand(plan: CpuPlan, codes: View, element: Element) -> View:
    """In the type that the arithmetic takes, and in the arena. A change of sign moves all by 128."""
    if codes.element == element and codes.is_in_arena:
        return codes
    key = ("codes", codes, element, plan.guards)
    if key not in plan.rearranged:
        plan.rearranged[key] = result = View.fresh(codes.shape, codes.order, element=element)
        steps: list[Op | str] = [ops.Cast(element.name)]
        if codes.element.dtype.kind == element.dtype.kind:
            apply(plan, result, [codes], steps)
        else:
            apply(
                plan, result, [codes, constant(np.array(128, np.uint8))], [ops.Cast("uint8"), "xor", *steps]
            )
    return plan.rearranged[key]


def _padded(plan: CpuPlan, codes: View, zero: View, window: ops.Window) -> View:
    """The kernel's own padding is a constant."""
    if not any(window.pads):
        return as_pixels(plan, codes)
    pads = [*[(0, 0)] * (len(codes.shape) - 2), window.pads[0::2], window.pads[1::2]]
    shape = tuple(size + sum(pair) for size, pair in zip(codes.shape, pads, strict=True))
    result = View.fresh(shape, channels_last(len(shape)), element=codes.element)
    surround(plan, result, codes, pads, zero)
    return result


def _by_filter(plan: CpuPlan, node: Node, zero: View) -> dict[str, View]:
    weight = node.weights["weight"]
    filters = range(weight.shape[0])

    def fresh(element: Element) -> View:
        """With room after it, since it is read in whole vectors."""
        return View.fresh((len(filters) + LINE,), element=element).part(0, filters)

    ends = {"bias": fresh(INT32)}
    apply(
        plan,
        ends["bias"],
        [zero, packing.compensation(weight, 1).part(0, filters)],
        [ops.Cast("int32"), "mul"],
    )
    if isinstance(node.op, Rescaled):
        operands = dict(zip(node.op.steps, (plan.views[name] for name in node.inputs[2:]), strict=True))
        for name, kind, otherwise in (("scale", "mul", 1), ("shift", "add", 0)):
            operand = operands.get(kind) or constant(np.array(otherwise, np.float32))
            ends[name] = fresh(FLOAT32)
            apply(plan, ends[name], [operand.split((operand.size,))])
    return ends
