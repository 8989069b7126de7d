"""Result files to records."""

import contextlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

import pydantic

from netlap.results.records import RECORD_TYPES, SCHEMA, Attempt, Cell, Fleet, Record, Round, Session
from netlap.text import read_text
from netlap_engine import NetlapWarning, UsageError

FilePath = str | os.PathLike[str]
Paths = FilePath | Iterable[FilePath]

MAX_FILE_BYTES = 2 << 30
_RECORD_START = '{"schema":'
_BEFORE_A_RECORD = re.compile(f"(?={re.escape(_RECORD_START)})")
_PADDING = " \t\0\ufeff\x1a"  # a power cut can leave zeros
_CELL_FIELDS = {each.name for each in fields(Cell)}
_DECODER = json.JSONDecoder(parse_constant=lambda name: None)


@dataclass
class Records:
    sessions: dict[str, Session] = field(default_factory=dict)
    attempts: list[Attempt] = field(default_factory=list)
    rounds: list[Round] = field(default_factory=list)
    fleets: list[Fleet] = field(default_factory=list)

    def add(self, record: Record) -> None:
        if isinstance(record, Session):
            self.sessions.setdefault(record.id, record)
        elif isinstance(record, Attempt):
            self.attempts.append(record)
        elif isinstance(record, Round):
            self.rounds.append(record)
        else:
            self.fleets.append(record)

    def of_sweep(self, sweep: str, host: str) -> "Records":
        return self._of(each for each in self.sessions.values() if (each.sweep, each.host) == (sweep, host))

    def of_host(self, host: str) -> "Records":
        """What was measured there, without what was imported under its name."""
        return self._of(
            each for each in self.sessions.values() if (each.origin, each.host) == ("measured", host)
        )

    def _of(self, chosen: Iterable[Session]) -> "Records":
        sessions = {each.id: each for each in chosen}
        attempts = [attempt for attempt in self.attempts if attempt.session in sessions]
        return Records(sessions, attempts, [each for each in self.rounds if each.session in sessions])


def read_records(paths: Paths) -> Records:
    """The records of one or more files, in order. A round that several files hold counts once."""
    records = Records()
    seen = set()
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        for number, record in _read_file(Path(path)):
            if isinstance(record, Attempt | Round) and record.session not in records.sessions:
                raise UsageError(f"{path}:{number}: no earlier line starts the session {record.session!r}")
            if isinstance(record, Round):
                if record.identity in seen:
                    continue
                seen.add(record.identity)
            records.add(record)
    return records


def names_a_fleet(path: FilePath) -> bool:
    """Whether the file has a `fleet` record, without the cost or the complaints of reading all of them."""
    with contextlib.suppress(UsageError):
        return bool(re.search(r'"type":\s*"fleet"', read_text(Path(path), "a result file", MAX_FILE_BYTES)))
    return False


def _read_file(path: Path) -> Iterable[tuple[int, Record]]:
    """A torn line is in order where a write can have been cut: last, or before another invocation."""
    torn = []
    for number, line in _lines(path):
        try:
            data, end = _DECODER.raw_decode(line)
        except (ValueError, RecursionError):
            if not _RECORD_START.startswith(line[: len(_RECORD_START)]):
                raise UsageError(f"{path}:{number}: not a netlap result record: {line[:40]!r}") from None
            torn.append(number)
            continue
        if not _is_blank(line[end:]):
            raise UsageError(f"{path}:{number}: text follows the record; each needs a line of its own")
        record = _parse(data, f"{path}:{number}")
        if torn and not isinstance(record, Session | Fleet):
            raise UsageError(f"{path}:{torn[0]}: this record is damaged; delete the line to read the rest")
        torn.clear()
        if record is not None:
            yield number, record
    if torn:
        message = f"{path}:{torn[0]}: the last line is cut short, and was skipped"
        warnings.warn(message, NetlapWarning, stacklevel=1)


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """`cat` glues a file onto a last line that has no end. Such a line comes apart again here."""
    for number, raw in enumerate(read_text(path, "a result file", MAX_FILE_BYTES).split("\n"), 1):
        line = raw.strip(_PADDING)
        if line and not line.startswith("#"):
            glued = line.find(_RECORD_START, 1) > 0 and not _is_one_record(line)
            pieces = _BEFORE_A_RECORD.split(line) if glued else [line]
            yield from ((number, piece.rstrip(_PADDING)) for piece in pieces if piece)


def _is_one_record(line: str) -> bool:
    try:
        _, end = _DECODER.raw_decode(line)
    except (ValueError, RecursionError):
        return False
    return _is_blank(line[end:])


def _is_blank(text: str) -> bool:
    """Or only a comment."""
    return text.strip()[:1] in ("", "#")


def _parse(data: object, where: str) -> Record | None:
    """None for a kind of record that a later netlap added."""
    schema = data.get("schema") if isinstance(data, dict) else None
    if type(schema) is int and schema > SCHEMA:
        raise UsageError(f"{where}: schema {schema}, but this netlap reads up to {SCHEMA}; upgrade netlap")
    if not isinstance(data, dict) or type(schema) is not int or schema < 1 or "type" not in data:
        raise UsageError(f"{where}: not a netlap result record, which has a schema and a type")
    kind = str(data["type"])
    if kind not in RECORD_TYPES:
        return None
    cell = data.get("cell")
    for name, value in cell.items() if isinstance(cell, dict) else ():
        if name not in _CELL_FIELDS and value is not None:  # it may be all that tells this cell from another
            raise UsageError(
                f"{where}: its cell has the field {name!r:.40}, which is unknown; upgrade netlap"
            )
    try:
        record: Record = _validator(kind).validate_python(data)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        raise UsageError(f"{where}: {'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    if isinstance(record, Round) and not all(0 < sample < 1e12 for sample in record.samples_ms):
        raise UsageError(f"{where}: samples_ms: every time must be above zero and finite")
    return record


@cache
def _validator(kind: str) -> pydantic.TypeAdapter[Any]:
    return pydantic.TypeAdapter(RECORD_TYPES[kind])
