"""Names and numbers as a report writes them."""

import re
from collections.abc import Iterable

# Control characters, which XML forbids; lone surrogates; and the marks that turn text round.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(" ", text)


def shortened(text: str, most: int) -> str:
    """Names tend to differ at their ends, so the middle goes."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most - most // 2 - 1) :]}"


def number(value: float | None) -> str:
    """About three significant digits, and never an exponent."""
    if value is None:
        return ""
    return f"{value:.{0 if value >= 999.5 else 1 if value >= 9.995 else 2 if value >= 0.9995 else 3}f}"


def factor(ratio: float) -> str:
    return f"{number(ratio)}x"


def listed(names: Iterable[str], most: int = 6, separator: str = ", ") -> str:
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - most
    return separator.join(distinct[:most]) + f" and {rest:,} more" * (rest > 0)


def natural_order(text: str) -> list[tuple[int, str]]:
    """A sort key that puts pi4 before pi10."""
    pieces = re.split("([0-9]{1,18})", text.casefold())
    return [(int(piece), "") if index % 2 else (0, piece) for index, piece in enumerate(pieces)]
