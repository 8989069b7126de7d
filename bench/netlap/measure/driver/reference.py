"""Getting a subject's expected outputs: shipped with the zoo, cached, or from a run of its judge."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from netlap.measure import engines
from netlap.measure.check.expected import Expected
from netlap.measure.planning.subjects import Subject
from netlap.measure.protocol import process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import ReferenceOrder
from netlap.results import records
from netlap.system import fingerprint
from netlap_engine.internal import affinity, available_memory, cache

SHIPPED = Path(__file__).parents[2] / "zoo_outputs"
_CACHE_SECTION = "reference"
_TIMEOUT_S = 3600.0  # NumPy is slow, and gives no sign of life


def shipped_file(subject: Subject, folder: Path = SHIPPED) -> Path:
    return folder / subject.workload.path.parent.name / f"{subject.name}.npz"


def shipped(subject: Subject) -> Expected | None:
    """The zoo's sampled outputs, if they were made for this very model, weights and input."""
    workload = subject.workload
    if not subject.facts.in_zoo or workload.weights or workload.fork or workload.outputs or workload.given:
        return None
    try:
        expected = Expected.from_bytes(shipped_file(subject).read_bytes())
    except OSError:
        return None
    ours, theirs = subject.signature, expected.signature
    return expected if len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-6, atol=0) else None


def whole_outputs(subject: Subject, precision: str, threads: int | None = None) -> Expected:
    """From the reference in that precision or, if it cannot run the model, from another engine."""
    order = _order(subject, precision)
    facts, workload = subject.facts, subject.workload
    versions = fingerprint.versions(engines.locate(order.engine or "netlap").distributions)
    fed = facts.seed, subject.input_shape, subject.data_digest
    key = repr((facts.hash, fed, subject.signature, workload.outputs, precision, order.engine, versions))
    if (data := cache.read(_CACHE_SECTION, key)) is not None:
        expected = Expected.from_bytes(data)
    else:
        expected = _run(subject, order, threads)
        cache.write(_CACHE_SECTION, key, expected.to_bytes())
    return _marked(subject, expected)


def with_noise(subject: Subject, precision: str) -> Expected:
    """Whole, with how far each output moves when the input is rounded as that precision would."""
    return _marked(subject, _run(subject, replace(_order(subject, "fp32"), noise_of=precision), None))


def require_memory(needed: int) -> None:
    if needed > (available := available_memory()):
        problem = f"it needs at least {needed / 1e6:,.0f} MB, and {available / 1e6:,.0f} MB are available"
        raise RoundFailed(records.OUT_OF_MEMORY, problem)


def require_unchanged(subject: Subject) -> None:
    if path := subject.identity.changed():
        raise RoundFailed(records.CHANGED, f"{path} was changed or removed during the sweep")


class NoJudge(RoundFailed):
    def __init__(self, message: str) -> None:
        super().__init__(records.UNSUPPORTED, message)


def why_unchecked(failure: RoundFailed) -> str:
    return (
        str(failure)
        if isinstance(failure, NoJudge)
        else f"the reference ended with {failure.status!r} ({failure})"
    )


def _order(subject: Subject, precision: str) -> ReferenceOrder:
    if subject.info.random:
        raise NoJudge("the model draws random numbers, so no two runs agree")
    if subject.refusal is None:
        return ReferenceOrder(subject.workload, precision)
    judges = engines.judges_of(subject.format.name)
    for name, adapter in judges.items():
        if not adapter.missing():
            return ReferenceOrder(subject.workload, engine=name)
    remedy = "".join(f"; {adapter.missing()} gives it a judge" for adapter in judges.values())
    raise NoJudge(f"netlap's reference cannot run the model{remedy}")


def _run(subject: Subject, order: ReferenceOrder, threads: int | None) -> Expected:
    require_memory(subject.least_memory("reference", "fp32"))
    threads = threads or len(affinity.current())
    expected: Expected = process.call(order, Expected, timeout_s=_TIMEOUT_S, blas_threads=threads)
    require_unchanged(subject)  # or another model's outputs would be cached under this one's hash
    return expected


def _marked(subject: Subject, expected: Expected) -> Expected:
    return replace(expected, rounds_inside=subject.workload.only_int8, halves=subject.info.halves)
