"""The matrices of Winograd's minimal filtering, F(outputs, taps), by the Cook-Toom construction.

In one dimension, outputs = OUT ((FILTER g) * (IN d)): evaluate two polynomials at a few points, multiply,
and interpolate. That takes outputs + taps - 1 multiplications where the plain way takes outputs * taps.
A strided filter is a sum of shorter ones, each over every stride-th input, so it saves less.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from netlap_engine.backends.cpu.emit.values import Vec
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
}
_LARGEST_STRIDED = 9  # beyond it, the weights grow more than ninefold


@dataclass(frozen=True)
class Transforms:
    input: Matrix
    filter: Matrix
    output: Matrix


@dataclass(frozen=True)
class Scheme:
    """F(side, taps) along each axis of a square patch."""

    side: int
    taps: int
    stride: int = 1

    def __str__(self) -> str:
        return f"f{self.side}k{self.taps}" + (f"s{self.stride}" if self.stride > 1 else "")

    @property
    def size(self) -> int:
        """Inputs under a patch's side, and also how many values they are transformed to."""
        return (self.side - 1) * self.stride + self.taps

    @property
    def points(self) -> int:
        """The size of its largest unstrided transform."""
        return self.side + ceil_div(self.taps, self.stride) - 1

    @property
    def transforms(self) -> Transforms:
        return _transforms(self)


def schemes(taps: int, stride: int) -> list[Scheme]:
    largest = max(_POINTS) if stride == 1 else _LARGEST_STRIDED
    candidates = [Scheme(side, taps, stride) for side in range(2, largest)]
    return [scheme for scheme in candidates if taps > stride and scheme.size <= largest]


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
            scheme.side, taps
        )
    return Transforms(*(tuple(map(tuple, matrix.tolist())) for matrix in (inputs, filters, outputs)))


def _unstrided(outputs: int, taps: int) -> tuple[ArrayLike, ArrayLike, ArrayLike]:
    if taps == 1:
        return np.eye(outputs), np.ones((outputs, 1)), np.eye(outputs)
    points = _POINTS[outputs + taps - 1]
    inputs, filters = [], []
    for point in points:
        others = np.poly([other for other in points if other != point])  # highest power first
        inputs.append([*others[::-1], 0.0])
        filters.append([point**tap / np.polyval(others, point) for tap in range(taps)])
    inputs.append([*np.poly(points)[::-1]])
    filters.append([tap == taps - 1 for tap in range(taps)])
    return (
        inputs,
        filters,
        [[*(point**power for point in points), power == outputs - 1] for power in range(outputs)],
    )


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
