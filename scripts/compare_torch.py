#!/usr/bin/env python3
"""Time netlap's Vulkan back end against torch.compile in fp16, host array to host array, and print Markdown.

It needs an NVIDIA GPU and PyTorch with CUDA. NETWORKS is a Python file that defines NAMES, and:
  module(name), which returns a model and its input;
  export(name, model, input), which writes NAME.onnx;
  graphed(model, input), which returns a function that runs the baseline.
Each network is prepared in its own process. Then one at a time is measured, the engines taking turns.
"""

import argparse
import multiprocessing
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np

import netlap_engine
from netlap.shapes import Array
from netlap_engine.backends import TOLERANCES

_ROUNDS, _WARMUP, _RUNS = 5, 30, 150


def checked_ms(run: Callable[[], Array], expected: Array) -> float:
    """NaN if the output is wrong."""
    samples = []
    for _ in range(_WARMUP + _RUNS):
        start = time.perf_counter()
        output = run()
        samples.append(1e3 * (time.perf_counter() - start))
    is_right = np.abs(output - expected).max() <= TOLERANCES["fp16"] * np.abs(expected).max()
    return median(samples[_WARMUP:]) if is_right else np.nan


def compare(networks: Path, name: str, all_ready: Any, alone: Any) -> list[float]:
    """Milliseconds of the baseline, of netlap, and of netlap tuned."""
    try:
        import torch

        torch.set_num_threads(2)
        offered = runpy.run_path(str(networks))
        model, x = offered["module"](name)
        offered["export"](name, model, x)
        with torch.no_grad():
            expected, picture = model(x).numpy(), x.numpy()
        baseline, network = offered["graphed"](model, x), netlap_engine.load(f"{name}.onnx")
        untuned = network.compile("vulkan", precision="fp16")
    finally:
        all_ready.wait()
    with alone, untuned, network.compile("vulkan", precision="fp16", tune=True) as tuned:
        runs = [
            baseline,
            *(lambda each=each: next(iter(each.run(picture).values())) for each in (untuned, tuned)),
        ]
        times = [[checked_ms(run, expected) for run in runs] for _ in range(_ROUNDS)]
    return list(np.median(times, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", type=Path, metavar="NETWORKS")
    parser.add_argument("names", nargs="*", metavar="NAME")
    arguments = parser.parse_args()
    names = arguments.names or runpy.run_path(str(arguments.networks))["NAMES"]
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, context.Pool(len(names)) as pool:
        shared = manager.Barrier(len(names)), manager.Lock()
        rows = pool.starmap(compare, [(arguments.networks, name, *shared) for name in names], chunksize=1)
    print("| network | torch.compile ms | netlap ms | tuned ms | ratio | tuned |\n|---|--:|--:|--:|--:|--:|")
    for name, (baseline, *ours) in zip(names, rows, strict=True):
        figures = [*(f"{ms:.3f}" for ms in (baseline, *ours)), *(f"{baseline / ms:.2f}" for ms in ours)]
        print(f"| {' | '.join([name, *figures]).replace('nan', 'wrong')} |")
    right = [row for row in rows if np.isfinite(row).all()]
    means = (f"{geometric_mean(row[0] / row[column] for row in right):.2f}" for column in (1, 2))
    print(f"| geometric mean of {len(right)} | | | | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
