"""Results at the terminal."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from netlap.cli.console import plain, print_table, say, warn
from netlap.devices import is_gpu
from netlap.results.limits import Budget, breaches
from netlap.results.records import CHANGED, MISHAPS, OK, Cell, Check
from netlap.results.summary import NEGATIVE_SCALING, Result, fastest
from netlap.text import counted, error_figure

_CELL_COLUMNS: dict[str, Callable[[Cell], object]] = {
    "model": lambda cell: cell.model,
    "input": lambda cell: cell.input_shape,
    "data": lambda cell: cell.inputs and cell.inputs[:6],
    "engine": lambda cell: cell.engine,
    "device": lambda cell: cell.device,
    "precision": lambda cell: cell.precision,
    "threads": lambda cell: cell.threads,
    "cpus": lambda cell: cell.cpus,
    "fps": lambda cell: cell.pace and f"{cell.pace:g}",
    "options": lambda cell: cell.options,
}
_USUAL = {"data": None, "options": None, "engine": "netlap", "precision": "fp32", "fps": None}
_FIGURES: dict[str, Callable[[Result], object]] = {
    "loops": lambda r: r.totals.loops or "-",
    "min ms": lambda r: milliseconds(r.totals.min_ms),
    "max ms": lambda r: milliseconds(r.totals.max_ms),
    "avg ms": lambda r: milliseconds(r.totals.avg_ms),
    "median ms": lambda r: milliseconds(r.median_ms),
    "p90 ms": lambda r: milliseconds(r.totals.p90_ms),
    "p95 ms": lambda r: milliseconds(r.totals.p95_ms),
    "p99 ms": lambda r: milliseconds(r.totals.p99_ms),
    "burst ms": lambda r: milliseconds((r.burst_and_sustained_ms or (None, None))[0]),
    "sustained ms": lambda r: milliseconds((r.burst_and_sustained_ms or (None, None))[1]),
    "items/s": lambda r: _rounded(r.items_per_s, 1),
    "first result ms": lambda r: _rounded(r.ready_ms(cold=False)),
    "cold ms": lambda r: _rounded(r.ready_ms(cold=True)),
    "peak MB": lambda r: _rounded(r.peak_memory_mb),
    "placed": lambda r: (
        f"{share:.0%}" if isinstance(share := r.effective.details.get("placed"), float) else "-"
    ),
    "error": lambda r: error_figure(r.error) or "-",
}
_OCCASIONAL = ("p90 ms", "p95 ms", "p99 ms", "burst ms", "sustained ms", "items/s", "cold ms", "placed")
_SLOWEST_LAYERS = 5
_NEAR_MISS = 1e-2  # an engine's approximations can explain this much


def cell_columns(cells: Sequence[Cell]) -> tuple[list[str], list[list[object]]]:
    """The header, and a row for each cell. A column that only ever holds the usual value is left out."""
    columns = {name: [get(cell) for cell in cells] for name, get in _CELL_COLUMNS.items()}
    header = [name for name in columns if name not in _USUAL or set(columns[name]) - {_USUAL[name]}]
    return header, [[columns[name][row] or "-" for name in header] for row in range(len(cells))]


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:.{3 if value < 1 else 2}f}"


def _rounded(value: float | None, digits: int = 0) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def print_plan(cells: Sequence[tuple[Cell, str | None]], rounds: int, hosts: Sequence[str] = ()) -> None:
    """A dry run's cells with their kinds of core and, in a fleet, the host of each."""
    header, rows = cell_columns([cell for cell, _ in cells])
    rows = [[*row, cores or "-"] for row, (_, cores) in zip(rows, cells, strict=True)]
    if hosts:
        header, rows = ["host", *header], [[host, *row] for host, row in zip(hosts, rows, strict=True)]
    print_table([*header, "cores"], rows, right=["threads", "fps"])
    say(f"cells: {len(cells)}; rounds to measure: {rounds}")


def print_results(results: Sequence[Result]) -> None:
    header, rows = cell_columns([result.cell for result in results])
    figures = {name: [get(result) for result in results] for name, get in _FIGURES.items()}
    shown = [name for name in figures if name not in _OCCASIONAL or set(figures[name]) - {"-"}]
    reduced = "precision" in header
    for index, (row, result) in enumerate(zip(rows, results, strict=True)):
        notes = [result.status] * (result.status != OK)
        notes += result.warning_kinds if result.timed or result.status == OK else ()
        notes += ["emulated"] * result.emulated
        row += [
            *(figures[name][index] for name in shown),
            *[result.arithmetic or "-"] * reduced,
            ", ".join(notes),
        ]
    print_table([*header, *shown, *["arithmetic"] * reduced, "notes"], rows, right=["threads", "fps", *shown])


