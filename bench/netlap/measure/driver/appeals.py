"""A second look at a check, so that a cell's verdict does not hang on a shortcut or on a fast setting."""

import contextlib
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace

from netlap.measure import engines
from netlap.measure.check import checking
from netlap.measure.check.expected import Expected
from netlap.measure.driver.preparation import Preparation
from netlap.measure.planning.planned import Planned
from netlap.measure.protocol.messages import RoundFailed
from netlap.results.records import Check


@dataclass
class Terms:
    """What a cell's rounds are run with, as its appeals have left it."""

    expected: Expected | None = None  # in place of the usual
    safer_options: Mapping[str, str] = field(default_factory=dict)
    tried: set[str] = field(default_factory=set)


class Appeals:
    def __init__(self, preparation: Preparation) -> None:
        self._preparation = preparation
        self._terms: dict[Hashable, Terms] = {}

    def terms(self, planned: Planned) -> Terms:
        return self._terms.setdefault((planned.cell, planned.subject.facts.hash), Terms())

    def is_in_doubt(self, planned: Planned, check: Check) -> bool:
        """Whether the samples have passed an output that the whole reference should see before any timing."""
        return checking.is_borderline(check) and "whole" not in self.terms(planned).tried

    def hear(self, planned: Planned, expected: Expected | None, check: Check) -> bool:
        """Whether the round is to be run again, on new terms. Each kind of appeal is heard once."""
        terms = self.terms(planned)
        if self.is_in_doubt(planned, check):
            terms.tried.add("whole")
            with contextlib.suppress(RoundFailed):  # without the memory, the record says "samples"
                terms.expected = self._preparation.whole(planned)
            return True
        if check.verdict != "wrong":
            return False
        if expected is not None and expected.tolerance is None and "noise" not in terms.tried:
            terms.tried.add("noise")
            with contextlib.suppress(RoundFailed):
                noisy = self._preparation.with_noise(planned)
                if checking.may_be_noise(check, noisy):
                    terms.expected = replace(noisy, quantized=expected.quantized)
                    return True
        if expected is not None and _is_held_to_cosine(planned, expected) and "int8" not in terms.tried:
            terms.tried.add("int8")
            with contextlib.suppress(RoundFailed):
                eased = checking.with_int8_cosines(expected, self._preparation.whole(planned, "int8"))
                if (
                    min(map(checking.least_cosine, eased.outputs))
                    <= (check.cosine or 0)
                    < checking.LEAST_COSINE
                ):
                    terms.expected = eased
                    return True
        safer = engines.locate(planned.engine).safer_options
        if safer and not terms.safer_options and not safer.keys() & planned.options.keys():
            terms.safer_options = safer
            return True
        return False


def _is_held_to_cosine(planned: Planned, expected: Expected) -> bool:
    """Whether a peer has quantised a model that the reference can quantise too."""
    has_no_other_limit = expected.quantized is None and expected.tolerance is None
    return planned.precision == "int8" and has_no_other_limit and planned.subject.has_float_form
