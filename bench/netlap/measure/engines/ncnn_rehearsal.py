"""ncnn's rehearsal on a GPU, in a process of its own before the first that is timed.

A process that has to fill the driver's shader cache stays up to twice as slow to its end. And whether
Winograd pays depends on the GPU and the network, so the rehearsal tries ncnn with and without it.
"""

import json
import math
import time
from pathlib import Path
from statistics import median

from netlap.measure import process
from netlap.measure.checking import check
from netlap.measure.engines.ncnn import NcnnEngine
from netlap.measure.expected import Expected
from netlap.measure.job import Request, Workload, make_inputs
from netlap.measure.loop import Method, Timer
from netlap.measure.worker import Channel
from netlap_engine import DeviceError

_METHOD = Method(seconds=0.2)


def winograd_pays(
    workload: Workload, request: Request, folder: Path, expected: Expected | None
) -> tuple[bool, float]:
    """The answer, and the milliseconds spent on it: none after a sweep's first round."""
    note, began = folder / f"{request.device.replace(':', '')}-{request.precision}.json", time.perf_counter()
    if note.exists():
        return bool(json.loads(note.read_text())), 0.0
    pays = process.call(_rehearse, workload, request, folder, expected, timeout_s=process.DEFAULT_TIMEOUT_S)
    note.write_text(json.dumps(pays))
    return pays, 1e3 * (time.perf_counter() - began)


def _rehearse(
    channel: Channel, workload: Workload, request: Request, folder: Path, expected: Expected | None
) -> bool:
    """A right output counts for more than speed."""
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
