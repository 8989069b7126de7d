"""Images as one file, which the runner maps as it is. c/model_file.h has its layout."""

import json
import struct
import zlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from netlap_engine.backends.cpu.image import ProgramImage
from netlap_engine.backends.cpu.isa import InstructionSet
from netlap_engine.backends.cpu.kernels.base import LINE, Typed
from netlap_engine.backends.cpu.threads.pool import MAX_THREADS
from netlap_engine.backends.cpu.views import External, Faults, Packed
from netlap_engine.bundle.linking import key_of
from netlap_engine.graph import Graph
from netlap_engine.rounding import round_up

Symbols = Mapping[tuple[InstructionSet, Typed], str]

_MAGIC = b"netlap\0\1"
_HEADER = struct.Struct("<8s9Q")
_LARGEST_PAGE = 64 << 10
_NOTHING, _ARENA, _WEIGHTS, _FAULTS, _FIRST_PORT = range(5)


class _Tables:
    """Each addition returns its place in the file."""

    def __init__(self) -> None:
        self.data = bytearray(_HEADER.size)

    def words(self, rows: Iterable[Sequence[int]]) -> int:
        return self._add(np.array([word for row in rows for word in row], "<u8").tobytes())

    def text(self, text: str) -> int:
        return self._add(text.encode(errors="replace") + b"\0")

    def _add(self, data: bytes) -> int:
        place = len(self.data)
        self.data += data + bytes(-len(data) % 8)
        return place


class _Weights:
    """Those of one instruction set lie together, so that a device maps no others.

    Its plans share them, and those that the same plans use are adjacent: Linux maps a page's neighbours too.
    """

    def __init__(self, images: Sequence[ProgramImage]) -> None:
        self.places: dict[tuple[str, Hashable], tuple[int, Packed]] = {}
        self.spans: dict[str, range] = {}
        self.size = 0
        for name in dict.fromkeys(image.machine.isa.name for image in images):
            plans = [
                {c.key: c for c in image.constants} for image in images if image.machine.isa.name == name
            ]
            constants = {key: constant for plan in plans for key, constant in plan.items()}
            users = {key: [key in plan for plan in plans] for key in constants}
            self.size = start = round_up(self.size, _LARGEST_PAGE)
            for key in sorted(constants, key=users.__getitem__):
                self.places[name, key] = self.size, constants[key]
                self.size += 4 * round_up(constants[key].size, LINE)
            self.spans[name] = range(start, self.size)


def write(path: Path, graph: Graph, precision: str, images: Sequence[ProgramImage], symbols: Symbols) -> None:
    tables, weights = _Tables(), _Weights(images)
    ports = [_port(tables, graph, name) for name in (*graph.inputs, *graph.outputs)]
    plans = []
    for image, following in zip(images, [*images[1:], None], strict=True):
        is_last = following is None or following.machine.isa != image.machine.isa
        most_threads = MAX_THREADS if is_last else image.machine.threads
        plans.append([most_threads, *_plan(tables, graph, image, weights, symbols)])
    places = tables.text(precision), tables.words(ports), tables.words(plans)
    start = round_up(len(tables.data), _LARGEST_PAGE)
    counts = len(graph.inputs), len(graph.outputs), len(plans)
    _HEADER.pack_into(tables.data, 0, _MAGIC, 0, start + weights.size, start, *counts, *places)
    head = bytes(tables.data).ljust(start, b"\0")
    with path.open("wb") as file:
        file.write(_MAGIC + struct.pack("<Q", zlib.crc32(head[16:])) + head[16:])
        for place, constant in weights.places.values():
            packed = np.zeros(constant.size, np.float32)
            constant.fill(packed)
            file.seek(start + place)
            file.write(packed.data)
        file.truncate(start + weights.size)


def _port(tables: _Tables, graph: Graph, name: str) -> list[int]:
    tensor = graph.tensors[name]
    return [
        tables.text(name),
        tables.text(tensor.dtype),
        len(tensor.shape),
        tables.words([tensor.shape]),
        tensor.nbytes,
    ]


def _plan(
    tables: _Tables, graph: Graph, image: ProgramImage, weights: _Weights, symbols: Symbols
) -> list[int]:
    isa = image.machine.isa
    span, launches = weights.spans[isa.name], [(key_of(symbols[isa, f]), *rest) for f, *rest in image.rows]
    faults = sum(len(view.buffer.errors) for view in image.slots if view and isinstance(view.buffer, Faults))
    return [
        tables.text(" ".join((*isa.needs, *isa.extensions))),
        *(bool(isa.extensions), isa.in_order),
        *(tables.text(image.description), tables.text(json.dumps(image.details))),
        *(len(launches), tables.words(launches)),
        *(len(image.slots), tables.words(_slots(graph, image, weights))),
        *(len(image.step_ends), tables.words([image.step_ends])),
        *(span.start, len(span), image.weight_bytes),
        *(image.arena_bytes, 4 * image.scratch, faults),
    ]


def _slots(graph: Graph, image: ProgramImage, weights: _Weights) -> Iterator[tuple[int, int]]:
    """A region, and bytes into it. A view may begin before its buffer, so they wrap around."""
    ports = [*((name, False) for name in graph.inputs), *((name, True) for name in graph.outputs)]
    name, faults = image.machine.isa.name, 0
    for view in image.slots:
        if view is None:
            yield _NOTHING, 0
            continue
        match view.buffer:
            case External(name=port, is_output=is_output):
                region, start = _FIRST_PORT + ports.index((port, is_output)), 0
            case Packed(key=key):
                region, start = _WEIGHTS, weights.places[name, key][0] - weights.spans[name].start
            case Faults(errors=errors):
                region, start, faults = _FAULTS, 8 * faults, faults + len(errors)
            case buffer:
                region, start = _ARENA, image.offsets[buffer]
        yield region, (start + view.element.size * view.offset) % 2**64
