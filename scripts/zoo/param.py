"""Writing an ncnn .param, layer by layer, with batch norm folded and activations fused as benchncnn's are."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from netlap_engine.formats.ncnn.listing import as_text, with_splits
from netlap_engine.formats.ncnn.param import Entry, Value

_FUSED: dict[str | None, dict[int, Value]] = {
    "ReLU": {9: 1},
    "Leaky": {9: 2, 10: (0.1,)},
    "Sigmoid": {9: 4},
}


@dataclass(frozen=True)
class Blob:
    name: str
    channels: int


class Param:
    """Each method appends a layer and returns what it makes. An activation is named by its layer type."""

    def __init__(self, size: int, rows: int | None = None) -> None:
        """The input is a square picture, or else a sequence of that size with these rows, or none."""
        self.input = Blob("data", 3 if rows is None else rows)
        shape: dict[int, Value] = {1: size, 2: 3} if rows is None else {1: rows} if rows else {}
        self._entries = [Entry("Input", "data", (), ("data",), {0: size, **shape})]
        self._counts: Counter[str] = Counter()

    def text(self) -> str:
        return as_text(with_splits(self._entries))

    def layer(
        self, kind: str, *inputs: Blob, values: Mapping[int, Value] | None = None, channels: int = 0
    ) -> Blob:
        name = self._name(kind)
        self._entries.append(Entry(kind, name, tuple(blob.name for blob in inputs), (name,), values or {}))
        return Blob(name, channels or inputs[0].channels)

    def output(self, kind: str, *inputs: Blob, values: Mapping[int, Value] | None = None) -> "Param":
        self._entries.append(
            Entry(kind, "output", tuple(blob.name for blob in inputs), ("output",), values or {})
        )
        return self

    def conv(
        self,
        x: Blob,
        filters: int,
        size: int,
        stride: int = 1,
        then: str | None = "ReLU",
        pad: int | None = None,
    ) -> Blob:
        values = {0: filters, 1: size, 3: stride, 4: size // 2 if pad is None else pad, 5: 1}
        return self._weighted("Convolution", x, values | {6: filters * x.channels * size**2}, then)

    def depthwise(self, x: Blob, size: int, stride: int = 1, then: str | None = "ReLU") -> Blob:
        values = {
            0: x.channels,
            1: size,
            3: stride,
            4: size // 2,
            5: 1,
            6: x.channels * size**2,
            7: x.channels,
        }
        return self._weighted("ConvolutionDepthWise", x, values, then)

    def dense(self, x: Blob, outputs: int, then: str | None = None, pixels: int = 1) -> Blob:
        return self._weighted("InnerProduct", x, {0: outputs, 1: 1, 2: outputs * x.channels * pixels}, then)

    def activate(self, x: Blob, kind: str | None) -> Blob:
        return x if kind is None else self.layer(kind, x)

    def maxpool(self, x: Blob, size: int = 3, stride: int = 2, pad: int = 0) -> Blob:
        return self.layer("Pooling", x, values={1: size, 2: stride, 3: pad})

    def mean(self, x: Blob, size: int | None = None) -> Blob:
        """Over a window of this size, or else over the whole image."""
        return self.layer("Pooling", x, values={0: 1, 1: size} if size else {0: 1, 4: 1})

    def concat(self, *parts: Blob) -> Blob:
        return self.layer("Concat", *parts, channels=sum(part.channels for part in parts))

    def halves(self, x: Blob) -> tuple[Blob, Blob]:
        name, half = self._name("Slice"), x.channels // 2
        self._entries.append(Entry("Slice", name, (x.name,), (f"{name}a", f"{name}b"), {0: (half, -233)}))
        return Blob(f"{name}a", half), Blob(f"{name}b", half)

    def _weighted(self, kind: str, x: Blob, values: dict[int, int], then: str | None) -> Blob:
        x = self.layer(kind, x, values={**values, **_FUSED.get(then, {})}, channels=values[0])
        return x if then in _FUSED else self.activate(x, then)

    def _name(self, kind: str) -> str:
        word = {"Convolution": "conv", "ConvolutionDepthWise": "dw", "InnerProduct": "fc"}.get(
            kind, kind.lower()
        )
        self._counts[word] += 1
        return f"{word}{self._counts[word]}"
