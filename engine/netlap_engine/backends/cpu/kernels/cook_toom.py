"""The matrices of Winograd's minimal filtering, F(outputs, taps), by the Cook-Toom construction.

In one dimension, outputs = OUT ((FILTER g) * (IN d)): evaluate two polynomials at a few points, multiply,
and interpolate. That takes outputs + taps - 1 multiplications where the plain way takes outputs * taps.
A strided filter is a sum of shorter ones, each over every stride-th input, so it saves less.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from netlap_engine.backends.cpu.emit.values import I32, Bits, Number, Vec
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div

Matrix = tuple[tuple[float, ...], ...]

# Besides infinity, by the size of the transform. Opposite points share half their arithmetic, and points
# near 1 keep the rounding error low. Larger transforms than these lose too much precision in float32.
_POINTS = {
    3: (0, 1),
    4: (0, 1, -1),
    5: (0, 1, -1, 2),
    6: (0, 0.75, -0.75, 1.5, -1.5),
    7: (0, 1, -1, 2, -2, 0.5),
    8: (0, 1, -1, 2, -2, 0.5, -0.5),
    9: (0, 1, -1, 2, -2, 0.5, -0.5, 0.75),
    10: (0, 1, -1, 2, -2, 0.5, -0.5, 0.75, -0.75),
}
_LARGEST_SQUARE = 8  # along two axes it errs by 4e-6, and the largest along one by 3e-6
_WHOLE_POINTS = {**{size: _POINTS[size] for size in (3, 4, 5)}, 6: (0, 1, -1, 2, -2)}
_LARGEST_STRIDED = 9  # beyond it, the weights grow more than ninefold


@dataclass(frozen=True)
class Transforms:
    input: Matrix
    filter: Matrix
    output: Matrix
    divisor: int = 1  # of the results, along each axis


@dataclass(frozen=True)
class Scheme:
    """F(side, taps) along each of `axes`. Along any other, the filter has one tap and a patch one pixel."""

    side: int
    taps: int
    stride: int = 1
    axes: tuple[int, ...] = (0, 1)
    whole: bool = False  # its matrices are of integers, for exact results

    def __str__(self) -> str:
        stride = f"s{self.stride}" if self.stride > 1 else ""
        return f"f{self.side}k{self.taps}{stride}{'' if self.is_square else 'yx'[self.axes[0]]}"

    @property
    def is_square(self) -> bool:
        return len(self.axes) == 2

    def pair(self, value: int, otherwise: int = 1) -> tuple[int, int]:
        """(vertical, horizontal), with `value` for each of its axes."""
        return value if 0 in self.axes else otherwise, value if 1 in self.axes else otherwise

    def patches(self, height: int, width: int) -> tuple[int, int]:
        """How many cover an output, down and across."""
        down, across = self.pair(self.side)
        return ceil_div(height, down), ceil_div(width, across)

    @property
    def positions(self) -> int:
        """Values of a transformed patch."""
        return math.prod(self.pair(self.size))

    @property
    def size(self) -> int:
        """Inputs under a patch's side, and also how many values they are transformed to."""
        return (self.side - 1) * self.stride + self.taps

    @property
    def points(self) -> int:
        """The size of its largest unstrided transform."""
        return self.side + ceil_div(self.taps, self.stride) - 1

    @property
    def divisor(self) -> int:
        return int(self.transforms.divisor ** len(self.axes))

    @property
    def transforms(self) -> Transforms:
        return _transforms(self)


def schemes(window: Window, whole: bool = False) -> list[Scheme]:
    """All that can compute a convolution with this window: a square, a row or a column of taps."""
    axes = tuple(axis for axis in (0, 1) if window.kernel[axis] > 1)
    taps, stride = max(window.kernel), max(window.stride)
    largest = _LARGEST_STRIDED if stride > 1 else _LARGEST_SQUARE if len(axes) == 2 else max(_POINTS)
    candidates = [Scheme(side, taps, stride, axes, whole) for side in range(2, largest)]
    return [
        scheme
        for scheme in candidates
        if window == Window(scheme.pair(taps), scheme.pair(stride), window.pads)
        and stride < taps
        and scheme.size <= largest
        and (not whole or _fits_16_bits(scheme))
    ]


def _fits_16_bits(scheme: Scheme) -> bool:
    """Whether the transforms of all codes do."""
    if scheme.points > max(_WHOLE_POINTS):
        return False
    gains = (np.abs(matrix).sum(1).max() for matrix in (scheme.transforms.input, scheme.transforms.filter))
    return all(gain ** len(scheme.axes) * code < 2**15 for gain, code in zip(gains, (255, 128), strict=True))


