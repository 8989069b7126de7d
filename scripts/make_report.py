#!/usr/bin/env python3
"""Makes results/report.html and results/latency.png, the README's plot, from the published result files."""

from pathlib import Path

from netlap.report.comparison import Comparison
from netlap.report.files import write_report
from netlap.report.filters import select
from netlap.report.page import render_page
from netlap.results.reader import read_records
from netlap.results.summary import Result, summarise

RESULTS = Path(__file__).resolve().parents[1] / "results"
PAGE = RESULTS / "report.html"
# One sweep for each machine and network, so that its engines are compared within one run. A report would give
# each engine its best time over several files, and make each of netlap's builds a device of its own.
REPORTED = ("epyc-zoo", "zen5-zoo", "h200-zoo", "h200-zoo-rest")
PLOTTED = ["model=darknet53,resnet50", "precision=fp32"]
PLOTS_OF_A_KIND = 2  # plots are most of the page's size


def reported() -> list[Result]:
    return summarise(read_records([RESULTS / f"{name}.jsonl" for name in REPORTED]))


def main() -> None:
    results = reported()
    PAGE.write_text(render_page(Comparison(results), PLOTS_OF_A_KIND), encoding="utf-8")
    write_report(Comparison(select(results, PLOTTED)), RESULTS / "latency.png")


if __name__ == "__main__":
    main()
