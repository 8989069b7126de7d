"""A list of layers as the text of a param file."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from netlap_engine.formats.ncnn.param import ARRAY_KEY, MAGIC, SHAPE_HINTS, Entry, Value
from netlap_engine.graph import unused_name
from netlap_engine.ops.reduction import LOWEST


def with_splits(entries: Sequence[Entry], outputs: Iterable[str] = ()) -> list[Entry]:
    """ncnn lets only one layer read a blob, and none an output, so add a Split wherever that is too few."""
    readers = Counter(name for entry in entries for name in entry.inputs)
    shared_outputs = {name for name in outputs if readers[name]}
    taken = {name for entry in entries for name in (entry.name, *entry.outputs)}
    copies: dict[str, Iterator[str]] = {}
    result = []
    for entry in entries:
        inputs = tuple(next(copies[name]) if name in copies else name for name in entry.inputs)
        made = tuple(
            unused_name(f"{name}_source", taken) if name in shared_outputs else name for name in entry.outputs
        )
        result.append(replace(entry, inputs=inputs, outputs=made))
        for index, (name, source) in enumerate(zip(entry.outputs, made, strict=True)):
            if readers[name] > 1 or name in shared_outputs:
                names = [unused_name(f"{name}_split_{copy}", taken) for copy in range(readers[name])]
                copies[name] = iter(names)
                blobs = (*names, name) if name in shared_outputs else tuple(names)
                hints = _copied_hints(entry, index, len(blobs))
                result.append(Entry("Split", unused_name(f"{name}_split", taken), (source,), blobs, hints))
    return result


def _copied_hints(entry: Entry, index: int, count: int) -> dict[int, Value]:
    hints = entry.values.get(SHAPE_HINTS)
    if not isinstance(hints, tuple):
        return {}
    length = len(hints) // len(entry.outputs)
    return {SHAPE_HINTS: hints[index * length : (index + 1) * length] * count}


def as_text(entries: Sequence[Entry]) -> str:
    lines = [str(MAGIC), f"{len(entries)} {sum(len(entry.outputs) for entry in entries)}"]
    for entry in entries:
        counts = f"{len(entry.inputs)} {len(entry.outputs)}"
        words = [f"{entry.type:<22} {entry.name:<24}", counts, *entry.inputs, *entry.outputs]
        lines.append(" ".join([*words, *(_parameter(key, value) for key, value in entry.values.items())]))
    return "\n".join(lines) + "\n"


def _parameter(key: int, value: Value) -> str:
    """Arrays are in the old style, which every version of ncnn reads."""
    if isinstance(value, tuple):
        return f"{ARRAY_KEY - key}={','.join(map(_number, (len(value), *value)))}"
    return f"{key}={value if isinstance(value, str) else _number(value)}"


def _number(value: int | float) -> str:
    """A float always has a point, and at most the 15 characters that ncnn reads."""
    if isinstance(value, int):
        return str(int(value))
    single = np.float32(min(max(value, LOWEST), -LOWEST))
    if single == 0 or 0.01 <= abs(single) < 1e6:
        return np.format_float_positional(single, trim="0")
    return np.format_float_scientific(single, trim="0")
