"""The text of a .cfg: sections of options, with numbers read as leniently as Darknet reads them."""

import contextlib
import difflib
import math
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from netlap_engine.errors import ModelError, NetlapError, NetlapWarning
from netlap_engine.formats import source
from netlap_engine.formats.files import read_lines

MAX_LAYERS = 100_000

ALIASES = {
    "network": "net",
    "conv": "convolutional",
    "conn": "connected",
    "max": "maxpool",
    "avg": "avgpool",
    "soft": "softmax",
    "lrn": "normalization",
    "silence": "empty",
}
_ALIKE = 0.75  # one wrong letter in four
_INTEGER = re.compile(r"[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


class OptionError(Exception):
    """A fault in one option's value, which `Section.blame` turns into a `kind` with that option's line."""

    def __init__(self, key: str, message: str, kind: type[NetlapError] = ModelError) -> None:
        super().__init__(message)
        self.key = key
        self.kind = kind


@dataclass(frozen=True)
class Option:
    text: str
    line: int
    commented: bool  # a comment followed the value


@dataclass
class Section:
    kind: str
    path: Path
    line: int
    options: dict[str, Option] = field(default_factory=dict)
    sought: set[str] = field(default_factory=set)  # the keys that have been looked for

    def __contains__(self, key: str) -> bool:
        self.sought.add(key)
        return key in self.options

    def where(self, key: str | None = None) -> str:
        return f"{self.path}:{self.options[key].line if key in self.options else self.line}"

    @contextlib.contextmanager
    def blame(self, label: str) -> Iterator[None]:
        """Errors in the block get the line of their option, or else of the section."""
        try:
            with source.blame(f"{self.where()}: {label}"):
                yield
        except OptionError as error:
            raise error.kind(f"{self.where(error.key)}: {label}: {error}") from None

    def warn(self, key: str, message: str) -> None:
        warnings.warn(f"{self.where(key)}: {message}", NetlapWarning, stacklevel=1)

    def warn_of_misspellings(self) -> None:
        """Call it after reading. Most unread keys are for training, but not one much like a missing key."""
        missing = sorted(self.sought - self.options.keys())
        for key in [key for key in self.options if key not in self.sought]:
            if meant := difflib.get_close_matches(key[:40].lower(), missing, n=1, cutoff=_ALIKE):
                self.warn(key, f"like Darknet, we ignore {key[:40]!r}; did you mean {meant[0]!r}?")

    def text(self, key: str, default: str) -> str:
        return self.options[key].text if key in self else default

    def integer(self, key: str, default: int) -> int:
        return self._integer(key, self.options[key].text) if key in self else default

    def positive(self, key: str, default: int) -> int:
        return self.at_least(1, key, default)

    def at_least(self, least: int, key: str, default: int) -> int:
        if (value := self.integer(key, default)) < least:
            written = self.text(key, str(value))
            cause = (
                f"is {value}"
                if _INTEGER.fullmatch(written)
                else f"is written {written[:40]}, which Darknet reads as {value}"
            )
            raise OptionError(key, f"{key} {cause}; it must be {least} or more")
        return value

    def number(self, key: str, default: float) -> float:
        return self._number(key, self.options[key].text) if key in self else default

    def integers(self, key: str) -> list[int]:
        return [self._integer(key, piece) for piece in self._pieces(key)]

    def numbers(self, key: str) -> list[float]:
        return [self._number(key, piece) for piece in self._pieces(key)]

    def _pieces(self, key: str) -> list[str]:
        return self.options[key].text.split(",") if key in self else []

    def _integer(self, key: str, text: str) -> int:
        digits = self._prefix(key, text, _INTEGER)
        if len(digits) > 10:
            raise OptionError(key, f"{key} is too large")
        return int(digits)

    def _number(self, key: str, text: str) -> float:
        value = float(self._prefix(key, text, _FLOAT))
        if not math.isfinite(value) or abs(value) > 1e30:
            raise OptionError(key, f"{key} is too large")
        return value

    def _prefix(self, key: str, text: str, pattern: re.Pattern[str]) -> str:
        match = pattern.match(text)
        read = match.group() if match else "0"
        if read != text:
            self.warn(key, f"{key}: {text[:40]!r} is read as {read[:40]}, as Darknet does")
        return read


def parse(path: Path) -> tuple[Section, list[Section]]:
    """The [net] section and the layers."""
    sections: list[Section] = []
    for number, raw in enumerate(read_lines(path), 1):
        line, *comment = re.split("[#;]", "".join(raw.split()), maxsplit=1)
        if not line:
            continue
        if line.startswith("[") and line.endswith("]"):
            if len(sections) > MAX_LAYERS:
                raise ModelError(f"{path}:{number}: over the limit of {MAX_LAYERS:,} layers")
            sections.append(Section(ALIASES.get(line[1:-1], line[1:-1]), path, number))
        elif "=" in line and sections:
            key, text = line.split("=", 1)
            first = sections[-1].options.setdefault(key, Option(text, number, bool(comment)))
            if first.text != text:
                sections[-1].warn(
                    key, f"{key} is set again on line {number}; as in Darknet, the first counts"
                )
        else:
            expected = "[section] or key=value" if sections else "[net]"
            raise ModelError(f"{path}:{number}: expected {expected}, found {raw.strip()[:40]!r}")
    if not sections or sections[0].kind != "net":
        raise ModelError(f"{path}:{sections[0].line if sections else 1}: the first section must be [net]")
    if len(sections) == 1:
        raise ModelError(f"{sections[0].where()}: no layer follows [net]")
    return sections[0], sections[1:]
