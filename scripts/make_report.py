#!/usr/bin/env python3
"""Makes results/report.html and results/latency.png, the README's plot, from the published result files."""

from collections.abc import Iterable
from pathlib import Path

from netlap.report.comparison import Comparison
from netlap.report.files import write_report
from netlap.report.filters import select
from netlap.report.page import render_page
from netlap.results.reader import read_records
from netlap.results.summary import Result, summarise

RESULTS = Path(__file__).resolve().parents[1] / "results"
# A report shows each device's best time, so a file that holds a device back, or repeats only some of another
# file's cells, would mislead in it. Every other file in the folder is part of the page.
SIDE_EXPERIMENTS = {
    "epyc-close-races",
    "epyc-low-memory",
    "epyc-onnxruntime",
    "h100-tuning",
    "xeon-precisions",
    "xeon-vnni",
}
PLOTTED_FILES = ("epyc-1-thread", "xeon-16-threads", "h100-ncnn")
PLOTTED_CELLS = ["model=resnet50,ncnn-mobilenet_v2", "precision=fp32"]
PLOTS_OF_A_KIND = 2  # plots are most of the page's size


def read(names: Iterable[str]) -> list[Result]:
    return summarise(read_records([RESULTS / f"{name}.jsonl" for name in names]))


def main() -> None:
    names = sorted({path.stem for path in RESULTS.glob("*.jsonl")} - SIDE_EXPERIMENTS)
    page = render_page(Comparison(read(names)), PLOTS_OF_A_KIND)
    (RESULTS / "report.html").write_text(page, encoding="utf-8")
    write_report(Comparison(select(read(PLOTTED_FILES), PLOTTED_CELLS)), RESULTS / "latency.png")
    print(f"wrote report.html and latency.png in {RESULTS}; the page is from {', '.join(names)}")


if __name__ == "__main__":
    main()
