"""`--where`: choosing results by the columns of `read_results`."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

import pandas as pd

from netlap.report.words import listed
from netlap.results.frames import results_frame
from netlap.results.summary import Result
from netlap_engine import UsageError
from netlap_engine.internal import nearest

_CONDITION = re.compile(r"\s*(\w+)\s*(!?=)=?(.*)", re.DOTALL)


def select(results: Sequence[Result], conditions: Sequence[str]) -> list[Result]:
    """Those that meet every condition: COLUMN=A,B or COLUMN!=A,B, with a shell's wildcards in A and B."""
    if not conditions:
        return list(results)
    frame = results_frame(results)
    kept: Sequence[int] = range(len(results))
    for condition in conditions:
        column, is_wanted, patterns = _parse(condition, list(frame.columns))
        texts = [_text(value) for value in frame[column].tolist()]
        matching = {text for text in set(texts) if _matches(text, patterns)}
        before, kept = kept, [index for index in kept if (texts[index] in matching) == is_wanted]
        if not kept:
            values = listed((repr(texts[index]) for index in before), most=12)
            raise UsageError(f"--where {condition} leaves no result; the values of {column} are {values}")
    return [results[index] for index in kept]


def _parse(condition: str, columns: Sequence[str]) -> tuple[str, bool, str]:
    match = _CONDITION.fullmatch(condition)
    if match is None:
        raise UsageError(
            f"--where takes COLUMN=VALUE or COLUMN!=VALUE, such as model=resnet*, not {condition!r}"
        )
    if match[1] not in columns:
        raise UsageError(f"--where {condition}: there is no column {match[1]!r}{nearest(match[1], columns)}")
    return match[1], match[2] == "=", match[3]


def _text(value: str | float | None) -> str:
    return "" if pd.isna(value) else f"{value:g}" if isinstance(value, float) else str(value)


def _matches(text: str, patterns: str) -> bool:
    """A value may hold a comma or a bracket itself, as the mask 0,2 does."""
    text = text.casefold()
    choices = [each.strip().casefold() for each in (patterns, *patterns.split(","))]
    return any(text == choice or fnmatchcase(text, choice) for choice in choices)