def print_best(results: Sequence[Result], budgets: Sequence[Budget] = ()) -> None:
    """Only like is ranked with like: one model at one size and pace, on the same data."""
    groups = defaultdict(list)
    for result in results:
        groups[result.cell.model, result.cell.input_shape, result.cell.inputs, result.cell.pace].append(
            result
        )
    lines = []
    for group in groups.values():
        within = [result for result in group if not breaches(result, budgets)]
        if sum(result.status == OK for result in group) < 2:
            continue
        if best := fastest(within):
            lines.append(
                f"  {best.cell.describe()}: {milliseconds(best.median_ms)} ms{_context(best, within)}"
            )
        elif budgets:
            lines.append(
                f"  {group[0].cell.model} {group[0].cell.input_shape}: no setting is within the budgets"
            )
    if lines:
        print(f"\nBest settings, by median{', within ' * bool(budgets)}{' and '.join(map(str, budgets))}:")
        print("\n".join(map(plain, lines)))


def print_breaches(results: Iterable[Result], budgets: Sequence[Budget], prefix: str = "") -> bool:
    """Whether there are any."""
    found = [(r.cell, text) for r in results if r.status == OK for text in breaches(r, budgets).values()]
    for cell, text in found:
        say(f"over budget: {prefix}{cell.describe()}: {text}")
    return bool(found)


def _context(best: Result, group: Sequence[Result]) -> str:
    """The speed-up over one thread, the GPU against the CPU, and a thread count that does harm."""
    on_cpu = [result for result in group if result.cell.device == "cpu" and result.median_ms]
    best_cpu = fastest(on_cpu)
    best_gpu = fastest(result for result in group if is_gpu(result.cell.device))
    remarks = []
    if best.cell.precision != "fp32" and best.error is not None:
        remarks.append(f"error {error_figure(best.error)}")
    remarks += [kind for kind in best.warning_kinds if kind in ("timing only", "partial", "unchecked")]
    if best_cpu is not None:
        kind = best_cpu.cell.engine, best_cpu.cell.precision
        alike = [result for result in on_cpu if (result.cell.engine, result.cell.precision) == kind]
        single = fastest(result for result in alike if result.cell.threads == 1)
        if single is not None and best is best_cpu and best is not single:
            remarks.append(f"{_speed(best, single):.2f}x the speed of 1 thread")
        more = fastest(
            result for result in alike if (result.cell.threads or 0) > (best_cpu.cell.threads or 0)
        )
        crowded = more is not None and not {"load", "steal"}.isdisjoint(more.warning_kinds)
        if more is not None and not crowded and _speed(best_cpu, more) > NEGATIVE_SCALING:
            remarks.append(f"{more.cell.threads} threads are slower than {best_cpu.cell.threads}")
        if best_gpu is not None:
            name = f"{best_gpu.cell.device}{' (software)' * best_gpu.deciding.effective.software}"
            remarks.append(f"{name} has {_speed(best_gpu, best_cpu):.2f}x the speed of the best CPU setting")
    return f" ({'; '.join(remarks)})" if remarks else ""


def _speed(result: Result, baseline: Result) -> float:
    return (baseline.median_ms or 0.0) / (result.median_ms or 1.0)


def print_slowest_layers(results: Iterable[Result]) -> None:
    for result in results:
        if result.profile is not None and result.totals.avg_ms:
            cost = result.profile.wall_ms / result.totals.avg_ms - 1
            print()
            print(plain(f"Slowest steps of {result.cell.describe()} (a profiled run takes {cost:+.0%}):"))
            steps = sorted(result.profile.steps, key=lambda step: -(step.ms or 0.0))[:_SLOWEST_LAYERS]
            rows = [
                (", ".join(step.sources), step.kernel or step.type, milliseconds(step.ms)) for step in steps
            ]
            print_table(("layers", "kernel", "ms"), rows, right=["ms"])


def _is_near_miss(check: Check) -> bool:
    return check.verdict == "wrong" and (check.tolerance or 1) < (check.error or 1) < _NEAR_MISS


def print_warnings(results: Sequence[Result], prefix: str = "") -> None:
    for result in results:
        if result.status != OK:
            kept = "; its times are those of the rounds that finished" * bool(result.timed)
            once = "once it is restored, " * (result.status == CHANGED)
            again = f"; {once}--resume tries it again" * (result.status in MISHAPS)
            lenient = "; --tolerance would allow it" * (_is_near_miss(result.deciding.check))
            problem = f"{result.status}: {result.deciding.message}{kept}{again}{lenient}"
            warn(f"{prefix}{result.cell.describe()}: {problem}")
    conditions = [each.conditions for result in results for each in result.timed]
    if conditions and all(c.pi_throttled is c.throttle_events is c.mhz is None for c in conditions):
        say(
            f"note: {prefix}this machine shows neither its clock nor its throttling, so none can be ruled out"
        )
    for line in warnings_by_kind(results):
        warn(prefix + line)


def warnings_by_kind(results: Iterable[Result], but: Collection[str] = ()) -> Iterator[str]:
    """Each kind once, with the first cell that has it; the result file has them all."""
    by_kind = defaultdict(list)
    for result in results:
        for advice in result.warnings if result.status == OK else ():
            if advice.kind not in but:
                by_kind[advice.kind].append(f"{result.cell.describe()}: {advice.message}")
    for kind, lines in by_kind.items():
        others = len(lines) - 1
        yield lines[0] + f" ({kind} in {counted(others, 'more cell')})" * bool(others)
