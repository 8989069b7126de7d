"""A folder with netlap-run and its models, or with a C library instead."""

import contextlib
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from netlap.measure.check.expected import Expected
from netlap.measure.driver.preparation import Preparation
from netlap.measure.driver.reference import why_unchecked
from netlap.measure.planning.entries import entries_of, subjects_of
from netlap.measure.planning.planned import Planned
from netlap.measure.planning.sweep import Sweep
from netlap.measure.protocol.messages import RoundFailed
from netlap.standalone.building import ANYWHERE, RUNNER, Built, build_model, runner, without_detection
from netlap_engine import NetlapWarning, UnsupportedError, UsageError
from netlap_engine.internal import bundle, formats


def write_bundle(
    sweep: Sweep, target: bundle.Target, out: Path, library: bool, say: Callable[[str], None]
) -> None:
    """Of the sweep's models. A failure leaves nothing behind."""
    bundle.require_linker()
    cells = _named(list(_cells(sweep)))
    kernels: dict[str, bytes] = {}
    with _new_folder(out) as folder, Preparation() as preparation:
        for name, planned in list(cells.items()):
            say(f"compiling {name} for {target.name}")
            try:
                built = build_model(planned, target, folder / f"{name}{bundle.SUFFIX}")
            except UnsupportedError as error:
                raise UnsupportedError(f"{name}: {error}") from None
            except MemoryError as error:
                if len(cells) == 1:
                    raise
                _warn(f"{name} is left out: {error}")
                del cells[name]
                continue
            kernels |= built.compiled.kernels
            _tell_of(built, name, library)
            if not library:
                built.write_check(_expected(planned, preparation))
                preparation.forget_models()
        say("linking; the first time for a target takes a minute or two")
        if library:
            bundle.Program(target, kernels).archive(folder)
        else:
            runner(target, kernels, cells).link(folder / RUNNER)


def _cells(sweep: Sweep) -> Iterator[Planned]:
    for subject in subjects_of(sweep, entries_of(sweep)):
        if obstacle := subject.obstacle("netlap"):
            raise obstacle
        for precision in dict.fromkeys(sweep.precision or [subject.own_precision]):
            yield without_detection(Planned(subject, "netlap", "cpu", precision, ANYWHERE))


def _named(cells: Sequence[Planned]) -> dict[str, Planned]:
    """By names that any shell and file system take. Those of one model differ as its cells do."""
    named: dict[str, Planned] = {}
    for planned in cells:
        alike = [each.cell for each in cells if each.subject.name == planned.subject.name]
        differing = (key for key in ("input_shape", "precision") if len({getattr(c, key) for c in alike}) > 1)
        parts = planned.subject.name, *(getattr(planned.cell, key) for key in differing)
        name = re.sub(r"[^\w.+-]", "_", "_".join(parts))
        while name.lower() in map(str.lower, named):
            name += "_"
        named[name] = planned
    return named


def _expected(planned: Planned, preparation: Preparation) -> Expected | str:
    """The device cannot appeal, so it is told beforehand what rounding does to a user's model."""
    try:
        expected = preparation.expected(planned, sampled=False)
        if planned.subject.facts.in_zoo:
            return expected
        return replace(preparation.with_noise(planned), quantized=expected.quantized)
    except RoundFailed as failure:
        return why_unchecked(failure)


def _tell_of(built: Built, name: str, library: bool) -> None:
    if built.planned.subject.workload.outputs is not None:
        _warn(f"{name} ends before its detection layer, which has no kernel")
    if library and built.planned.subject.facts.weights == "synthetic":
        _warn(f"{name} has no weights file, so its weights are synthetic")
    elif library and built.is_for_timing:
        _warn(
            f"{name} is calibrated on synthetic input, which suits only timing; use `netlap quantize` first"
        )


def _warn(message: str) -> None:
    warnings.warn(message, NetlapWarning, stacklevel=1)


@contextlib.contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    formats.new_files.require_folder(path)
    try:
        if not path.is_dir() or any(path.iterdir()):
            formats.new_files.refuse_existing(path)
        with tempfile.TemporaryDirectory(prefix=".netlap-", dir=path.absolute().parent) as draft:
            yield Path(draft)
            path.mkdir(exist_ok=True)
            for file in Path(draft).iterdir():
                file.rename(path / file.name)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
