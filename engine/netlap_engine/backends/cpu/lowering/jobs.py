"""What all product kernels share: the arithmetic, the weights, and the way from a sum to the output."""

import math
from dataclasses import dataclass, replace

import numpy as np

from netlap_engine import ops
from netlap_engine.backends.cpu import packing
from netlap_engine.backends.cpu.chains import Chain
from netlap_engine.backends.cpu.elements import Prescaled
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.finish import ENDS, Ending, Finish
from netlap_engine.backends.cpu.lowering.elementwise import as_rows
from netlap_engine.backends.cpu.lowering.plan import CpuPlan
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.views import View
from netlap_engine.graph import Node
from netlap_engine.weights import Array, Computed, Quantized, Weight


@dataclass(frozen=True)
class ProductJob:
    machine: Machine  # with the arithmetic of this product
    source: View
    weight: Weight  # its codes, for an integer one
    finish: Finish
    ends: dict[str, View | None]

    @property
    def arithmetic(self) -> Arithmetic:
        return self.machine.arithmetic

    @property
    def output(self) -> View:
        assert self.ends["output"]
        return self.ends["output"]

    def computing_in(self, arithmetic: Arithmetic) -> "ProductJob":
        return replace(self, machine=replace(self.machine, arithmetic=arithmetic))


def job_for(plan: CpuPlan, node: Node, finish: Finish, **ends: View | None) -> ProductJob:
    """`finish` has the pitches of `ends`, and gets the node's activations here."""
    first, final = node.epilogue.activation, node.epilogue.final
    assert isinstance(first, ops.Activation | ops.Quantize | None)
    assert isinstance(final, ops.Activation | Chain | None)
    weight, bias, source = node.weights["weight"], node.weights.get("bias"), plan.operand(node).element
    operands = [_by_pixel_and_filter(plan, node, name) for name in node.epilogue.operands]
    if isinstance(final, Chain):
        ending = Ending(final.terms, tuple((view.strides[0], view.strides[1]) for view in operands))
        finish = replace(finish, activation=first, final=ending)
        ends |= zip(ending.arguments, operands, strict=True)
    else:
        finish = replace(finish, activation=first, final=final)
    job = ProductJob(plan.machine, plan.operand(node), weight, finish, {**dict.fromkeys(ENDS), **ends})
    filters = weight.shape[0]
    if not (source.grid and isinstance(weight, Quantized)):
        job.ends["bias"] = packing.vector(bias, filters)
        return job.computing_in(Arithmetic(plan.machine.isa)) if job.arithmetic.totals.is_integer else job

    job, factor = _in_output_steps(replace(job, source=job.source.unscaled, weight=weight.codes))
    job.ends["bias"] = packing.compensation(weight.codes, source.zero)
    job.ends["scale"] = packing.vector(_times(weight.steps, factor / source.grid.scale), filters)
    job.ends["shift"] = packing.vector(bias and _times(bias, factor), filters)
    return job


def _by_pixel_and_filter(plan: CpuPlan, node: Node, name: str) -> View:
    """An operand of the node's epilogue as a matrix, along each axis of which it may stand still."""
    shape = plan.views[node.name].shape
    view, axis = plan.views[name], node.op.filter_axis(shape)
    view = view.split((1,) * (len(shape) - len(view.shape)) + view.shape)
    order = (*(each for each in range(len(shape)) if each != axis), axis)
    matrix = as_rows(plan, view.transposed(order), view.shape[axis])
    return matrix.broadcast((math.prod(shape) // shape[axis], shape[axis]))


def _times(weight: Weight, factor: float) -> Weight:
    def product(values: Array) -> Array:
        return np.multiply(values, factor, dtype=np.float64).astype(np.float32)

    return Computed(weight.shape, ("times", factor), product, weight)


def _in_output_steps(job: ProductJob) -> tuple[ProductJob, float]:
    """The job for sums that come multiplied by the returned factor, the output's scale where that can be.

    Storing then only rounds, and a last ReLU or clip is just a narrower range of codes.
    """
    finish, grid, residual = job.finish, job.output.element.grid, job.ends["residual"]
    activations = [finish.activation, finish.final]
    if not grid or (residual and not residual.element.grid) or not all(map(_can_scale, activations)):
        return job, 1.0
    low, high = grid.low, grid.high
    last = 1 if residual or finish.final else 0
    if isinstance(limit := activations[last], ops.Activation) and limit.kind != "leaky":
        bounds = (0, np.inf) if limit.kind == "relu" else (limit.alpha, limit.beta)
        low, high = (int(steps) + grid.zero for steps in grid.steps(np.array(bounds, np.float32)))
        activations[last] = None
    first, final = (
        replace(each, alpha=each.alpha * grid.scale, beta=each.beta * grid.scale)
        if isinstance(each, ops.Activation) and each.kind == "clip"
        else each
        for each in activations
    )
    assert not isinstance(first, Ending) and not isinstance(final, ops.Quantize)
    ends = {**job.ends, "output": job.output.on(Prescaled(zero=grid.zero, low=low, high=high))}
    if residual and (own := residual.element.grid):
        ends["residual"] = residual.on(replace(own, scale=own.scale / grid.scale))
    return replace(job, finish=replace(finish, activation=first, final=final), ends=ends), grid.scale


def _can_scale(activation: ops.Activation | ops.Quantize | Ending | None) -> bool:
    if isinstance(activation, ops.Activation):
        return activation.kind in ("relu", "leaky") or (
            activation.kind == "clip" and activation.alpha <= activation.beta
        )
    return activation is None
