#!/usr/bin/env python3
"""How often `netlap ab --fail-above 1%` is right on this machine, for each share of added work."""

import argparse
import contextlib
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import fmean, median

ROWS = 1056  # of all layers together: a few milliseconds
LAYER = "[convolutional]\nfilters=32\nsize=3\npad=1\nactivation=leaky\n"


def write_pair(folder, percent):
    """Stacks of equal layers, of which one more is that share of the work."""
    layers = int(100 / (percent or 3))
    head = f"[net]\nwidth=32\nheight={round(ROWS / layers)}\nchannels=32\n"
    paths = [folder / "old.cfg", folder / "new.cfg"]
    for path, count in zip(paths, (layers, layers + bool(percent)), strict=True):
        path.write_text(head + LAYER * count)
    return paths


@contextlib.contextmanager
def beside_a_busy_process():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            yield
        finally:
            busy.kill()


def verdict(paths, summary):
    began = time.monotonic()
    command = [sys.executable, "-m", "netlap", "ab", *paths, "--fail-above", "1%", "--json", summary]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 2:
        sys.exit(done.stderr)
    (cell,) = json.loads(summary.read_text())["cells"]
    return {**cell, "seconds": time.monotonic() - began}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="*", default=["0=60", "3=20", "2=10"], metavar="PERCENT=COUNT")
    with tempfile.TemporaryDirectory() as name:
        for percent, count in (map(float, text.split("=")) for text in parser.parse_args().trials):
            paths, cells = write_pair(Path(name), percent), []
            for index in range(int(count)):
                with beside_a_busy_process() if index % 2 else contextlib.nullcontext():
                    cells.append(cell := verdict(paths, Path(name, "ab.json")))
                figures = (cell["verdict"], cell["low"], cell["high"], cell["new"]["rounds"], cell["seconds"])
                print(percent, "busy" if index % 2 else "idle", *figures, file=sys.stderr, flush=True)
            seconds = [cell["seconds"] for cell in cells]
            print(
                f"{percent:g}% more work, {median(cell['old']['value'] for cell in cells):.1f} ms:",
                f"{dict(Counter(cell['verdict'] for cell in cells))};",
                f"mean ratio {fmean(cell['ratio'] for cell in cells):.4f};",
                f"{median(seconds):.0f} s a verdict, at most {max(seconds):.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
