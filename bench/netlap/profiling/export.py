"""A breakdown as CSV, or as a trace for Perfetto and chrome://tracing."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from pathlib import Path

from netlap.out_files import replace_file, require_replaceable
from netlap.profiling.breakdown import Breakdown
from netlap.shapes import format_shape
from netlap.text import csv_bytes, not_a_formula, user_path
from netlap_engine import UnsupportedError, UsageError

# Scripts depend on these. A step's are named as in `read_layers`, and the two rates as a result file's peaks.
_OF_A_STEP = ("step", "name", "type", "sources", "kernel", "shape", "flops", "bytes")
_MEASURED = ("min_ms", "median_ms", "share", "gflops", "gbytes_per_s")
COLUMNS = (*_OF_A_STEP, *_MEASURED)


def destination(text: str) -> Path:
    """The path of --out, refused now if writing it later is sure to fail."""
    path = user_path(text)
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(f"--out must end in .csv or .json (a Perfetto trace), not {text!r}")
    require_replaceable(path)
    return path


def write(path: Path, model: str, breakdown: Breakdown) -> None:
    replace_file(path, _WRITERS[path.suffix.lower()](model, breakdown))


def _as_csv(model: str, breakdown: Breakdown) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows(map(not_a_formula, row.values()) for row in _rows(breakdown))
    return csv_bytes(text.getvalue())


def _as_trace(model: str, breakdown: Breakdown) -> bytes:
    """One typical run: the medians, laid end to end inside the wall time."""
    if not breakdown.timings:
        raise UnsupportedError(f"no trace was written: {breakdown.untimed_because}")
    typical, settings = breakdown.typical(), breakdown.settings
    parts: list[tuple[str, str, float, dict[str, object]]] = [("upload", "transfer", typical.upload_ms, {})]
    for step, row, ms in zip(breakdown.steps, _rows(breakdown), typical.steps_ms, strict=True):
        parts.append((step.name, step.type, ms, row))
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
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": totals}
    return json.dumps(trace, indent=1).encode()


def _rows(breakdown: Breakdown) -> Iterator[dict[str, object]]:
    for index, (step, cost) in enumerate(zip(breakdown.steps, breakdown.costs(), strict=True)):
        sources, shape = ", ".join(step.sources), format_shape(step.shape) if step.shape else ""
        known = index, step.name, step.type, sources, step.kernel, shape, step.flops, step.bytes
        measured = (getattr(cost, name) for name in _MEASURED)
        yield dict(zip(COLUMNS, (*known, *measured), strict=True))


_WRITERS: dict[str, Callable[[str, Breakdown], bytes]] = {".csv": _as_csv, ".json": _as_trace}
