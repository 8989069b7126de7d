#!/usr/bin/env python3
"""What the harness adds to each peer's own loop, on one thread, for ONNX and TFLite models of fixed shapes.

The peer's own loop is the call that its documentation shows. Both take turns on one compiled model.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from netlap import models
from netlap.inputs.wishes import Wishes
from netlap.measure import engines
from netlap.measure.planning.subjects import OpenModel
from netlap.measure.protocol.orders import Method, Request, make_inputs
from netlap.measure.worker.loop import Timer
from netlap_engine.internal import affinity

TURNS, RUNS = 200, 10


def own_call(name: str, engine: Any, inputs: Mapping[str, Any]) -> Callable[[], object]:
    if name == "onnxruntime":
        return lambda: engine._session.run(None, inputs)
    if name == "openvino":
        arrays = list(inputs.values())
        return lambda: engine._request.infer(arrays, share_inputs=True, share_outputs=True)
    interpreter = engine._interpreter
    fed = [(each["index"], inputs[each["name"]]) for each in interpreter.get_input_details()]
    read = [each["index"] for each in interpreter.get_output_details()]

    def invoke() -> object:
        for index, array in fed:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in read]

    return invoke


def microseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter_ns()
    call()
    return (time.perf_counter_ns() - start) / 1e3


def compare(name: str, model: str, folder: Path) -> str:
    workload = OpenModel(models.one(model)).subject(Wishes()).workload
    engine, request = engines.find(name)(), Request(threads=1)
    if engine.converts:
        engine.convert(workload, "fp32", folder)
    engine.load(workload, request, folder)
    engine.compile(workload, request)
    inputs = engine.arranged(make_inputs(workload))
    call, timer, own, added = own_call(name, engine, inputs), Timer(engine.run, inputs), [], []
    for _ in range(TURNS):
        own.append(statistics.median(microseconds(call) for _ in range(RUNS)))
        added.append(1e3 * statistics.median(timer.measure(Method(loops=RUNS)).samples_ms) - own[-1])
    base, extra = statistics.median(own), statistics.median(added)
    return f"{Path(model).stem:20}{name:12}{base:9.1f} µs {extra:+6.1f} µs {extra / base:+6.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    affinity.pin(sorted(affinity.current())[-1:])
    for model in parser.parse_args().models:
        for name in ("litert" if model.endswith(".tflite") else "onnxruntime", "openvino"):
            with tempfile.TemporaryDirectory() as folder:
                print(compare(name, model, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
