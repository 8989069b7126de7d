"""The syntax of a param file, as text or binary: a list of layers with numbered parameters."""

import re
import struct
import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from netlap_engine.errors import ModelError, NetlapWarning
from netlap_engine.formats.files import MAX_TEXT_BYTES, decode_lines, map_file
from netlap_engine.formats.ncnn.type_indices import type_name
from netlap_engine.formats.source import blame
from netlap_engine.weights import Shape

MAGIC = 7767517
BINARY_MAGIC = struct.pack("<i", MAGIC)
MAX_LAYERS = 100_000
MAX_RANK = 4  # of a blob
ARRAY_KEY = -23300  # an array with id n has the key ARRAY_KEY - n
IDS = range(32)  # of parameters
SHAPE_HINTS, FEATURE_MASK = 30, 31  # the ids that any layer may have; neither changes what it computes

_STRING_KEY = -23400
_END_KEY = -233
_TOKEN = re.compile(r'-?\d+="[^"]*"|\S+')
_INTEGER = re.compile(r"[-+]?[0-9]{1,10}")
_FLOAT = re.compile(r"([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)f?")

Value = int | float | str | tuple[int | float, ...]


@dataclass(frozen=True)
class Entry:
    """One layer as the file has it."""

    type: str
    name: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    values: Mapping[int, Value]
    where: str = ""  # the file and line, for messages
    untyped: bool = False  # from a binary param, whose numbers are 32 bits that may be a float's

    def blamed(self) -> AbstractContextManager[None]:
        return blame(f"{self.where}: {self.name[:80]} [{self.type[:60]}]")


def sizes_by_letter(shape: Shape) -> dict[str, int]:
    """A blob's w, h, d and c. One that it lacks is 1."""
    letters = ("w", "hw", "chw", "cdhw")[len(shape) - 1]
    return dict.fromkeys("whdc", 1) | dict(zip(letters, shape, strict=True))


def contents(model: Path | bytes) -> bytes:
    return map_file(model)[0][: MAX_TEXT_BYTES + 1] if isinstance(model, Path) else model


def remark(data: bytes, file: str, key: str) -> str | None:
    """What follows `# key` on a line of its own."""
    lines = [] if data.startswith(BINARY_MAGIC) else decode_lines(data, file)
    return next(
        (line.split(maxsplit=2)[-1] for line in lines if line.split(maxsplit=2)[:2] == ["#", key]), None
    )


def parse(data: bytes, file: str) -> list[Entry]:
    if len(data) > MAX_TEXT_BYTES:
        raise ModelError(
            f"{file}: over the limit of {MAX_TEXT_BYTES >> 20} MiB for a param file; "
            "are model and weights swapped?"
        )
    if data.startswith(BINARY_MAGIC):
        return _parse_binary(data, file)
    return _parse_text(decode_lines(data, file), file)


def _check_layer_count(count: int, where: str) -> None:
    if not 1 <= count <= MAX_LAYERS:
        raise ModelError(f"{where}: the layer count is {count}, not in 1..{MAX_LAYERS:,}")


def _parse_text(lines: list[str], file: str) -> list[Entry]:
    rows = [
        (f"{file}:{number}", tokens)
        for number, line in enumerate(lines, 1)
        if (tokens := _TOKEN.findall(line)) and not tokens[0].startswith("#")
    ]
    if not rows or _before_comment(rows[0][1]) != [str(MAGIC)]:
        raise ModelError(f"{rows[0][0] if rows else file}: not an ncnn param file, which begins with {MAGIC}")
    where, counts = rows[min(1, len(rows) - 1)]
    counts = _before_comment(counts)
    if len(counts) != 2 or not all(map(_INTEGER.fullmatch, counts)):
        raise ModelError(f"{where}: expected the number of layers and the number of blobs after {MAGIC}")
    count, rows = int(counts[0]), rows[2:]
    _check_layer_count(count, where)
    if len(rows) < count:
        raise ModelError(f"{where}: {count} layers are announced but {len(rows)} follow; is it cut short?")
    if len(rows) > count:
        message = f"{rows[count][0]}: like ncnn, we read only the {count} layers that the file announces"
        warnings.warn(message, NetlapWarning, stacklevel=1)
    return [_text_entry(tokens, where) for where, tokens in rows[:count]]


