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
from netlap_engine.internal import inspection

# Relative: a step of the type, and for fp32 the 16 that a long sum loses.
_ROUNDING = {"fp32": 2.0**-20, "fp16": 2.0**-10, "bf16": 2.0**-7, "int8": 2.0**-7}


def judge(order: ReferenceOrder) -> Expected:
    def run(workload: Workload) -> tuple[Expected, Mapping[str, Array]]:
        if order.engine is None:
            return _by_reference(workload, order.precision)
        engine = engines.find(order.engine)()
        outputs = engine.judge(workload)
        return Expected.by(engine.judge_name or order.engine, outputs), outputs

    expected, _ = run(order.workload)
    if order.noise_of is None:
        return expected
    trials = [run(_nudged(order.workload, sign * _ROUNDING[order.noise_of]))[1] for sign in (1, -1)]
    outputs = (
        replace(
            output,
            noise=max(distances.error(flat(each[output.name]), output, order.noise_of) for each in trials),
        )
        for output in expected.outputs
    )
    return replace(expected, outputs=tuple(outputs))


def _by_reference(workload: Workload, precision: str) -> tuple[Expected, Mapping[str, Array]]:
    network, inputs = load_network(workload), make_inputs(workload)
    shapes, constants = workload.input_shapes, workload.constants
    graph = network.graph(input_shapes=shapes, outputs=workload.outputs, constants=constants)
    with inspection.without_timing_warning():
        runner = network.compile(
            "reference",
            precision=precision,
            input_shapes=shapes,
            outputs=tensors_to_judge(graph),
            constants=constants,
        )
    with runner:
        tensors = runner.run({name: inputs[name] for name in graph.inputs})
    return Expected.of(graph, tensors), tensors


def _nudged(workload: Workload, step: float) -> Workload:
    """With each float input moved up or down by up to that share of itself. The reverse step undoes it."""
    random, given = np.random.default_rng(0), dict(workload.given)
    for name, array in make_inputs(workload).items():
        if array.dtype.kind == "f" and name not in workload.constants and array.ndim:
            given[name] = (array * (1 + step * random.uniform(-1, 1, array.shape))).astype(array.dtype)
    return replace(workload, given=given)
