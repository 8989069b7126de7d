"""How a matrix product is cut into workgroups: every tiling that a device allows, and which to take."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan.dispatch import Constants
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES
from netlap_engine.rounding import ceil_div

_TILE_SIDES = (16, 32, 64, 128)
_STEPS = (2, 4, 8, 16, 32)
_SPLITS = (2, 3, 4, 6, 8, 12, 16)
_SMALL_GPU_CORES = 8
# Places in the cost model's ranking. The far ones are for GPUs unlike those that it was fitted on.
_RANKS_TO_TUNE = (1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 29, 38, 50, 66)


@dataclass(frozen=True)
class _Costs:
    """Nanoseconds. They are empirical: a least-squares fit to timed tilings of the zoo's layers on Hopper."""

    fetch: float  # a vector, from global memory
    product: float  # a multiply-add
    reload: float  # a value, from shared memory
    store: float  # a value of the result
    slice_sum: float  # for each value of a tile and each slice
    step_wait: float
    fetch_wait: float  # for each vector that a thread fetches
    store_wait: float  # for each quad that a thread stores
    split_wait: float = 0.0
    share_write: float = 0.0  # a partial sum
    share_read: float = 0.0


_MATRIX_COSTS = _Costs(0.051, 0.00024, 0.0063, 0.0, 0.043, 340, 27, 160, 1200, 0.15, 0.055)
_PORTABLE_COSTS = _Costs(0.025, 0.0059, 0.004, 0.13, 0.051, 320, 17, 65)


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
            return max(lines * (self.step + 1), self.slices * self.rows * (quads + 1))
        return max(
            self.step * self.vector // 4 * (lines + 1), (self.slices > 1) * self.slices * self.rows * quads
        )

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
            return {**common, "THREAD_ROWS": self.unit_rows, "THREAD_QUADS": self.unit_filters // 4}
        return {
            **common,
            **matrix_sizes(self.matrix),
            "SUBGROUP_DOWN": self.unit_rows // self.matrix[0],
            "SUBGROUP_ACROSS": self.unit_filters // self.matrix[1],
            "SLICES": self.slices,
            # On Hopper it saves 0.4 us, but costs 3 us where a third workgroup then no longer fits on a core.
            "FETCH_EARLY": self.tiles(problem) * self.split <= 2 * limits.cores,
        }


def matrix_sizes(matrix: tuple[int, int, int]) -> Constants:
    return dict(zip(("MATRIX_ROWS", "MATRIX_FILTERS", "MATRIX_DEPTH"), matrix, strict=True))


def uses_matrices(limits: Limits, precision: str) -> bool:
    return precision == "fp16" and limits.uses_matrices


def grouped_tile(group_filters: int, limits: Limits, precision: str) -> int | None:
    """The filters in a tile of a grouped convolution, or None if the groups are too narrow for tiles.

    Matrices are so much faster than plain arithmetic that they win even when most of a tile is zeros.
    """
    widths = {tiling.filters for tiling in _allowed(limits, precision)}
    if fitting := [width for width in widths if group_filters % width == 0 and width <= 64]:
        return max(fitting)
    return min(widths) if uses_matrices(limits, precision) else None


def longest_run(quads: int, limits: Limits) -> int:
    """How many pixels one invocation may take without leaving cores idle."""
    return max(1, min(4, quads // (limits.cores * 512)))


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, limits: Limits, precision: str) -> Tiling:
    return min(candidates(problem, limits, precision), key=lambda tiling: estimate(tiling, problem, limits))


def runners_up(problem: Problem, limits: Limits, precision: str) -> list[Tiling]:
    """What the tuner tries besides the cost model's choice."""
    ranked = sorted(candidates(problem, limits, precision), key=lambda each: estimate(each, problem, limits))
    return [ranked[rank] for rank in _RANKS_TO_TUNE if rank < len(ranked)]


def candidates(problem: Problem, limits: Limits, precision: str) -> Iterator[Tiling]:
    for tiling in _allowed(limits, precision):
        if problem.tile_filters not in (None, tiling.filters):
            continue
        if problem.normalises and tiling.shared_bytes(problem) > limits.shared_bytes:
            continue
        yield tiling
        if tiling.matrix and not problem.normalises:
            for split in _SPLITS:
                if tiling.tiles(problem) * split > 4 * limits.cores or tiling.step * split > problem.depth:
                    break
                yield replace(tiling, split=split)


def estimate(tiling: Tiling, problem: Problem, limits: Limits) -> float:
    """The time of the busiest core. Work adds up over its workgroups; waits overlap among those resident."""
    cost = _MATRIX_COSTS if tiling.matrix else _PORTABLE_COSTS
    area, steps, is_split = tiling.rows * tiling.filters, tiling.steps(problem), tiling.split > 1
    reloads = 1 / tiling.unit_rows + 1 / tiling.unit_filters  # from shared memory, for each product
    step_work = (tiling.rows + tiling.filters) * tiling.step * cost.fetch
    step_work += area * tiling.step * tiling.vector * (cost.product + reloads * cost.reload)
    work = steps * step_work + area * (
        cost.store + tiling.slices * cost.slice_sum + is_split * cost.share_write
    )
    fetches = sum(ceil_div(lines * tiling.step, tiling.threads) for lines in (tiling.rows, tiling.filters))
    waits = steps * (cost.step_wait + fetches * cost.fetch_wait)
    waits += ceil_div(area // 4, tiling.threads) * cost.store_wait
    joining = is_split * (cost.split_wait + area * tiling.split * cost.share_read)
    groups = ceil_div(tiling.tiles(problem) * tiling.split, limits.cores)
    return groups * work + ceil_div(groups, _resident(tiling, limits)) * waits + joining


def _resident(tiling: Tiling, limits: Limits) -> int:
    """How many workgroups fit on a core at once, by registers, shared memory and threads."""
    sums = tiling.slices * tiling.rows * tiling.filters
    registers = 48 * tiling.threads + sums + 4 * (tiling.rows + tiling.filters) * tiling.step
    by_memory = 4 * limits.shared_bytes // (VECTOR_BYTES * tiling.shared_vectors)
    return max(1, min(65536 // registers, by_memory, 2048 // tiling.threads))


@functools.cache
def _allowed(limits: Limits, precision: str) -> tuple[Tiling, ...]:
    # Small GPUs have few registers, and compilers that take long over unrolled code.
    is_small = limits.cores <= _SMALL_GPU_CORES
    most_fetches = 4 if is_small else 8  # vectors that a thread holds for the next step
    vector = 8 if precision == "fp16" else 4  # four codes are multiplied as one float is
    if uses_matrices(limits, precision):
        assert limits.matrix
        matrix, unit_threads, least_depth = limits.matrix, limits.subgroup_size, limits.matrix[2]
        counts = [(1, 1), (2, 1), (1, 2), (2, 2), *[(4, 2)] * (not is_small)]
        units = [(down * matrix[0], across * matrix[1]) for down, across in counts]
        sizes = (
            [4 * unit_threads, 8 * unit_threads] if 4 * unit_threads <= limits.invocations else [unit_threads]
        )
    else:
        matrix, unit_threads, least_depth = None, 1, 4
        units, sizes = [(4, 4), *[(8, 4), (8, 8)] * (not is_small)], [64, 128, 256]
    found = []
    for rows, filters, step, threads, (unit_rows, unit_filters) in itertools.product(
        _TILE_SIDES, _TILE_SIDES, _STEPS, sizes, units
    ):
        if rows < unit_rows or filters < unit_filters or threads > limits.invocations or threads % step:
            continue
        slices = threads * unit_rows * unit_filters // (unit_threads * rows * filters)
        tiling = Tiling(rows, filters, step, threads, unit_rows, unit_filters, slices, vector, matrix)
        if (
            1 <= slices <= step * vector // least_depth
            and (rows + filters) * step <= most_fetches * threads
            and (tiling.shared_vectors + 1) * VECTOR_BYTES <= limits.shared_bytes
        ):
            found.append(tiling)
    return tuple(found)
