"""Trying an engine's settings, to find the one that its rounds should have."""

import math
from statistics import median

from netlap.measure.check.checking import check
from netlap.measure.engines.ncnn import NcnnEngine
from netlap.measure.protocol.orders import Method, RehearsalOrder, make_inputs
from netlap.measure.worker.loop import Timer
from netlap_engine import DeviceError

_METHOD = Method(seconds=0.2)


def winograd_pays(order: RehearsalOrder) -> bool:
    """A right output counts for more than speed."""
    workload, request, folder, expected = order.workload, order.request, order.folder, order.expected
    inputs, scores = make_inputs(workload), {}
    for winograd in (True, False):
        engine = NcnnEngine(winograd)
        try:
            engine.load(workload, request, folder)
        except DeviceError:
            return True  # the round itself will meet this too, and report it
        engine.compile(workload, request)
        timer = Timer(engine.run, inputs)
        timer.warm_up(_METHOD)
        milliseconds = median(timer.measure(_METHOD).samples_ms)
        verdict = check(timer.outputs, expected, request.precision)
        error = math.inf if verdict.error is None else verdict.error
        scores[winograd] = (error if verdict.verdict == "wrong" else 0.0, milliseconds)
        engine.close()
    engine.release_driver()
    return min(scores, key=scores.__getitem__)