def _before_comment(tokens: list[str]) -> list[str]:
    return tokens[: next((i for i, token in enumerate(tokens) if token.startswith("#")), len(tokens))]


def _text_entry(tokens: list[str], where: str) -> Entry:
    if len(tokens) < 4 or not all(_INTEGER.fullmatch(count) and int(count) >= 0 for count in tokens[2:4]):
        raise ModelError(f"{where}: expected a type, a name, and the numbers of inputs and outputs")
    middle = 4 + int(tokens[2])
    end = middle + int(tokens[3])
    if len(tokens) < end or any(re.match(r"-?\d+=", name) for name in tokens[4:end]):
        raise ModelError(f"{where}: {end - 4} blob names are announced, but fewer follow")
    values: dict[int, Value] = {}
    for token in _before_comment(tokens[end:]):
        try:
            number, value = _text_parameter(token)
        except ValueError as error:
            raise ModelError(f"{where}: cannot read {token[:60]!r}: {error}") from None
        if values.get(number, value) != value:
            message = f"{where}: parameter {number} is given twice; like ncnn, we use the last"
            warnings.warn(message, NetlapWarning, stacklevel=1)
        values[number] = value
    return Entry(tokens[0], tokens[1], tuple(tokens[4:middle]), tuple(tokens[middle:end]), values, where)


def _text_parameter(token: str) -> tuple[int, Value]:
    key, _, text = token.partition("=")
    if not _INTEGER.fullmatch(key) or not text:
        raise ValueError("expected ID=VALUE")
    counted = int(key) <= ARRAY_KEY
    number = ARRAY_KEY - int(key) if counted else int(key)
    if number not in IDS:
        raise ValueError(f"an id is in 0..{IDS[-1]}")
    if not counted and (text[0] == '"' or text[0].isalpha()):
        return number, text.strip('"')
    items = tuple(map(_text_number, text.removesuffix(",").split(",")))
    if not counted:
        return number, items if "," in text else items[0]
    if items[0] != len(items) - 1:
        raise ValueError(f"{items[0]} items are announced but {len(items) - 1} follow")
    return number, items[1:]


def _text_number(text: str) -> int | float:
    if _INTEGER.fullmatch(text):
        return int(text)
    if match := _FLOAT.fullmatch(text):
        return float(match[1])
    raise ValueError(f"{text[:30]!r} is not a number")


def _parse_binary(data: bytes, file: str) -> list[Entry]:
    """The file has no names, so layer i is called layer_i and blob i blob_i."""
    words: Iterator[int] = (word for (word,) in struct.iter_unpack("<i", data[4 : len(data) // 4 * 4]))

    def take(count: int) -> list[int]:
        taken = [word for _, word in zip(range(count), words, strict=False)]
        if len(taken) != count:
            raise ModelError(f"{file}: this binary param is damaged or cut short")
        return taken

    count, _ = take(2)
    _check_layer_count(count, file)
    entries = []
    for index in range(count):
        kind, *blob_counts = take(3)
        inputs, outputs = (tuple(f"blob_{blob}" for blob in take(blobs)) for blobs in blob_counts)
        values: dict[int, Value] = {}
        while (key := take(1)[0]) != _END_KEY:
            (first,) = take(1)
            if key <= _STRING_KEY:
                text = b"".join(struct.pack("<i", word) for word in take((first + 3) // 4))
                values[_STRING_KEY - key] = text[:first].decode(errors="replace")
            elif key <= ARRAY_KEY:
                values[ARRAY_KEY - key] = tuple(take(first))
            else:
                values[key] = first
        entries.append(Entry(type_name(kind), f"layer_{index}", inputs, outputs, values, file, untyped=True))
    return entries
