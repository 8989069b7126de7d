#!/usr/bin/env python3
"""From an ONNX file to the first result on one thread: netlap, code cache cold and warm, and ONNX Runtime.

Every sample is a fresh process that has already imported its library. The three take turns.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import netlap_engine
from netlap import zoo


def first_result(engine: str, model: Path, x: np.ndarray) -> np.ndarray:
    if engine == "netlap":
        return next(iter(netlap_engine.load(model).compile(threads=1).run(x).values()))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def one_sample(engine: str, folder: Path) -> None:
    import onnxruntime  # noqa: F401

    import netlap_engine.backends.cpu.program
    import netlap_engine.formats.onnx.reading.reader  # noqa: F401

    x, expected = np.load(folder / "input.npy"), np.load(folder / "expected.npy")
    start = time.perf_counter()
    output = first_result(engine, folder / "model.onnx", x)
    seconds = time.perf_counter() - start
    if not np.abs(output - expected).max() <= 1e-4 * np.abs(expected).max():
        sys.exit(f"{engine}'s output is wrong")
    print(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", nargs="?", default="resnet50", help="a zoo name, or an ONNX file with one input"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--sample", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.sample:
        one_sample(arguments.sample[0], Path(arguments.sample[1]))
        return
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if arguments.model.endswith(".onnx"):
            shutil.copyfile(arguments.model, folder / "model.onnx")
        else:
            netlap_engine.load(zoo.path(arguments.model)).save(folder / "model.onnx")
        with netlap_engine.load(folder / "model.onnx").compile("reference") as runner:
            (x,) = runner.synthetic_inputs().values()
            np.save(folder / "input.npy", x)
            np.save(folder / "expected.npy", next(iter(runner.run(x).values())))
        seconds: dict[str, list[float]] = {"netlap, cold": [], "netlap, warm": [], "onnxruntime": []}
        for turn in range(arguments.rounds):
            settings = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
            environment = {**os.environ, **settings, "NETLAP_CACHE_DIR": str(folder / f"cache{turn}")}
            for label, samples in seconds.items():
                command = [sys.executable, __file__, "--sample", label.split(",")[0], name]
                samples.append(float(subprocess.check_output(command, env=environment)))
    medians = {label: statistics.median(samples) for label, samples in seconds.items()}
    for label, median in medians.items():
        print(f"{label:14}{median:6.2f} s {median / medians['onnxruntime']:5.2f}x")


if __name__ == "__main__":
    main()
