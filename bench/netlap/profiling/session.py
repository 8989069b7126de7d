"""One cell, checked and then profiled in this process."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from netlap.measure import engines
from netlap.measure.check import checking
from netlap.measure.check.expected import Expected
from netlap.measure.driver.appeals import Appeals
from netlap.measure.driver.preparation import Preparation, subject_for
from netlap.measure.driver.reference import why_unchecked
from netlap.measure.engines.base import Engine
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import make_inputs
from netlap.profiling import breakdown
from netlap.results.records import Check
from netlap_engine import Settings, UnsupportedError
from netlap_engine.internal import affinity

Tuning = Callable[[int, int], None] | None


def profile(
    planned: Planned, loops: int | None, tuning: Tuning, say: Callable[[str], None]
) -> tuple[Check, breakdown.Breakdown | None]:
    """A wrong output gets no breakdown."""
    try:
        with Preparation() as preparation:
            return _profile(planned, preparation, loops, tuning, say)
    except RoundFailed as failure:
        raise UnsupportedError(f"{failure.status}: {failure}") from None


def _profile(
    planned: Planned, preparation: Preparation, loops: int | None, tuning: Tuning, say: Callable[[str], None]
) -> tuple[Check, breakdown.Breakdown | None]:
    appeals, folder = Appeals(preparation), preparation.converted(planned)
    terms = appeals.terms(planned)
    while True:
        with _compiled(planned, terms.safer_options, folder, tuning) as (engine, settings):
            say("checking the output")
            usual, unjudged = _expected(planned, preparation)
            inputs = engine.arranged(make_inputs(planned.subject.workload))
            check = checking.check(engine.run(inputs), terms.expected or usual, planned.precision)
            engine.after_first_run()
            if check.verdict != "wrong" and not appeals.is_in_doubt(planned, check):
                say("timing")
                measured = breakdown.measure(engine, engine.confirmed(settings, inputs), inputs, loops)
                return replace(check, message=unjudged or check.message), measured
        if not appeals.hear(planned, terms.expected or usual, check):
            return check, None
        for key, value in terms.safer_options.items():
            say(f"note: its fastest settings gave a wrong output, so it runs with {key}={value}")


def _expected(planned: Planned, preparation: Preparation) -> tuple[Expected | None, str | None]:
    """Or why there is none."""
    try:
        return preparation.expected(planned), None
    except RoundFailed as failure:
        return None, why_unchecked(failure)


@contextlib.contextmanager
def _compiled(
    planned: Planned, safer_options: Mapping[str, str], folder: Path | None, tuning: Tuning
) -> Iterator[tuple[Engine, Settings]]:
    """On the cell's CPUs, as in a worker."""
    workload = subject_for(planned).workload
    request = replace(planned.request, options={**planned.options, **safer_options})
    with contextlib.ExitStack() as stack:
        if request.cpus is not None:
            stack.callback(affinity.pin, affinity.current())
            affinity.pin(request.cpus)
        engine = engines.find(planned.engine)()
        if tuning is not None:
            engine.tune(tuning)
        engine.load(workload, request, folder)
        settings = engine.compile(workload, request)
        stack.callback(engine.close)
        yield engine, settings
