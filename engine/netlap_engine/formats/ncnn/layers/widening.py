"""The weights of layers whose inputs ncnn quantises anew at every run. We widen them, and compute in float.

Such a layer's *term* is 0 for float weights; 1 or 2 for int8 ones; or, for rows that are packed in blocks,
the digits of: the bits of a code, whether each input has a scale too, and the block's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.weights_file import Int8
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Array, Shape, Unset, Weight

_BLOCKS = (32, 64, 128)
_PACKED = tuple(
    100 * bits + 10 * inputs + block for bits in (4, 6, 8) for inputs in (0, 1) for block in range(3)
)


@dataclass(frozen=True)
class Matrices:
    """Reads a layer's matrices, and then the scales that follow all its other buffers."""

    layer: Context
    term: int

    @classmethod
    def of(cls, layer: Context, key: int, *, may_be_packed: bool = False) -> "Matrices":
        return cls(layer, layer.choice(key, "quantisation", (0, 1, 2, 3, *(_PACKED * may_be_packed))))

    @property
    def are_packed(self) -> bool:
        return self.term in _PACKED

    def read(self, shape: Shape) -> Weight:
        if not self.are_packed:
            return self.layer.cursor.tagged(shape, has_scales=bool(self.term))
        bits = self.term // 100
        packed = self.layer.cursor.integers((shape[0], ceil_div(shape[1] * bits, 8)), "u1")
        return _Unpacked(packed, shape, bits) if packed else Unset(shape)

    def widened(self, matrices: Sequence[Weight], scale_shapes: Sequence[Shape]) -> list[Weight]:
        """Unless it is packed, a matrix has a scale for each row, for each column, or for the whole."""
        if not self.term:
            return list(matrices)
        raw, block = self.layer.cursor.raw, _BLOCKS[self.term % 10] if self.are_packed else 1
        if self.are_packed:
            scale_shapes = [(each.shape[0], ceil_div(each.shape[1], block)) for each in matrices]
        scales = [raw(shape) for shape in scale_shapes]
        factors = [raw(each.shape[1:]) if self.term // 10 % 10 else None for each in matrices]
        return [
            _Widened(codes, own, factor, block) if isinstance(codes, Int8 | _Unpacked) else codes
            for codes, own, factor in zip(matrices, scales, factors, strict=True)
        ]


class _Unpacked(Weight):
    """Each row is a stream of signed codes, lowest bit first."""

    def __init__(self, packed: Weight, shape: Shape, bits: int) -> None:
        super().__init__(shape, ("unpacked", packed.key, shape, bits))
        self._packed = packed
        self._bits = bits

    def rows(self, start: int, stop: int) -> Array:
        stream = np.pad(self._packed.rows(start, stop), ((0, 0), (0, 1))).astype(np.uint16)
        byte, bit = np.divmod(np.arange(self.shape[1]) * self._bits, 8)
        pairs, spare = stream[:, byte] | stream[:, byte + 1] << 8, 16 - self._bits
        return np.asarray((pairs << (spare - bit).astype(np.uint16)).view(np.int16) >> spare, np.float32)


class _Widened(Weight):
    def __init__(self, codes: Weight, scales: Weight, factors: Weight | None, block: int) -> None:
        super().__init__(codes.shape, ("widened", codes.key, scales.key, factors and factors.key, block))
        self._codes = codes
        self._scales = scales
        self._factors = factors
        self._block = block

    def rows(self, start: int, stop: int) -> Array:
        scales = self._scales.rows(start, stop) if self._scales.shape[0] > 1 else self._scales.load()
        scales = np.where(scales == 0, np.inf, scales).repeat(self._block, 1)[:, : self.shape[1]]
        values = np.asarray(self._codes.rows(start, stop) / scales, np.float32)
        return values * self._factors.load() if self._factors else values
