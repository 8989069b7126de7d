"""What a model in QDQ form has said so far about its integer tensors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.formats.onnx.reading.tensors import Known
from netlap_engine.weights import Array, Stored, Weight


@dataclass(frozen=True)
class Coded:
    """A constant that is (codes - zero) * scale. The last two have its rank, and at most one long axis."""

    codes: Known
    scale: Known
    zero: Known

    def values(self) -> Array:
        steps = np.subtract(self.codes, self.zero, dtype=np.float32)
        with np.errstate(over="ignore"):
            return np.asarray(steps * self.scale, np.float32)

    def has_byte_filters(self, axis: int) -> bool:
        """Whether each filter along `axis` has one scale, and its codes less their zero fit int8."""
        if self.codes.itemsize > 1 or not self.codes.size or self.scale.size != self.scale.shape[axis]:
            return False
        if self.codes.dtype == np.int8 and not self.zero.any():
            return True
        others = tuple(index for index in range(self.codes.ndim) if index != axis)
        ends = np.array([self.codes.min(others), self.codes.max(others)], np.int32) - self.zero.ravel()
        return bool(ends.min() >= -128 and ends.max() <= 127)


class Centred(Weight):
    """Codes less the zero point of their row."""

    def __init__(self, codes: Stored, zeros: Known) -> None:
        super().__init__(codes.shape, ("centred", codes.key))
        self._codes = codes
        self._zeros = zeros.astype(np.float32).reshape(-1, *[1] * (len(codes.shape) - 1))

    def rows(self, start: int, stop: int) -> Array:
        return self._codes.rows(start, stop) - self._zeros[start:stop]


@dataclass
class Codes:
    """By the file's names. A computed tensor of codes is a float32 one that holds those numbers."""

    constants: dict[str, Coded] = field(default_factory=dict)  # made float only if something needs that
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)  # of computed codes
    rounded: dict[str, tuple[str, ops.Grid]] = field(default_factory=dict)  # the Quantize that they stand for
