"""Getting a subject's expected outputs: shipped with the zoo, cached, or from a run of the reference."""

from dataclasses import replace
from pathlib import Path

import numpy as np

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
    if not subject.facts.in_zoo or workload.weights or workload.fork or workload.outputs:
        return None
    try:
        expected = Expected.from_bytes(shipped_file(subject).read_bytes())
    except OSError:
        return None
    ours, theirs = subject.signature, expected.signature
    return expected if len(ours) == len(theirs) and np.allclose(ours, theirs, rtol=1e-6, atol=0) else None


def expected_outputs(subject: Subject, precision: str = "fp32") -> Expected:
    """What netlap's engine is held to. Raises RoundFailed if the reference cannot be run."""
    if precision == "int8":
        return replace(whole_outputs(subject, "fp32"), quantized=whole_outputs(subject, "int8"))
    return shipped(subject) or whole_outputs(subject, "fp32")


def whole_outputs(subject: Subject, precision: str, threads: int | None = None) -> Expected:
    facts, workload = subject.facts, subject.workload
    key = repr(
        (facts.hash, facts.seed, subject.signature, workload.outputs, precision, fingerprint.engine_build())
    )
    if (data := cache.read(_CACHE_SECTION, key)) is not None:
        return Expected.from_bytes(data)
    require_memory(subject.least_memory("reference", "fp32"))
    threads = threads or len(affinity.current())
    expected: Expected = process.call(
        ReferenceOrder(workload, precision), Expected, timeout_s=_TIMEOUT_S, blas_threads=threads
    )
    cache.write(_CACHE_SECTION, key, expected.to_bytes())
    return expected


def require_memory(needed: int) -> None:
    if needed > (available := available_memory()):
        problem = f"it needs at least {needed / 1e6:,.0f} MB, and {available / 1e6:,.0f} MB are available"
        raise RoundFailed(records.OUT_OF_MEMORY, problem)
