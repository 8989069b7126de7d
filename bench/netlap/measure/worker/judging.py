"""Computing the outputs that every engine is held to."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap.measure import engines
from netlap.measure.check import distances
from netlap.measure.check.expected import Expected, flat, tensors_to_judge
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.orders import ReferenceOrder, Workload, make_inputs
from netlap.shapes import Array
from netlap_engine.internal import inspection, verify

# Relative: a step of the type, and for fp32 the 16 that a long sum loses.
_ROUNDING = {"fp32": 2.0**-20, "fp16": 2.0**-10, "bf16": 2.0**-7, "int8": 2.0**-7}


def judge(order: ReferenceOrder) -> Expected:
    expected = _expected(order)
    if order.noise_of is None:
        return expected
    step = _ROUNDING[order.noise_of]
    trials = [_trial(order, _nudged(order.workload, sign * step), seed) for seed, sign in enumerate((1, -1))]
    outputs = (
        replace(
            output,
            noise=max(distances.error(flat(each[output.name]), output, order.noise_of) for each in trials),
        )
        for output in expected.outputs
    )
    return replace(expected, outputs=tuple(outputs))


def _expected(order: ReferenceOrder) -> Expected:
    workload = order.workload
    if order.engine is not None:
        engine = engines.find(order.engine)()
        return Expected.by(engine.judge_name or order.engine, engine.judge(workload))
    network, inputs = load_network(workload), make_inputs(workload)
    shapes, constants = workload.input_shapes, workload.constants
    graph = network.graph(input_shapes=shapes, outputs=workload.outputs, constants=constants)
    with inspection.without_timing_warning():
        runner = network.compile(
            "reference",
            precision=order.precision,
            input_shapes=shapes,
            outputs=tensors_to_judge(graph),
            constants=constants,
        )
    with runner:
        return Expected.of(graph, runner.run({name: inputs[name] for name in graph.inputs}))


def _trial(order: ReferenceOrder, workload: Workload, seed: int) -> Mapping[str, Array]:
    """Outputs that a right engine could give."""
    if order.engine is not None:
        return engines.find(order.engine)().judge(workload)
    graph = load_network(workload).graph(
        input_shapes=workload.input_shapes, outputs=workload.outputs, constants=workload.constants
    )
    return verify.run_with_inexact_sums(graph, make_inputs(workload), seed)


def _nudged(workload: Workload, step: float) -> Workload:
    """With each float input moved up or down by up to that share of itself. The reverse step undoes it."""
    random, given = np.random.default_rng(0), dict(workload.given)
    for name, array in make_inputs(workload).items():
        if array.dtype.kind == "f" and name not in workload.constants and array.ndim:
            given[name] = (array * (1 + step * random.uniform(-1, 1, array.shape))).astype(array.dtype)
    return replace(workload, given=given)