@functools.cache
def _transforms(scheme: Scheme) -> Transforms:
    size, stride = scheme.size, scheme.stride
    inputs, filters, outputs = (
        np.zeros((size, size)),
        np.zeros((size, scheme.taps)),
        np.zeros((scheme.side, size)),
    )
    first = 0
    for phase in range(stride):
        taps = len(range(phase, scheme.taps, stride))
        own = slice(first, first := first + scheme.side + taps - 1)
        inputs[own, phase::stride], filters[own, phase::stride], outputs[:, own] = _unstrided(
            scheme.side, taps, _WHOLE_POINTS if scheme.whole else _POINTS
        )
    divisor = 1
    if scheme.whole:  # each row of the filter's transform hands its denominator on to the output's
        denominators = np.rint(1 / np.where(filters == 0, np.inf, abs(filters)).min(1)).astype(int)
        divisor = math.lcm(*denominators)
        filters, outputs = np.rint(filters * denominators[:, None]), outputs * (divisor // denominators)
    return Transforms(_frozen(inputs), _frozen(filters), _frozen(outputs), divisor)


def _frozen(matrix: NDArray[np.float64]) -> Matrix:
    return tuple(map(tuple, matrix.tolist()))


def _unstrided(
    outputs: int, taps: int, table: Mapping[int, Sequence[float]]
) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    points = table[outputs + taps - 1]
    inputs: list[list[Any]] = []
    filters: list[list[Any]] = []
    for point in points:
        others = np.poly([other for other in points if other != point])  # highest power first
        inputs.append([*others[::-1], 0.0])
        filters.append([point**tap / np.polyval(others, point) for tap in range(taps)])
    inputs.append([*np.poly(points)[::-1]])
    filters.append([float(tap == taps - 1) for tap in range(taps)])
    return (
        inputs,
        filters,
        [[*(point**power for point in points), power == outputs - 1] for power in range(outputs)],
    )


class Wrapping(Vec):
    """32-bit integers in a vector's bits, with what `apply` needs. Sums may wrap around on the way."""

    def _integers(self, operation: str, other: Number) -> "Wrapping":
        operand = other.to_bits().viewed(I32) if isinstance(other, Vec) else int(other)
        return Wrapping(self.code, self.to_bits().viewed(I32).apply(operation, operand).to_vec().ir)

    def __add__(self, other: Number) -> "Wrapping":
        return self._integers("add", other)

    def __sub__(self, other: Number) -> "Wrapping":
        return self._integers("sub", other)

    def __mul__(self, other: Number) -> "Wrapping":
        return self._integers("mul", other)

    def fma(self, factor: Number, addend: Number) -> "Wrapping":
        return self * factor + addend

    def quotient(self, divisor: int) -> Bits:
        """Of a multiple of it. An odd factor has an inverse modulo 2^32, so only the twos cost range."""
        twos = (divisor & -divisor).bit_length() - 1
        inverse = pow(divisor >> twos, -1, 2**32)
        shifted = self if inverse == 1 else self * (inverse - 2**32 * (inverse >= 2**31))
        return shifted.to_bits().viewed(I32).apply("ashr", twos)


def apply(matrix: Matrix, values: Sequence[Vec]) -> list[Vec]:
    """Emit matrix times values, doing once what the rows or columns of opposite points have in common."""
    rows, terms = [list(row) for row in matrix], list(values)
    for index in range(len(terms) - 1):  # opposite columns: a x + (+-a) y is a (x +- y)
        pairs = [(row[index], row[index + 1]) for row in rows]
        if all(abs(a) == abs(b) for a, b in pairs) and any(a for a, _ in pairs):
            x, y = terms[index : index + 2]
            terms[index : index + 2] = x + y, x - y
            for row, (a, b) in zip(rows, pairs, strict=True):
                row[index : index + 2] = (a, 0.0) if a == b else (0.0, a)
    results: list[Vec] = []
    while len(results) < len(rows):
        row, *rest = rows[len(results) :]
        if rest and list(map(abs, row)) == list(map(abs, rest[0])):  # opposite rows: same +- opposed
            same = _combine([a * (a == b) for a, b in zip(row, rest[0], strict=True)], terms)
            opposed = _combine([a * (a != b) for a, b in zip(row, rest[0], strict=True)], terms)
            results += [same + opposed, same - opposed]
        else:
            results.append(_combine(row, terms))
    return results


def _combine(factors: Sequence[float], terms: Sequence[Vec]) -> Vec:
    used = [(factor, term) for factor, term in zip(factors, terms, strict=True) if factor]
    (factor, total), *rest = sorted(used, key=lambda pair: pair[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, term in rest:
        total = total + term if factor == 1 else total - term if factor == -1 else term.fma(factor, total)
    return total
