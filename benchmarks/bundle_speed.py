#!/usr/bin/env python3
"""A bundle against the JIT on x86-64, in fresh processes that take turns; then its start and its memory."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from netlap import models
from netlap.measure.driver.rig import Rig
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.seats import seat_of
from netlap.measure.planning.subjects import for_our_engine
from netlap.measure.protocol.orders import Method
from netlap_engine.internal import read_topology


def run_bundle(folder: Path, model: str, loops: int, threads: int) -> dict[str, Any]:
    (log := folder / "log").unlink(missing_ok=True)
    command = [folder / "netlap-run", str(loops), str(threads), f"model={model}", f"log={log}"]
    subprocess.run(command, check=True, capture_output=True)
    return {name: value for line in log.read_text().splitlines() for name, value in json.loads(line).items()}


def compare(folder: Path, model: str, threads: int, rounds: int, loops: int) -> str:
    seat = seat_of(read_topology(), "all", threads)
    planned, ratios, ours = Planned(for_our_engine(models.one(model)), "netlap", "cpu", "fp32", seat), [], []
    with Rig(Method(loops=loops, warmup=3), 600) as rig:
        for _ in range(rounds):
            jit = rig.measure(planned)
            ours.append(run_bundle(folder, model, loops, threads))
            assert jit.check.verdict == ours[-1]["check"]["verdict"] == "right"
            ratios.append(statistics.median(ours[-1]["samples_ms"]) / statistics.median(jit.samples_ms))
    start_ms = statistics.median(
        r["load_ms"] + r["first_ms"] - statistics.median(r["samples_ms"]) for r in ours
    )
    planned_bytes = sum(ours[0]["effective"]["details"][name] for name in ("weight_bytes", "arena_bytes"))
    extra_mb = (max(each["peak_memory_bytes"] for each in ours) - planned_bytes) / 1e6
    return (
        f"{model}, threads={threads}: {statistics.median(ratios):.3f} of the JIT's time "
        f"({min(ratios):.2f} to {max(ratios):.2f}); first result {start_ms:.0f} ms and a run; "
        f"weights, arena and {extra_mb:.1f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["ncnn-resnet50", "ncnn-mobilenet_v2"])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--loops", type=int, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "bundle"
        command = [
            sys.executable,
            "-m",
            "netlap",
            "bundle",
            *arguments.models,
            "--target",
            "x86_64",
            "--out",
            folder,
        ]
        subprocess.run(command, check=True)
        for model in arguments.models:
            for threads in (1, 2):
                print(compare(folder, model, threads, arguments.rounds, arguments.loops), flush=True)


if __name__ == "__main__":
    main()
