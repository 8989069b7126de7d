"""ncnn's rehearsal on a GPU, in a process of its own before the first that is timed.

A process that has to fill the driver's shader cache stays up to twice as slow to its end. And whether
Winograd pays depends on the GPU and the network, so the rehearsal tries ncnn with and without it.
"""

import json
import time
from pathlib import Path

from netlap.measure.check.expected import Expected
from netlap.measure.protocol import process
from netlap.measure.protocol.orders import RehearsalOrder, Request, Workload


def winograd_pays(
    workload: Workload, request: Request, folder: Path, expected: Expected | None
) -> tuple[bool, float]:
    """The answer, and the milliseconds spent on it: none after a sweep's first round."""
    note, began = folder / f"{request.device.replace(':', '')}-{request.precision}.json", time.perf_counter()
    if note.exists():
        return bool(json.loads(note.read_text())), 0.0
    pays = process.call(
        RehearsalOrder(workload, request, folder, expected), bool, timeout_s=process.DEFAULT_TIMEOUT_S
    )
    note.write_text(json.dumps(pays))
    return pays, 1e3 * (time.perf_counter() - began)
