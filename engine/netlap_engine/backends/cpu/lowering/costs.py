"""The cost model: estimated cycles for the ways of running a product, and the cheapest of them.

It knows the instruction set, the caches and the thread count, never a network. Its constants are empirical
and coarse; they only have to rank candidates.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from netlap_engine.backends.cpu.elements import FLOAT32
from netlap_engine.backends.cpu.kernels import amx, cook_toom
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.kernels.base import LINE
from netlap_engine.backends.cpu.kernels.gemm import Blocking
from netlap_engine.backends.cpu.kernels.left_rows import Prologue
from netlap_engine.backends.cpu.kernels.normalisation import LayerNorm
from netlap_engine.backends.cpu.kernels.tile import UNROLL, Tile, fits
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.ops import Window
from netlap_engine.rounding import ceil_div, round_up

FMA_LATENCY = 4.5  # cycles; with two a cycle, a tile needs more than eight sums to keep them busy
MEMORY_BYTES_PER_CYCLE = 4.0  # for one core
MEMORY_CORES = 6  # how many cores it takes to use up the memory's bandwidth
L3_BYTES_PER_CYCLE = 10.0
AMX_CYCLES = 24  # for one instruction and its share of the loads
AMX_FINISH_CYCLES = 50  # to store one tile register of results
COPY_CYCLES = 2  # for a vector
TASK_CYCLES = 300
LAUNCH_CYCLES = 3000  # for all threads to see a launch end


@functools.cache
def tiles(arithmetic: Arithmetic) -> tuple[Tile, ...]:
    """For each width, the tallest tile that fits the registers and a few shorter ones."""
    found = []
    for vectors in range(1, 5):
        tallest = max((rows for rows in range(1, 15) if fits(arithmetic, rows, vectors)), default=0)
        found += [Tile(rows, vectors * arithmetic.lanes) for rows in range(tallest, max(tallest - 3, 0), -1)]
    return tuple(found)


def _pieces(total: int, size: int) -> list[tuple[int, int]]:
    """(how many, how long)"""
    return [(count, length) for count, length in ((total // size, size), (1, total % size)) if count * length]


@functools.lru_cache(maxsize=1 << 14)
def product_cycles(arithmetic: Arithmetic, tile: Tile, rows: int, columns: int, depth: int) -> float:
    """With every operand in cache. A step is limited by multiply-adds, loads or latency."""
    cycles, widens = 0.0, arithmetic.weights.size < arithmetic.inputs.size
    for row_tiles, height in _pieces(rows, tile.rows):
        for column_tiles, width in _pieces(columns, tile.columns):
            vectors = ceil_div(width, arithmetic.lanes)
            sums, loads = height * vectors, height + vectors
            step = max(sums / 2, loads / 2, FMA_LATENCY) + (0.04 * loads + 0.25 * vectors * widens)
            if arithmetic.isa.in_order:  # one multiply-add a cycle, and none while a vector is being loaded
                step = max(sums + 2 * (height / UNROLL + vectors), 2 * FMA_LATENCY) / 2
            cycles += row_tiles * column_tiles * (depth * step + 1.5 * sums + 16)
    return cycles


def best_tile(arithmetic: Arithmetic, rows: int, columns: int, depth: int, even_rows: bool = False) -> Tile:
    candidates = [tile for tile in tiles(arithmetic) if not (even_rows and tile.rows % 2)]
    return min(candidates, key=lambda tile: product_cycles(arithmetic, tile, rows, columns, depth))


def _overlapped(arithmetic: float, traffic: float) -> float:
    """Prefetching hides most of the shorter behind the longer."""
    return max(arithmetic, traffic) + 0.3 * min(arithmetic, traffic)


def _with_weights(machine: Machine, arithmetic: float, weight_bytes: int, passes: int) -> float:
    """Weights come from memory in the first pass over them, and in later ones from where they fit."""
    memory_rate = MEMORY_BYTES_PER_CYCLE * min(1.0, MEMORY_CORES / machine.threads)
    from_memory = weight_bytes / memory_rate
    if weight_bytes <= machine.caches.l2 // 2:
        again = 0.0
    else:
        again = weight_bytes / L3_BYTES_PER_CYCLE if weight_bytes <= machine.caches.l3 // 3 else from_memory
    each = arithmetic / passes
    return _overlapped(each, from_memory) + (passes - 1) * _overlapped(each, again)


def _spread(machine: Machine, cycles: float, tasks: int) -> float:
    """The time of the busiest thread, which on a real machine ends about a third of a task late."""
    if machine.threads == 1:
        return cycles + tasks * TASK_CYCLES
    return (cycles / tasks + TASK_CYCLES) * (ceil_div(tasks, machine.threads) + 0.3) + LAUNCH_CYCLES


def _sizes(total: int, unit: int, limit: int) -> list[int]:
    """Ways to cut `total` into nearly equal multiples of `unit`, largest first, none above `limit`."""
    units = ceil_div(total, unit)
    fewest = ceil_div(units, max(1, limit // unit))
    counts = [fewest * factor for factor in (1, 2, 3, 4, 6, 8, 12, 16, 32, 64)]
    return sorted({ceil_div(units, count) * unit for count in counts}, reverse=True)


@functools.lru_cache(maxsize=1 << 12)
def plan_gemm(
    machine: Machine, rows: int, columns: int, depth: int, batches: int, copies: float
) -> tuple[float, Blocking]:
    """`depth` is in steps. Making a row of the left matrix takes as long as so many `copies` of it."""
    arithmetic = machine.arithmetic
    tile = best_tile(arithmetic, rows, columns, depth)
    # A panel's block should stay in L1 while the rows pass it.
    deepest = max(256, machine.caches.l1d // 2 // (arithmetic.pack * arithmetic.weights.size * tile.columns))
    passes = ceil_div(depth, min(deepest * 3 // 2, arithmetic.longest_sum))
    block_depth = round_up(ceil_div(depth, passes), UNROLL)
    cycles = product_cycles(arithmetic, tile, rows, columns, block_depth) * ceil_div(depth, block_depth)
    smallest = Blocking(tile, tile.rows, tile.columns, block_depth)
    return _best_blocks(machine, smallest, cycles, (rows, columns, depth), batches, copies)


def copies_in(prologue: Prologue) -> float:
    return 5 if isinstance(prologue.kernel, LayerNorm) else 1.5


def repays_fusing(machine: Machine, prologue: Prologue, rows: int, columns: int) -> bool:
    """Against a launch of its own, whose result goes to the L3 cache and back."""
    depth, copies = prologue.kernel.line.size, copies_in(prologue)
    steps = ceil_div(depth, machine.arithmetic.pack)
    on_amx = suits_amx(machine.arithmetic, rows, columns, steps)
    fused, plain = (
        plan_amx(machine, rows, columns, steps, 1, each, (1, 0))[0]
        if on_amx
        else plan_gemm(machine, rows, columns, steps, 1, each)[0]
        for each in (copies, 0)
    )
    apart = rows * depth * (copies * COPY_CYCLES / machine.isa.lanes + 4 / L3_BYTES_PER_CYCLE)
    return fused <= plain + _spread(machine, apart, machine.threads)


def tile_for_few_rows(
    arithmetic: Arithmetic, usual: Tile, rows: int, columns: int, depth: int
) -> Tile | None:
    """One that reads the same panels as the usual tile, unless all fit so few rows badly."""

    def cycles(tile: Tile, rows: int = rows) -> float:
        return product_cycles(arithmetic, tile, rows, columns, depth) / rows

    best = min((tile for tile in tiles(arithmetic) if tile.columns == usual.columns), key=cycles)
    return best if cycles(best) < 1.08 * cycles(usual, usual.rows) else None


def suits_amx(arithmetic: Arithmetic, rows: int, columns: int, depth: int) -> bool:
    if not arithmetic.has_amx:
        return False
    return rows >= 4 and (not arithmetic.totals.is_integer or (depth >= 6 and columns > 4))


@functools.lru_cache(maxsize=1 << 12)
def plan_amx(
    machine: Machine,
    rows: int,
    columns: int,
    depth: int,
    batches: int,
    copies: float,
    slabs: tuple[int, int],
) -> tuple[float, Blocking]:
    quarters = ceil_div(rows, amx.SIDE) * ceil_div(columns, amx.SIDE)
    cycles = quarters * _overlapped(depth // amx.run_length(depth) * AMX_CYCLES, AMX_FINISH_CYCLES)
    smallest = Blocking(amx.TILE, amx.TILE.rows, amx.TILE.columns, depth)
    return _best_blocks(machine, smallest, cycles, (rows, columns, depth), batches, copies, slabs)


def _best_blocks(
    machine: Machine,
    smallest: Blocking,
    in_cache: float,
    size: tuple[int, int, int],
    batches: int,
    copies: float,
    slabs: tuple[int, int] = (1, 0),
) -> tuple[float, Blocking]:
    """The tasks' size for a product that would take `in_cache` cycles if memory were no limit.

    `slabs` is their number and the rows from one to the next, as in `AmxGemm`.
    """
    (rows, columns, depth), tile, arithmetic, l2 = size, smallest.tile, machine.arithmetic, machine.caches.l2
    weight_bytes = arithmetic.pack * arithmetic.weights.size * depth * round_up(columns, tile.columns)
    step_bytes, below = arithmetic.pack * arithmetic.inputs.size, (slabs[0] - 1) * slabs[1]

    def cycles(blocking: Blocking) -> float:
        row_blocks, column_blocks = ceil_div(rows, blocking.rows), ceil_div(columns, blocking.columns)
        steps = (rows + row_blocks * below) * depth // slabs[0]
        fetching = column_blocks * steps * (copies * COPY_CYCLES / machine.isa.lanes or 0.1)
        total = _with_weights(machine, in_cache, weight_bytes, row_blocks) + fetching
        return _spread(machine, total * batches, row_blocks * column_blocks * batches)

    elsewhere = machine.threads > 1 or step_bytes * rows * depth > l2  # the left matrix is not in this L2
    # The rows' block should stay in L2 while the panels pass it.
    tallest = min(l2 // 3 // (step_bytes * smallest.depth // slabs[0]), 16 * tile.rows * slabs[0])
    best = min(
        (
            replace(smallest, rows=height, columns=width, fetches_rows=elsewhere)
            for height in _sizes(rows, tile.rows, tallest)
            for width in _sizes(columns, tile.columns, columns + tile.columns)
        ),
        key=cycles,
    )
    return cycles(best), best


@dataclass(frozen=True)
class WinogradChoice:
    scheme: cook_toom.Scheme
    tile: Tile
    block: int
    chunk: int
    shared: bool


@dataclass(frozen=True)
class WinogradProblem:
    height: int
    width: int
    channels: int
    filters: int
    groups: int
    window: Window
    pooled: bool
    most_points: int = 10


@functools.lru_cache(maxsize=1 << 12)
def plan_winograd(machine: Machine, problem: WinogradProblem) -> tuple[float, WinogradChoice] | None:
    return min(winograd_candidates(machine, problem), key=lambda pair: pair[0], default=None)


def winograd_candidates(machine: Machine, problem: WinogradProblem) -> Iterator[tuple[float, WinogradChoice]]:
    arithmetic, filters = machine.arithmetic, problem.filters
    depth = problem.channels // problem.groups // arithmetic.pack
    usable = [
        t for t in tiles(arithmetic) if problem.groups == 1 or filters // problem.groups % t.columns == 0
    ]
    for scheme in cook_toom.schemes(problem.window, arithmetic.totals.is_integer):
        cannot_pool = problem.pooled and scheme.is_square and scheme.side % 2
        if not usable or cannot_pool or scheme.points > min(problem.most_points, _most_points(arithmetic)):
            continue
        patches = math.prod(scheme.patches(problem.height, problem.width))
        tile = min(usable, key=lambda tile: product_cycles(arithmetic, tile, patches, filters, depth))
        for block in _sizes(patches, tile.rows, 12 * tile.rows):
            for chunk in _sizes(filters, tile.columns, 4 * max(LINE, tile.columns))[:3]:
                for shared in (False, True)[: machine.threads]:
                    choice = WinogradChoice(scheme, tile, block, chunk, shared)
                    yield _winograd_cycles(machine, problem, choice, patches), choice


def _most_points(arithmetic: Arithmetic) -> int:
    """A transform multiplies rounding errors, the more the larger it is. Integers have none."""
    is_fine = arithmetic.weights == FLOAT32 or arithmetic.totals.is_integer
    return 10 if is_fine else 6 if arithmetic.inputs == FLOAT32 else 4


def _winograd_cycles(
    machine: Machine, problem: WinogradProblem, choice: WinogradChoice, patches: int
) -> float:
    lanes, depth = machine.isa.lanes, problem.channels // problem.groups
    scheme, size, positions = choice.scheme, choice.scheme.size, choice.scheme.positions
    blocks, chunks = ceil_div(patches, choice.block), ceil_div(problem.filters, choice.chunk)

    both_ways = 2.0 + 0.15 * size + 0.5 * (size % 2) * (scheme.stride == 1)
    per_value = both_ways * len(scheme.axes) / 2  # for a vector at one position
    forward = patches * positions * ceil_div(problem.channels, lanes) * per_value
    back = patches * positions * ceil_div(problem.filters, lanes) * per_value * 0.9
    steps = depth // machine.arithmetic.pack
    arithmetic = positions * product_cycles(machine.arithmetic, choice.tile, patches, problem.filters, steps)
    weight_bytes = (
        machine.arithmetic.weights.size * positions * depth * round_up(problem.filters, choice.tile.columns)
    )
    products = _with_weights(machine, arithmetic, weight_bytes, blocks)

    # The part of a block's transformed input and products that does not fit L2 goes to L3 and back.
    held = 4 * positions * choice.block * (problem.channels + choice.chunk)
    spilled = 1.0 if choice.shared else min(1.0, max(0.0, 2 * held / machine.caches.l2 - 1))
    rereads = chunks if problem.groups == 1 else 1
    traffic = 4 * positions * patches * (problem.channels * (1 + rereads / 2) + problem.filters)
    products += spilled * traffic / L3_BYTES_PER_CYCLE / 2
    products *= 1 + 0.01 * held / machine.caches.l2  # and pushes out the weights, and other threads' data

    if choice.shared:
        return _spread(machine, forward, patches) + _spread(machine, products + back, blocks * chunks)
    return _spread(machine, forward + products + back, blocks)
