"""OpenVINO's performance counters."""

import time
from collections.abc import Sequence
from typing import Any

from netlap.measure.engines.events import Run
from netlap.shapes import Array
from netlap_engine import Step


def mean_run(compiled: Any, inputs: Sequence[Array], count: int) -> Run:
    """A counter holds the mean of all runs since the model was compiled, so single runs cannot be had."""
    request, began = compiled.create_infer_request(), time.perf_counter()
    for _ in range(count):
        request.infer(list(inputs), share_inputs=True, share_outputs=True)
    wall_ms = 1e3 * (time.perf_counter() - began) / count
    nodes = {node.friendly_name: node for node in compiled.get_runtime_model().get_ordered_ops()}
    ran = (counter for counter in request.profiling_info if counter.status.name == "EXECUTED")
    return wall_ms, [
        (_step(each, nodes.get(each.node_name)), 1e3 * each.real_time.total_seconds()) for each in ran
    ]


def _step(counter: Any, node: Any) -> Step:
    sources, shape = [], ()
    if node is not None:
        sources = node.get_rt_info()["originalLayersNames"].astype(str).split(",")
        if node.get_output_size() and node.get_output_partial_shape(0).is_static:
            shape = tuple(node.get_output_shape(0))
    named = tuple(filter(None, sources)) or (counter.node_name,)
    return Step(counter.node_name, counter.node_type, named, counter.exec_type, shape, 0, 0)
