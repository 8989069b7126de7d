"""A model's .check file: its input, what its outputs must be near, and its facts. c/check.c reads it."""

import dataclasses
import json
import math
import struct
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from netlap.measure.check.bounds import Bound, bounds_of
from netlap.measure.check.expected import Expected
from netlap.measure.protocol.messages import Facts
from netlap.shapes import Array
from netlap_engine import Graph

SUFFIX = ".check"
_HEADER, _ENTRY = struct.Struct("<8sQ8s3Q"), struct.Struct("<5Q6d")


def write_check(
    model: Path, graph: Graph, inputs: Mapping[str, Array], expected: Expected | str, facts: Facts
) -> None:
    """Beside the `model`'s file. In place of `expected`, a text says why there is none."""
    if isinstance(expected, str):
        zeros = (np.zeros(math.prod(graph.shape(name)), np.float32) for name in graph.outputs)
        bounds, unchecked, judge = [*map(Bound, zeros)], expected, ""
    else:
        bounds, reason = bounds_of(expected, facts.cell.precision or "")
        unchecked, judge = reason or "", "int8 reference" if expected.quantized else expected.judge
    entries = [Bound(inputs[name].astype(graph.dtype(name))) for name in graph.inputs] + bounds
    data = bytearray(_HEADER.size + _ENTRY.size * len(entries))

    def add(content: bytes) -> int:
        data.extend(bytes(-len(data) % 64) + content)
        return len(data) - len(content)

    for index, each in enumerate(entries):
        limits = each.floor, each.most_difference, each.most_distance, each.most_unequal
        scores = each.scores
        ranked = (0, 0, 0, 0) if scores is None else (add(scores.astype(np.float32).tobytes()), *scores.shape)
        places = add(each.values.tobytes()), *ranked
        _ENTRY.pack_into(
            data, _HEADER.size + _ENTRY.size * index, *places, *limits, each.scale, each.tolerance
        )
    texts = json.dumps(dataclasses.asdict(facts)), judge, unchecked
    texts_at = [add(text.encode("ascii", "backslashreplace") + b"\0") for text in texts]
    with model.open("rb") as file:
        checksum = file.read(16)[8:]
    _HEADER.pack_into(data, 0, b"nlcheck\1", len(data), checksum, *texts_at)
    model.with_suffix(SUFFIX).write_bytes(data)
