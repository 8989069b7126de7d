"""Results as pandas DataFrames. docs/results.md describes the columns."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from netlap.results.reader import Paths, read_records
from netlap.results.records import Round, StepTime
from netlap.results.summary import Result, median_of, summarise
from netlap.shapes import format_shape

Column = tuple[str, Callable[[Result], object]]  # its dtype, and how to get it
_TEXT, _COUNT, _NUMBER, _FLAG = "object", "Int64", "float64", "bool"


def _typical(get: Callable[[Round], float | None]) -> Column:
    return _NUMBER, lambda result: median_of(map(get, result.rounds))


def _of_the_start(get: Callable[[Round], float | None]) -> Column:
    """A warm start and a cold one are never averaged."""
    return _NUMBER, lambda result: median_of(map(get, _warm_if_any(result)))


def _warm_if_any(result: Result) -> Sequence[Round]:
    return [each for each in result.by_cache(cold=False) if each.compile_ms is not None] or result.rounds


def _highest(get: Callable[[Round], float | None]) -> Column:
    return _NUMBER, lambda result: max((v for v in map(get, result.rounds) if v is not None), default=None)


def _part(pair: tuple[float, float] | None, index: int) -> float | None:
    return None if pair is None else pair[index]


def _joined(texts: Iterable[object], separator: str = "; ") -> str | None:
    return separator.join(map(str, texts)) or None


_CELL: dict[str, Column] = {
    "host": (_TEXT, lambda r: r.session.host),
    "model": (_TEXT, lambda r: r.cell.model),
    "input_shape": (_TEXT, lambda r: r.cell.input_shape),
    "engine": (_TEXT, lambda r: r.cell.engine),
    "device": (_TEXT, lambda r: r.cell.device),
    "precision": (_TEXT, lambda r: r.cell.precision),
    "threads": (_COUNT, lambda r: r.cell.threads),
    "cpus": (_TEXT, lambda r: r.cell.cpus),
    "pace": (_NUMBER, lambda r: r.cell.pace),
}
_GIVEN: dict[str, Column] = {  # also of the cell, but the released columns keep their places
    "inputs": (_TEXT, lambda r: r.cell.inputs),
    "options": (_TEXT, lambda r: r.cell.options),
}
_RESULT: dict[str, Column] = {
    **_CELL,
    "status": (_TEXT, lambda r: r.status),
    "loops": (_COUNT, lambda r: r.totals.loops),
    "min_ms": (_NUMBER, lambda r: r.totals.min_ms),
    "max_ms": (_NUMBER, lambda r: r.totals.max_ms),
    "avg_ms": (_NUMBER, lambda r: r.totals.avg_ms),
    "median_ms": (_NUMBER, lambda r: r.median_ms),
    "low_ms": (_NUMBER, lambda r: _part(r.interval_ms, 0)),
    "high_ms": (_NUMBER, lambda r: _part(r.interval_ms, 1)),
    "rounds": (_COUNT, lambda r: len(r.rounds)),
    "burst_ms": (_NUMBER, lambda r: _part(r.burst_and_sustained_ms, 0)),
    "sustained_ms": (_NUMBER, lambda r: _part(r.burst_and_sustained_ms, 1)),
    "load_ms": _of_the_start(lambda each: each.load_ms),
    "compile_ms": _of_the_start(lambda each: each.compile_ms),
    "first_ms": _of_the_start(lambda each: each.first_ms),
    "profiled_ms": (_NUMBER, lambda r: r.profile and r.profile.wall_ms),
    "peak_memory_mb": _highest(lambda each: each.peak_memory_bytes and each.peak_memory_bytes / 1e6),
    "joules": _typical(lambda each: each.conditions.joules.get(each.conditions.energy_meter or "")),
    "energy_meter": (_TEXT, lambda r: r.deciding.conditions.energy_meter),
    "celsius": _highest(lambda each: each.conditions.celsius),
    "mhz": _typical(lambda each: each.conditions.mhz),
    "check": (_TEXT, lambda r: r.deciding.check.verdict),
    "error": (_NUMBER, lambda r: r.error),
    "cosine": (_NUMBER, lambda r: r.deciding.check.cosine),
    "arithmetic": (_TEXT, lambda r: r.arithmetic),
    "timing_only": (_FLAG, lambda r: "timing only" in r.warning_kinds),
    "message": (_TEXT, lambda r: r.deciding.message),
    "warnings": (_TEXT, lambda r: _joined(r.warning_kinds, ", ")),
    "throttled": (_FLAG, lambda r: r.throttled),
    "software": (_FLAG, lambda r: r.effective.software),
    "emulated": (_FLAG, lambda r: r.emulated),
    "imported": (_FLAG, lambda r: r.imported),
    "cores": (_TEXT, lambda r: r.deciding.placement.cores),
    "device_name": (_TEXT, lambda r: r.effective.description),
    "fallbacks": (_TEXT, lambda r: _joined(r.effective.fallbacks)),
    "details": (_TEXT, lambda r: _joined(f"{k}={v}" for k, v in r.effective.details.items())),
    "weights": (_TEXT, lambda r: r.deciding.model.weights),
    "model_hash": (_TEXT, lambda r: r.deciding.model.hash),
    "flops": (_COUNT, lambda r: r.deciding.model.flops),
    "sweep": (_TEXT, lambda r: r.session.sweep),
    "time": (_TEXT, lambda r: r.rounds[0].time),
    "p90_ms": (_NUMBER, lambda r: r.totals.p90_ms),
    "p95_ms": (_NUMBER, lambda r: r.totals.p95_ms),
    "p99_ms": (_NUMBER, lambda r: r.totals.p99_ms),
    **_GIVEN,
    "batch": (_COUNT, lambda r: r.deciding.model.batch),
    "items_per_s": (_NUMBER, lambda r: r.items_per_s),
    "code_cache": (_TEXT, lambda r: _warm_if_any(r)[0].effective.details.get("code_cache")),
    "ready_ms": (_NUMBER, lambda r: r.ready_ms(cold=False)),
    "cold_ready_ms": (_NUMBER, lambda r: r.ready_ms(cold=True)),
    "judge": (_TEXT, lambda r: r.deciding.check.against),
    "tolerance": (_NUMBER, lambda r: r.deciding.check.tolerance),
    "placed": (_NUMBER, lambda r: r.effective.details.get("placed")),
}
_STEP = {
    "step": _COUNT,
    "name": _TEXT,
    "type": _TEXT,
    "sources": _TEXT,
    "kernel": _TEXT,
    "shape": _TEXT,
    "flops": _COUNT,
    "bytes": _COUNT,
    "ms": _NUMBER,
}


def read_results(paths: Paths) -> pd.DataFrame:
    """A row for each cell and host in one result file or several."""
    return results_frame(summarise(read_records(paths)))


def read_layers(paths: Paths) -> pd.DataFrame:
    """A row for each cell and executed step, from the sweeps that were run with `--layers`."""
    return _layers_frame(summarise(read_records(paths)))


def results_frame(results: Sequence[Result]) -> pd.DataFrame:
    return pd.DataFrame({name: _series(map(get, results), dtype) for name, (dtype, get) in _RESULT.items()})


def _layers_frame(results: Sequence[Result]) -> pd.DataFrame:
    identity = {**_CELL, "status": _RESULT["status"], "sweep": _RESULT["sweep"]}
    rows = []
    for result in results:
        if result.profile is not None:
            cell = {name: get(result) for name, (_, get) in {**identity, **_GIVEN}.items()}
            rows += [{**cell, **_step_row(*numbered)} for numbered in enumerate(result.profile.steps)]
    dtypes = {**_dtypes(identity), **_STEP, **_dtypes(_GIVEN)}
    return pd.DataFrame({name: _series((row[name] for row in rows), dtype) for name, dtype in dtypes.items()})


def _dtypes(columns: dict[str, Column]) -> dict[str, str]:
    return {name: dtype for name, (dtype, _) in columns.items()}


def _step_row(index: int, step: StepTime) -> dict[str, object]:
    row = {field.name: getattr(step, field.name) for field in dataclasses.fields(step)}
    return {**row, "step": index, "shape": None if step.shape is None else format_shape(step.shape)}


def _series(values: Iterable[object], dtype: Any) -> "pd.Series[Any]":
    column: pd.Series[Any] = pd.Series(list(values), dtype=dtype)
    return column
