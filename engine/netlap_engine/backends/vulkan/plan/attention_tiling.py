"""How attention is cut into workgroups: every way that a device allows, the likeliest first."""

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import tiling
from netlap_engine.backends.vulkan.plan.dispatch import Variant
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES
from netlap_engine.rounding import ceil_div, round_up

_MOST_VARIANTS = 16
_MOST_SUMS = 128  # in one thread's registers


@dataclass(frozen=True)
class Sizes:
    heads: int
    queries: int
    keys: int
    depth: int  # this and the width in vectors
    width: int


def variants(sizes: Sizes, limits: Limits, precision: str) -> tuple[str, list[Variant]]:
    """With the shader that they are for."""
    found = ranked(sizes, limits, precision)[:_MOST_VARIANTS]
    return "attention_matrices" if "SLICES" in found[0].constants else "attention_tiled", found


@functools.lru_cache(maxsize=256)
def ranked(sizes: Sizes, limits: Limits, precision: str) -> list[Variant]:
    found = list(_on_matrices(sizes, limits)) if tiling.uses_matrices(limits, precision) else []
    found = found or list(_portable(sizes, limits, 2 if precision == "fp16" else 1))
    return [variant for _, variant in sorted(found, key=lambda pair: pair[0])]


def _nanoseconds(
    sizes: Sizes, limits: Limits, variant: Variant, block: int, work: float, wait: float
) -> float:
    """Of the busiest core, given a block's. As in costs.py, work adds up and waits overlap."""
    groups = ceil_div(variant.groups, limits.cores)
    by_memory = 4 * limits.shared_bytes // (VECTOR_BYTES * int(variant.constants["SHARED_VECTORS"]))
    resident = max(1, min(by_memory, 512 // int(variant.constants["THREADS"])))
    return (ceil_div(sizes.keys, block) + 1) * (groups * work + ceil_div(groups, resident) * wait)


def _on_matrices(sizes: Sizes, limits: Limits) -> Iterator[tuple[float, Variant]]:
    assert limits.matrix
    rows, columns, step = limits.matrix
    depth, width = round_up(sizes.depth, step // 8), round_up(sizes.width, columns // 8)
    parts, uneven = divmod(limits.subgroup_size, rows)
    if uneven or 8 * width > _MOST_SUMS * parts:
        return
    for down, slices, keys in itertools.product(range(1, 9), (1, 2, 4, 8), (16, 32, 64)):
        tile, block, threads = down * rows, slices * keys, down * slices * limits.subgroup_size
        blocks = block * ((depth | 1) + (width | 1)) + slices * tile * (keys // 4 + 1)
        shared = max(tile * (depth | 1), blocks, slices * tile * (2 * width + 1))
        if (
            keys % (8 * parts)
            or threads > min(limits.invocations, 512)
            or block * (depth + width) > 16 * threads  # vectors that wait in registers
            or VECTOR_BYTES * shared + 8 * slices * tile > limits.shared_bytes
        ):
            continue
        constants = {
            "THREADS": threads,
            "QUERY_TILE": tile,
            "SLICES": slices,
            "SLICE_KEYS": keys,
            "SHARED_VECTORS": shared,
        }
        name = f"attention_matrices_{tile}x{block}" + f"_slices{slices}" * (slices > 1)
        variant = Variant(
            name,
            {**constants, **tiling.matrix_sizes(limits.matrix)},
            sizes.heads * ceil_div(sizes.queries, tile),
        )
        work = (
            block * (depth + width) * 0.15
            + tile * block * (0.06 + 0.005 * (depth + width))
            + 15 * down * slices
        )
        yield _nanoseconds(sizes, limits, variant, block, work, 400 + 6 * keys), variant


def _portable(sizes: Sizes, limits: Limits, quads: int) -> Iterator[tuple[float, Variant]]:
    depth, width = quads * sizes.depth, quads * sizes.width
    for threads, team, own in itertools.product((32, 64, 128, 256), (4, 8, 16), (1, 2, 4)):
        tile, block = threads // team * own, 4 * team
        shared = tile * ((depth | 1) + team + 1) + block * (max(depth, width) | 1)
        if (
            threads > limits.invocations
            or VECTOR_BYTES * shared > limits.shared_bytes
            or 4 * own * ceil_div(width, team) > _MOST_SUMS // 2
        ):
            continue
        constants = {
            "THREADS": threads,
            "QUERY_TILE": tile,
            "TEAM": team,
            "OWN_QUERIES": own,
            "SHARED_VECTORS": shared,
        }
        variant = Variant(
            f"attention_tiled_{tile}x{block}_threads{threads}",
            constants,
            sizes.heads * ceil_div(sizes.queries, tile),
        )
        products = tile * block * 4 * (depth + round_up(width, team))
        work = block * (depth + width) * 0.1 + products * (0.006 + 0.012 * (1 / own + 1 / 4))
        yield _nanoseconds(sizes, limits, variant, block, work, 1200 + 4 * products / threads / 2), variant
