"""A breakdown as CSV, or as a trace for Perfetto and chrome://tracing."""

import csv
import io
import json
import os
from collections.abc import Callable
from pathlib import Path

from netlap.profiling.breakdown import Breakdown, Cost
from netlap.text import not_a_formula, user_path
from netlap_engine import Step, UnsupportedError, UsageError
from netlap_engine.internal import format_shape

_COLUMNS = ("name", "type", "sources", "kernel", "shape", "flops", "bytes")  # as in `read_layers`
_MEASURED = ("min_ms", "median_ms", "share", "gflop_s", "gb_s")


def destination(text: str) -> Path:
    """The path of --out, refused now if writing it later is sure to fail."""
    path = user_path(text)
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"--out must end in .csv or .json (a Perfetto trace), not {text!r}")
    if os.path.isdir(path) or not os.path.isdir(path.parent):  # noqa: PTH112 - Path's own may raise
        raise UsageError(f"cannot write {text!r}: it is a folder, or its folder does not exist")
    return path


def write(path: Path, model: str, breakdown: Breakdown) -> None:
    text = _WRITERS[path.suffix.lower()](model, breakdown)
    try:
        path.write_text(text, encoding="utf-8", errors="replace", newline="")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None


def _as_csv(model: str, breakdown: Breakdown) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow((*_COLUMNS, *_MEASURED))
    for step, cost in zip(breakdown.steps, breakdown.costs(), strict=True):
        writer.writerow(map(not_a_formula, _fields(step, cost).values()))
    return text.getvalue()


def _as_trace(model: str, breakdown: Breakdown) -> str:
    """One typical run: the medians, laid end to end inside the wall time."""
    if not breakdown.timings:
        raise UnsupportedError(f"no trace was written: {breakdown.untimed_because}")
    typical, settings = breakdown.typical(), breakdown.settings
    parts: list[tuple[str, str, float, dict[str, object]]] = [("upload", "transfer", typical.upload_ms, {})]
    for step, cost, ms in zip(breakdown.steps, breakdown.costs(), typical.steps_ms, strict=True):
        parts.append((step.name, step.type, ms, _fields(step, cost)))
    parts.append(("download", "transfer", typical.download_ms, {}))
    parts.append(("unattributed", "host", typical.unattributed_ms, {}))

    title = f"{model} on {settings.device} ({settings.description}), {settings.precision}"
    track = {"pid": 1, "tid": 1}
    events: list[dict[str, object]] = [{"ph": "M", "name": "process_name", "args": {"name": title}, **track}]
    start_us = 0.0
    for name, category, ms, details in parts:
        if ms > 0 or details:
            span = {"ts": start_us, "dur": 1e3 * ms}
            events.append({"ph": "X", "name": name, "cat": category, "args": details, **span, **track})
            start_us += 1e3 * ms
    totals = {"latency_ms": breakdown.latency_ms, "wall_ms": typical.wall_ms, "loops": len(breakdown.timings)}
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ms", "otherData": totals}, indent=1)


def _fields(step: Step, cost: Cost) -> dict[str, object]:
    sources = ", ".join(step.sources)
    known = step.name, step.type, sources, step.kernel, format_shape(step.shape), step.flops, step.bytes
    return {**dict(zip(_COLUMNS, known, strict=True)), **{name: getattr(cost, name) for name in _MEASURED}}


_WRITERS: dict[str, Callable[[str, Breakdown], str]] = {".csv": _as_csv, ".json": _as_trace}
