#!/usr/bin/env python3
"""Writes results/tables.md: each network's times in the published result files that have a peer."""

from collections.abc import Iterator
from pathlib import Path

from peer_tables.contests import OURS
from peer_tables.page import markdown

from netlap.results.reader import read_records
from netlap.results.summary import summarise

RESULTS = Path(__file__).resolve().parents[1] / "results"
PAGE = RESULTS / "tables.md"
OPENING = """\
# netlap and its peers, network by network

`scripts/make_tables.py` writes this page from [the published result files](README.md).
[Performance](../docs/performance.md) gives their machines, their commands and how far to trust them."""


def lines() -> Iterator[str]:
    yield OPENING
    for path in sorted(RESULTS.glob("*.jsonl")):
        results = summarise(read_records(path))
        if any(each.cell.engine != OURS for each in results):
            yield from ("", f"## {path.stem}", "", *markdown(results))


def page() -> str:
    return "\n".join(lines()) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
