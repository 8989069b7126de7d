"""What a cell of a table says: a time, a failure or nothing."""

import re
import unicodedata
from collections.abc import Iterable

from netlap.results import records
from netlap_engine import UsageError

_UNIT = r"ms|msecs?|milliseconds?|s|secs?|seconds?|[uµμ]s|fps"
_QUANTITY = re.compile(rf"[~≈]? ?(\.?\d[\d., '\u2019]{{0,30}}?)(e[-+]?\d\d?)? ?({_UNIT})?", re.IGNORECASE)
_OPENING, _CLOSING = r"[(\[\uff08\u3010]", r"[)\]\uff09\u3011]"  # also as a Chinese keyboard types them
_HEADING_UNIT = re.compile(rf" ?(?:{_OPENING}({_UNIT}){_CLOSING}|(?:,| in|_| |^)(ms|fps)$)", re.IGNORECASE)
_MEANT_AS_TIME = re.compile(r"^[-+~≈<>=(]* ?\.?\d|\d[.,]\d|\d ?ms\b|^(ok|inf|infinity)$", re.IGNORECASE)
_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_OTHER_MARK = {".": ",", ",": "."}
_DASHES = ("-", "--", "---", "\u2013", "\u2014")
_NOTHING = {"", *_DASHES, "/", "?", "n/a", "#n/a", "na", "nan", "none", "null", "tbd"}
_STATUSES = {
    records.OUT_OF_MEMORY: r"out.of.memory|\boom\b|bad_alloc|not enough memory",
    records.WRONG_OUTPUT: r"\bwrong\b|incorrect",
    records.TIMEOUT: r"time.?out|timed out",
    records.CRASHED: r"crash|segfault|segmentation fault",
    records.UNSUPPORTED: r"unsupported|not supported",
}


def is_nothing(text: str) -> bool:
    return text.lower() in _NOTHING


def is_time(text: str) -> bool:
    return bool(_quantity(text))


def split_unit(heading: str) -> tuple[str, str | None]:
    """'Pi 4 (ms)' is 'Pi 4' and 'ms'."""
    if match := _HEADING_UNIT.search(heading):
        return heading[: match.start()] + heading[match.end() :], (match[1] or match[2]).lower()
    return heading, None


def decimal_mark(texts: Iterable[str]) -> str | None:
    """By the numbers that leave no doubt, as 1,234 does. None if there are none, or they disagree."""
    marks = set()
    for text in texts:
        number = match[1].strip() if (match := _quantity(text)) else ""
        if (found := re.findall("[.,]", number)) and not _THOUSANDS.fullmatch(number):
            last = found[-1]
            marks.add(last if found.count(last) == 1 else _OTHER_MARK[last])  # one that repeats groups digits
    return marks.pop() if len(marks) == 1 else None


def read_cell(text: str, unit: str | None, mark: str | None, where: str) -> float | str:
    """Milliseconds, or a failure's status."""
    match = _quantity(text)
    if match is None:
        known = [status for status, words in _STATUSES.items() if re.search(words, text, re.IGNORECASE)]
        if not known and _MEANT_AS_TIME.search(text):
            raise UsageError(f"{where}: {text[:40]!r} is not a time; write it as 12.3, 12.3 ms or 1.2 s")
        return known[0] if known else text
    unit = (match[3] or unit or "ms").lower()
    if unit == "fps":
        raise UsageError(f"{where}: frames a second are not a latency; give the times in milliseconds")
    scale = 1.0 if unit[0] == "m" else 1e3 if unit[0] == "s" else 1e-3
    ms = _number(re.sub("[ '\u2019]", "", match[1]), mark, where) * float(f"1{match[2] or ''}") * scale
    if not 0 < ms < 1e12:
        raise UsageError(f"{where}: {text!r} cannot be a time; leave the cell empty, or name the failure")
    return float(f"{ms:.12g}")  # without the rounding error of the unit


def _quantity(text: str) -> re.Match[str] | None:
    return _QUANTITY.fullmatch(unicodedata.normalize("NFKC", text))  # which makes full-width digits plain


def _number(text: str, mark: str | None, where: str) -> float:
    if mark is None and "," in text and _THOUSANDS.fullmatch(text):
        readings = f"{text.replace(',', '')} or {text.replace(',', '.')}"
        raise UsageError(f"{where}: {text} may mean {readings}; write one of those")
    mark = mark or decimal_mark([text]) or "."
    group = _OTHER_MARK[mark]
    if not re.fullmatch(rf"(\d*|\d{{1,3}}([{group}]\d{{3}})+)([{mark}]\d*)?", text):
        raise UsageError(f"{where}: {text!r} is not a number, in a table whose decimal mark is {mark!r}")
    return float(text.replace(group, "").replace(mark, "."))
