"""The report as CSV."""

from collections.abc import Sequence

from netlap.results.frames import results_frame
from netlap.results.summary import Result
from netlap.text import csv_bytes, not_a_formula


def render_csv(results: Sequence[Result]) -> bytes:
    frame = results_frame(results)
    for name in frame.columns:
        if frame[name].dtype == object:
            frame[name] = frame[name].map(not_a_formula)
    return csv_bytes(frame.to_csv(index=False, lineterminator="\r\n"))
