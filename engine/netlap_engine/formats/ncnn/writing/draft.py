"""The layers written so far, and which blob holds each of the graph's tensors.

A blob has at most four dimensions and no batch, so its shape may differ from its tensor's; the order of the
values never does. A Reshape is written only when a layer needs another shape than the blob has.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.lowering import filled
from netlap_engine.formats.ncnn.param import MAX_RANK, SHAPE_HINTS, Entry, Value
from netlap_engine.graph import Graph, Node, format_shape
from netlap_engine.weights import Shape, Weight

_MAX_NAME_BYTES = 200  # ncnn reads 255, and suffixes are added


@dataclass(frozen=True)
class Blob:
    name: str
    shape: Shape


@dataclass(frozen=True)
class Buffer:
    weight: Weight
    tagged: bool = False
    int8: bool = False  # its values are codes, once rounded


class Draft:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.producers = {node.name: node for node in graph.nodes}
        self.readers = graph.readers()
        self.entries: list[Entry] = []
        self.buffers: list[Buffer] = []
        self.blobs: dict[str, Blob] = {}  # by tensor
        self.current = ""  # the tensor being written, after which new layers are named
        self._reshapes: dict[tuple[str, Shape], Blob] = {}
        self._names: set[str] = set()
        self._has_batch = graph.metadata.get("format") == "onnx"

    def natural(self, shape: Shape) -> Shape:
        """The shape without its batch, or other leading ones that ncnn has no room for."""
        if self._has_batch and len(shape) > 1 and shape[0] == 1:
            shape = shape[1:]
        while len(shape) > MAX_RANK and shape[0] == 1:
            shape = shape[1:]
        return shape or (1,)

    def around(self, shape: Shape, axis: int) -> tuple[Shape, int]:
        """A blob's shape in which `axis` is still an axis, and its number there."""
        natural = self.natural(shape)
        if math.prod(shape) == shape[axis]:
            return (shape[axis],), 0
        if len(natural) <= MAX_RANK and axis >= len(shape) - len(natural):
            return natural, axis - (len(shape) - len(natural))
        return (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])), 1

    def constant(self, tensor: str) -> Weight | None:
        node = self.producers.get(tensor)
        return node.weights["value"] if node and isinstance(node.op, ops.Constant) else None

    def held(self, tensor: str, shape: Shape | None = None) -> Blob:
        """The blob that holds a tensor, in this shape or else in whichever it has."""
        if tensor not in self.blobs and (value := self.constant(tensor)):
            natural = self.natural(self.graph.shape(tensor))
            return self.memory(value, shape or (natural if len(natural) <= MAX_RANK else (value.size,)))
        return self.blobs[tensor] if shape is None else self.reshaped(self.blobs[tensor], shape)

    def image(self, node: Node) -> Blob:
        return self.held(node.inputs[0], self.graph.shape(node.inputs[0])[-3:])

    def reshaped(self, blob: Blob, shape: Shape) -> Blob:
        if blob.shape != shape and (blob.name, shape) not in self._reshapes:
            self._reshapes[blob.name, shape] = self.add("Reshape", [blob], shape, shape_values(shape))
        return self._reshapes.get((blob.name, shape), blob)

    def memory(self, value: Weight, shape: Shape) -> Blob:
        return self.add("MemoryData", [], shape, shape_values(shape), [Buffer(value)])

    def add(
        self,
        type: str,
        inputs: Sequence[Blob],
        shape: Shape,
        values: Mapping[int, Value] | None = None,
        buffers: Iterable[Buffer] = (),
    ) -> Blob:
        return self.add_many(type, inputs, [shape], values, buffers)[0]

    def add_many(
        self,
        type: str,
        inputs: Sequence[Blob],
        shapes: Sequence[Shape],
        values: Mapping[int, Value] | None = None,
        buffers: Iterable[Buffer] = (),
    ) -> list[Blob]:
        """Append a layer. It gets shape hints, by which ncnn chooses its kernels before the first run."""
        if (rank := max(map(len, shapes))) > MAX_RANK:
            raise UnsupportedError(f"ncnn has no blobs of {rank} dimensions, as in {format_shape(shapes[0])}")
        blobs = [Blob(self.unique(f"{self.current}~"), shape) for shape in shapes]
        values = dict(values or {})
        if not type.endswith("DetectionOutput"):  # whose number of rows varies
            values[SHAPE_HINTS] = sum((_hint(shape, max(rank, 3)) for shape in shapes), ())
        made = tuple(blob.name for blob in blobs)
        self.entries.append(Entry(type, made[0], tuple(blob.name for blob in inputs), made, values))
        self.buffers.extend(buffers)
        return blobs

    def unique(self, wanted: str) -> str:
        """A name that is one short word to ncnn, and new."""
        word = re.sub(r"[\s=]|^$", "_", wanted).encode(errors="replace")
        stem = name = word[:_MAX_NAME_BYTES].decode(errors="ignore")
        while name in self._names:
            name = f"{stem}{len(self._names)}" if name == stem else f"{name}_"
        self._names.add(name)
        return name


def _hint(shape: Shape, length: int) -> tuple[int, ...]:
    """The rank, then `length` sizes from the innermost outwards."""
    return len(shape), *shape[::-1], *[1] * (length - len(shape))


def shape_values(shape: Shape) -> dict[int, Value]:
    """The parameters for w, h, d and c."""
    return dict(zip((0, 1, 11, 2) if len(shape) == 4 else (0, 1, 2), shape[::-1], strict=False))


def bias_or_zeros(node: Node, count: int) -> Weight:
    return node.weights.get("bias") or filled(count, 0.0)
