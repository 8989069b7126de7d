"""How a matrix product is cut into workgroups: every tiling that a device allows."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan.dispatch import Constants
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES
from netlap_engine.rounding import ceil_div

_PORTABLE_SIDES = (16, 32, 64, 128)
# With these, a product's tiles can be about as many as the cores.
_MATRIX_SIDES = (16, 32, 48, 64, 96, 128, 144, 192)
_STEPS = (2, 4, 8, 16, 32)
_SMALL_GPU_CORES = 8
_UNROLLED_PRODUCTS = 512  # of a thread; on Hopper, more gain under 1%
CORE_REGISTERS = 65536


@dataclass(frozen=True)
class Problem:
    rows: int
    filters: int
    depth: int  # in vectors
    batch: int = 1
    tile_filters: int | None = None  # grouped weights are packed for one width of tile
    normalises: bool = False  # a workgroup must then see whole rows


@dataclass(frozen=True)
class Tiling:
    """In the terms of shaders/product.glsl. A *unit* is a subgroup if there are matrices, else a thread."""

    rows: int
    filters: int
    step: int
    threads: int
    unit_rows: int
    unit_filters: int
    slices: int
    vector: int
    matrix: tuple[int, int, int] | None = None
    split: int = 1
    passes: int = 1
    areas: int = 1  # of shared memory, that steps take turns in

    @property
    def shader(self) -> str:
        return "conv_matrices" if self.matrix else "conv_tiled"

    @property
    def name(self) -> str:
        sizes = f"{self.rows}x{self.filters}x{self.step * self.vector}"
        slices, split = f"_slices{self.slices}" * (self.slices > 1), f"_split{self.split}" * (self.split > 1)
        return f"{self.shader}_{sizes}{slices}{split}"

    @property
    def shared_vectors(self) -> int:
        lines, quads = self.rows + self.filters, self.filters // 4
        if self.matrix:
            return max(
                self.areas * lines * (self.step + 1), self.slices * self.rows * (quads // self.passes + 1)
            )
        return max(
            self.step * self.vector // 4 * (lines + 1), (self.slices > 1) * self.slices * self.rows * quads
        )

    @property
    def registers(self) -> int:
        """Of the workgroup, roughly."""
        sums, waiting = self.slices * self.rows * self.filters, 4 * (self.rows + self.filters) * self.step
        operands = 4 * (self.unit_rows + self.unit_filters)
        return (48 if self.matrix else 64 + operands) * self.threads + sums + waiting

    def staged_vectors(self, problem: Problem) -> int:
        return max(self.shared_vectors, problem.normalises * self.rows * (self.step + 1))

    def shared_bytes(self, problem: Problem) -> int:
        return (self.staged_vectors(problem) + 1) * VECTOR_BYTES + 4 * self.rows * problem.normalises

    def tiles(self, problem: Problem) -> int:
        return problem.batch * ceil_div(problem.rows, self.rows) * ceil_div(problem.filters, self.filters)

    def steps(self, problem: Problem) -> int:
        return ceil_div(problem.depth, self.step * self.split)

    def constants(self, problem: Problem, limits: Limits) -> Constants:
        common = {
            "THREADS": self.threads,
            "TILE_ROWS": self.rows,
            "TILE_FILTERS": self.filters,
            "STEP": self.step,
            "SPLIT": self.split,
            "SHARED_VECTORS": self.staged_vectors(problem),
        }
        if not self.matrix:
            return {**common, **self._of_a_thread(_is_small(limits))}
        return {
            **common,
            **matrix_sizes(self.matrix),
            "SUBGROUP_DOWN": self.unit_rows // self.matrix[0],
            "SUBGROUP_ACROSS": self.unit_filters // self.matrix[1],
            "SLICES": self.slices,
            "PASSES": self.passes,
            "TWO_AREAS": self.areas > 1,
            # On Hopper it saves 0.4 us, but costs 3 us where a third workgroup then no longer fits on a core.
            "FETCH_EARLY": self.tiles(problem) * self.split <= 2 * limits.cores,
        }

    def _of_a_thread(self, is_small: bool) -> Constants:
        sums, slice_depth = self.unit_rows * self.unit_filters, self.step * self.vector // 4 // self.slices
        finishes_one_quad = sums <= 4 * self.slices
        return {
            "THREAD_ROWS": self.unit_rows,
            "THREAD_QUADS": self.unit_filters // 4,
            "UNROLL": 1 if is_small else min(slice_depth, _UNROLLED_PRODUCTS // (4 * sums)),
            "FETCH_EARLY": finishes_one_quad and not is_small,
        }


def matrix_sizes(matrix: tuple[int, int, int]) -> Constants:
    return dict(zip(("MATRIX_ROWS", "MATRIX_FILTERS", "MATRIX_DEPTH"), matrix, strict=True))


def uses_matrices(limits: Limits, precision: str) -> bool:
    return precision == "fp16" and limits.uses_matrices


def grouped_tile(group_filters: int, limits: Limits, precision: str) -> int | None:
    """The filters in a tile of a grouped convolution, or None if the groups are too narrow for tiles.

    Matrices are so much faster than plain arithmetic that they win even when most of a tile is zeros.
    """
    widths = {tiling.filters for tiling in allowed(limits, precision)}
    if fitting := [width for width in widths if group_filters % width == 0 and width <= 64]:
        return max(fitting)
    return min(widths) if uses_matrices(limits, precision) else None


def longest_run(quads: int, limits: Limits) -> int:
    """How many pixels one invocation may take without leaving cores idle."""
    return max(1, min(4, quads // (limits.cores * 512)))


@functools.cache
def allowed(limits: Limits, precision: str) -> tuple[Tiling, ...]:
    is_small = _is_small(limits)
    found = (
        _on_matrices(limits, is_small) if uses_matrices(limits, precision) else _portable(precision, is_small)
    )
    most_fetches = (
        4 if is_small else 12 if uses_matrices(limits, precision) else 8
    )  # vectors that a thread holds
    return tuple(
        each
        for each in found
        if each.threads <= limits.invocations
        and each.threads % each.step == 0
        and (each.rows + each.filters) * each.step <= most_fetches * each.threads
        and (each.shared_vectors + 1) * VECTOR_BYTES <= limits.shared_bytes
    )


def _is_small(limits: Limits) -> bool:
    """Such GPUs have few registers, and compilers that take long over unrolled code."""
    return limits.cores <= _SMALL_GPU_CORES


def _portable(precision: str, is_small: bool) -> Iterator[Tiling]:
    vector = 8 if precision == "fp16" else 4  # four codes are multiplied as one float is
    units = [(4, 4), *[(8, 4), (8, 8)] * (not is_small)]
    for rows, filters, step, threads, unit in itertools.product(
        _PORTABLE_SIDES, _PORTABLE_SIDES, _STEPS, (64, 128, 256), units
    ):
        slices = threads * unit[0] * unit[1] // (rows * filters)
        if 1 <= slices <= step * vector // 4:
            yield Tiling(rows, filters, step, threads, *unit, slices, vector)


def _on_matrices(limits: Limits, is_small: bool) -> Iterator[Tiling]:
    assert limits.matrix
    matrix, size, counts = limits.matrix, limits.subgroup_size, (1, 2) if is_small else (1, 2, 3, 4)
    teams = [1] if 4 * size > limits.invocations else [4, 8] if is_small else [4, 6, 8, 12]
    downs, acrosses = (
        [(side, count * unit) for side in _MATRIX_SIDES for count in counts if side % (count * unit) == 0]
        for unit in matrix[:2]
    )
    for (rows, unit_rows), (filters, unit_filters), slices in itertools.product(
        downs, acrosses, (1, 2, 4, 8)
    ):
        subgroups, across = rows // unit_rows * (filters // unit_filters) * slices, unit_filters // matrix[1]
        if subgroups not in teams or unit_rows * unit_filters > 96 * size:
            continue
        room = limits.shared_bytes // VECTOR_BYTES - 1
        fitting = (
            n
            for n in range(1, across + 1)
            if across % n == 0 and slices * rows * (filters // 4 // n + 1) <= room
        )
        passes = next(fitting, 1)
        for step, areas in itertools.product(_STEPS, (1, 2)):
            tiling = Tiling(
                rows,
                filters,
                step,
                subgroups * size,
                unit_rows,
                unit_filters,
                slices,
                8,
                matrix,
                1,
                passes,
                areas,
            )
            if 8 * step % (slices * matrix[2]) == 0 and tiling.registers <= min(
                230 * tiling.threads, CORE_REGISTERS
            ):
                yield tiling
