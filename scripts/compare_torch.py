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


def time_and_error(run: Callable[[], Array], expected: Array) -> tuple[float, float]:
    samples = []
    for _ in range(_WARMUP + _RUNS):
        start = time.perf_counter()
        output = run()
        samples.append(1e3 * (time.perf_counter() - start))
    return median(samples[_WARMUP:]), np.abs(output - expected).max() / np.abs(expected).max()


def compare(networks: Path, name: str, all_ready: Any, alone: Any) -> Array:
    """Milliseconds and error, of the baseline, of netlap, and of netlap tuned."""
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
        warm = time.perf_counter() + 1
        runs = [
            baseline,
            *(lambda each=each: next(iter(each.run(picture).values())) for each in (untuned, tuned)),
        ]
        while time.perf_counter() < warm:  # the GPU's clock has fallen while it waited
            baseline()
        times = [[time_and_error(run, expected) for run in runs] for _ in range(_ROUNDS)]
    return np.median(times, axis=0)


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
    print("| network | torch.compile ms | netlap ms | tuned ms | ratio | tuned | errors: theirs, ours |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    ratios = []
    for name, row in zip(names, rows, strict=True):
        (baseline, *ours), (theirs, *errors) = row.T
        # A baseline that is less exact is no slower for it, so it is held to the looser bound.
        if not (np.max(errors) <= TOLERANCES["fp16"] and theirs <= TOLERANCES["bf16"]):
            print(f"| {name} | wrong output | | | | | {theirs:.1e}, {np.max(errors):.1e} |")
            continue
        ratios.append(baseline / np.array(ours))
        figures = [*(f"{ms:.3f}" for ms in (baseline, *ours)), *(f"{each:.2f}" for each in ratios[-1])]
        print(f"| {name} | {' | '.join(figures)} | {theirs:.1e}, {max(errors):.1e} |")
    means = (f"{geometric_mean(column):.2f}" for column in zip(*ratios, strict=True))
    print(f"| geometric mean of {len(ratios)} | | | | {' | '.join(means)} | |")


if __name__ == "__main__":
    main()
