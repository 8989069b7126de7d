"""Prints the time and peak memory of `netlap report` on simulated sweeps of growing size.

Run it from the checkout: python -m benchmarks.report_scale
"""

import os
import sys
import tempfile
import time
from pathlib import Path

from netlap.results.writer import encode
from tests.bench.fleets import board

MODELS = [f"network{index}" for index in range(23)]
CELLS_A_BOARD = 9 * len(MODELS)


def main():
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"board{seed}.jsonl") for seed in range(50)]
        for seed, path in enumerate(files):
            path.write_bytes(b"".join(map(encode, board(path.stem, MODELS, seed))))
        for boards in (5, 25, 50):
            command = [sys.executable, "-m", "netlap", "report"]
            command += [*map(str, files[:boards]), "--out", str(Path(folder, "report.html"))]
            start = time.monotonic()
            _, status, usage = os.wait4(os.posix_spawn(sys.executable, command, os.environ), 0)
            assert status == 0
            print(
                f"{boards * CELLS_A_BOARD:,} cells on {2 * boards} devices: {time.monotonic() - start:.1f} s "
                f"({usage.ru_utime + usage.ru_stime:.1f} s of CPU), {usage.ru_maxrss * 1024 / 1e6:.0f} MB"
            )


if __name__ == "__main__":
    main()
