"""`netlap profile`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import EXIT_FAILED, plain, print_table, say, warn
from netlap.cli.options import (
    MASK_FORMS,
    DeviceOption,
    EngineOptionOption,
    InputOptions,
    ModelArgument,
    PrecisionOption,
    ThreadsOption,
    TuneOption,
)

if TYPE_CHECKING:
    from netlap.measure.planning.planned import Planned
    from netlap.measure.planning.seats import Seat
    from netlap.measure.planning.subjects import Subject
    from netlap.profiling.breakdown import Breakdown, Cost

_NUMBERS = ("min ms", "median ms", "share", "GFLOP/s", "GB/s")
_SLOWEST = 3


def profile(
    model: ModelArgument,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
    threads: ThreadsOption = None,
    cpus: Annotated[
        str | None,
        typer.Option("--cpus", metavar="MASK", help=f"{MASK_FORMS}."),
    ] = None,
    loops: Annotated[
        int | None, typer.Option("--loops", metavar="N", min=1, help="Profiled runs. Default: 2 s of them.")
    ] = None,
    out: Annotated[
        str | None,
        typer.Option("--out", metavar="FILE", help="Also write a .csv, or a .json trace for Perfetto."),
    ] = None,
    tune: TuneOption = False,
    engine: Annotated[
        str | None,
        typer.Option("--engine", metavar="NAME", help="Whose own profiler to ask. Default: netlap."),
    ] = None,
    engine_option: EngineOptionOption = None,
    *,
    options: InputOptions,
) -> None:
    """Show where a network's time goes, step by step."""
    from netlap.devices import is_gpu
    from netlap.profiling import export, session

    path = None if out is None else export.destination(out)
    seat = _seat(device, threads, cpus)
    planned = _cell(options.subject(model), seat, engine, device, precision, engine_option)
    name = planned.subject.name
    if is_gpu(device):  # a driver can take long over shaders that it has not seen
        say(f"compiling {name} for {device}")
    with _tuning_line(name) if tune else contextlib.nullcontext() as progress:
        check, result = session.profile(planned, loops, progress, say)
    if result is None:
        say(f"error: nothing was timed, because the output is wrong: {check.message}")
        raise typer.Exit(EXIT_FAILED)
    if check.verdict == "unchecked":
        warn(f"the output was not checked: {check.message}")
    if result.steps:
        _print_steps(result)
    _print_summary(f"{name} {planned.subject.input_shape}", result, check.verdict)
    if path is not None:
        export.write(path, name, result)


@contextlib.contextmanager
def _tuning_line(subject: str) -> Iterator[Callable[[int, int], None]]:
    from netlap.cli.progress import ProgressLine

    line = ProgressLine()
    try:
        yield lambda done, total: line.tuning(done / total, subject)
    finally:
        line.clear()


def _seat(device: str, threads: int | None, mask: str | None) -> Seat:
    """As in a sweep: a thread on each CPU, fastest first."""
    from netlap.measure.planning.seats import Seat, seat_of
    from netlap.results.records import Placement
    from netlap_engine import UsageError
    from netlap_engine.internal import affinity, read_topology

    if device != "cpu":
        if threads is not None or mask is not None:
            raise UsageError(f"--threads and --cpus go with --device cpu, not {device}")
        return Seat(None, None, None, Placement(), 1)
    topology = read_topology()
    allowed = None if mask is None else topology.mask(mask)
    count = threads or topology.default_threads(allowed)
    if count > (most := len(topology.fastest_first(allowed))):
        raise UsageError(f"--threads is {count}, but only {most} CPUs may be used")
    if not affinity.available():
        say("note: this operating system cannot pin threads to CPUs, so they run unpinned")
    return seat_of(topology, mask or "all", count)


def _cell(
    subject: Subject,
    seat: Seat,
    engine: str | None,
    device: str,
    precision: str | None,
    options: list[str] | None,
) -> Planned:
    from netlap.devices import engine_of
    from netlap.measure import engines
    from netlap.measure.planning import accelerators
    from netlap.measure.planning.plan import require_takers_of_options
    from netlap.measure.planning.planned import Planned
    from netlap.measure.planning.sweep import make_sweep
    from netlap_engine import UsageError

    implied = engine_of(device)
    if implied and engine not in (None, implied):
        raise UsageError(f"the device {device} is {implied}'s, not {engine}'s")
    engine = implied or engine or "netlap"
    engines.find(engine)
    sweep = make_sweep({"engine": engine, "engine_option": options or None, "precision": precision})
    require_takers_of_options(sweep)
    if obstacle := subject.obstacle(engine):
        raise obstacle
    usual = accelerators.usual_precision(subject, accelerators.find(device) if implied else None)
    return Planned(subject, engine, device, precision or usual, seat, options=sweep.options_for(engine))


def _print_steps(result: Breakdown) -> None:
    from netlap.shapes import format_shape

    numbers = _NUMBERS if result.timings else ()
    rows = [
        (
            ", ".join(step.sources),
            step.type,
            step.kernel,
            format_shape(step.shape) if step.shape else "-",
            *_numbers(cost)[: len(numbers)],
        )
        for step, cost in zip(result.steps, result.costs(), strict=True)
    ]
    print_table(("layers", "type", "kernel", "output", *numbers), rows, right=numbers)
    print()
    totals = [(kind, count, *_numbers(cost)[: len(numbers)]) for kind, count, cost in result.by_type()]
    print_table(("type", "steps", *numbers), totals, right=("steps", *numbers))
    print()


def _numbers(cost: Cost) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "-" if value is None else format(value, form)

    times = [shown(value, ".4f") for value in (cost.min_ms, cost.median_ms)]
    return [*times, shown(cost.share, ".1%"), shown(cost.gflops, ",.1f"), shown(cost.gbytes_per_s, ",.1f")]


def _print_summary(subject: str, result: Breakdown, verdict: str) -> None:
    from netlap.text import counted

    settings, loops = result.settings, len(result.plain_ms)
    threads = f", {counted(settings.threads, 'thread')}" if settings.threads else ""
    tuned = ", tuned" * bool(settings.details.get("tuned"))
    facts = [
        ("model", f"{subject}, output {verdict}"),
        ("device", f"{settings.device} ({settings.description}), {settings.precision}{threads}{tuned}"),
        *(("fallback", fallback) for fallback in settings.fallbacks),
        (
            "latency",
            f"{result.latency_ms:.3f} ms (min {min(result.plain_ms):.3f}; {loops} runs without profiling)",
        ),
    ]
    if result.timings:
        typical = result.typical()
        parts = (
            f"upload {typical.upload_ms:.3f} + layers {sum(typical.steps_ms):.3f} + "
            f"download {typical.download_ms:.3f} + unattributed {typical.unattributed_ms:.3f}"
        )
        overhead = typical.wall_ms - result.latency_ms
        facts.append(("profiled", f"{parts} = {typical.wall_ms:.3f} ms"))
        facts.append(("overhead", f"{overhead:+.3f} ms ({overhead / result.latency_ms:+.0%}) from profiling"))
        for rank, (step, cost) in enumerate(result.slowest(_SLOWEST)):
            what = f"{', '.join(step.sources) or step.name} ({step.type})"
            facts.append(("" if rank else "slowest", f"{what}: {cost.median_ms:.4f} ms, {cost.share:.1%}"))
        if settings.details.get("timestamps") == "cpu":
            facts.append(
                ("note", "this device has no GPU timer: the CPU takes its timestamps, which disturbs it")
            )
    else:
        facts.append(("steps", f"not timed: {result.untimed_because}"))
    for name, value in facts:
        print(f"{name:<10}{plain(value)}")
