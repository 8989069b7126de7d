"""The file that ONNX Runtime's profiler writes."""

import json
from pathlib import Path
from typing import Any

from netlap.measure.engines.events import Run
from netlap_engine import Step

_CONTAINERS = ("If", "Loop", "Scan")  # their times hold those of the nodes inside


def read_runs(path: Path) -> list[Run]:
    """An event is written as it ends, so a run's follows those of its nodes."""
    runs: list[Run] = []
    steps: list[tuple[Step, float]] = []
    for event in json.loads(path.read_bytes()):
        if event["name"] == "model_run":
            runs.append((event["dur"] / 1e3, steps))
            steps = []
        elif event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in _CONTAINERS:
            steps.append(
                (_step(event["name"].removesuffix("_kernel_time"), event["args"]), event["dur"] / 1e3)
            )
    return runs


def _step(name: str, facts: dict[str, Any]) -> Step:
    shape = next((axes for output in facts.get("output_type_shape", ()) for axes in output.values()), ())
    moved = sum(int(facts.get(f"{part}_size", 0)) for part in ("activation", "parameter", "output"))
    return Step(name, facts["op_name"], (name,), facts["provider"], tuple(shape), 0, moved)
