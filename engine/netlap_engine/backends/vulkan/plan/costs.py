"""The cost model of tiled products, and the tilings that it ranks first. It weighs all of them at once."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES
from netlap_engine.backends.vulkan.plan.tiling import CORE_REGISTERS, Problem, Tiling, allowed, uses_matrices

_SPLITS = (2, 3, 4, 6, 8, 12, 16)
# Places in the ranking. The far ones are for GPUs unlike the one that it was fitted on.
_RANKS_TO_TUNE = (1, 2, 3, 4, 5, 6, 8, 10, 13, 17, 22, 29, 38, 50, 66)

# Nanoseconds for each of `counts`. They are empirical: least-squares fits to timed tilings on Hopper.
_ON_MATRICES = {
    "fetches": 0.0441,
    "fetches of all cores": 0.0868,
    "normalised": 0.0577,
    "products": 0.000325,
    "reloads": 0.0059,
    "slice sums": 0.0523,
    "threads": 0.296,
    "turns": 107.0,
    "steps": 158.0,
    "fetches in turn": 5.97,
    "products in turn": 0.0211,
    "results in turn": 104.0,
    "passes": 189.0,
    "splits": 1070.0,
    "shares written": 0.178,
    "shares read": 0.0421,
}
_PORTABLE = {
    "fetches": 0.0587,
    "fetches of all cores": 0.00232,
    "products": 0.00268,
    "reloads": 0.00535,
    "slice sums": 0.0574,
    "threads at barriers": 0.0666,
    "products of all cores": 0.0026,
    "products of one workgroup": 0.00234,
    "steps": 46.6,
    "fetches in turn": 20.2,
    "products in turn": 0.152,
    "results in turn": 65.7,
}

Numbers = NDArray[Any]


@dataclass(frozen=True)
class _Table:
    """Tilings, and each of their fields as an array."""

    tilings: tuple[Tiling, ...]
    columns: dict[str, Numbers]

    @classmethod
    def of(cls, tilings: tuple[Tiling, ...]) -> "_Table":
        names = [name for name in (*vars(tilings[0]), "registers", "shared_vectors") if name != "matrix"]
        return cls(tilings, {name: np.array([getattr(each, name) for each in tilings]) for name in names})


def counts(columns: dict[str, Numbers], problem: Problem, limits: Limits) -> dict[str, Numbers]:
    """What the busiest core does. Work adds up over its workgroups; waits overlap among those resident."""
    rows, filters, step, threads, split = (
        columns[name] for name in ("rows", "filters", "step", "threads", "split")
    )
    area, lines, steps = rows * filters, rows + filters, np.ceil(problem.depth / (step * split))
    everywhere = problem.batch * np.ceil(problem.rows / rows) * np.ceil(problem.filters / filters) * split
    groups, by_memory = (
        np.ceil(everywhere / limits.cores),
        4 * limits.shared_bytes // (VECTOR_BYTES * columns["shared_vectors"]),
    )
    resident = np.minimum.reduce([CORE_REGISTERS // columns["registers"], by_memory, 2048 // threads]).clip(1)
    turns, products = np.ceil(groups / resident), steps * area * step * columns["vector"]
    return {
        "fetches": groups * steps * lines * step,
        "fetches of all cores": everywhere / limits.cores * steps * lines * step,
        "normalised": groups * steps * rows * step * problem.normalises,
        "products": groups * products,
        "reloads": groups * products * (1 / columns["unit_rows"] + 1 / columns["unit_filters"]),
        "slice sums": groups * area * columns["slices"],
        "threads": groups * threads,
        "turns": turns,
        "threads at barriers": groups * steps * threads,
        "products of all cores": everywhere / limits.cores * products,
        "products of one workgroup": products,
        "steps": turns * steps,
        "fetches in turn": turns
        * steps
        * (np.ceil(rows * step / threads) + np.ceil(filters * step / threads)),
        "products in turn": turns * products / threads,
        "results in turn": turns * np.ceil(area / 4 / threads),
        "passes": turns * columns["passes"],
        "splits": split > 1,
        "shares written": groups * area * (split > 1),
        "shares read": area * split * (split > 1),
    }


@functools.lru_cache(maxsize=4096)
def choose(problem: Problem, limits: Limits, precision: str) -> tuple[Tiling, float]:
    """With its nanoseconds."""
    return next(ranked(problem, limits, precision))


def runners_up(problem: Problem, limits: Limits, precision: str) -> list[Tiling]:
    """What the tuner tries besides the cost model's choice."""
    found = zip(range(_RANKS_TO_TUNE[-1] + 1), ranked(problem, limits, precision), strict=False)
    return [tiling for rank, (tiling, _) in found if rank in _RANKS_TO_TUNE]


def ranked(problem: Problem, limits: Limits, precision: str) -> Iterator[tuple[Tiling, float]]:
    on_matrices, table = uses_matrices(limits, precision), _table(limits, precision)
    splits = np.array((1, *_SPLITS) if on_matrices and not problem.normalises else (1,))[:, None]
    columns = table.columns
    tiles = (
        problem.batch
        * np.ceil(problem.rows / columns["rows"])
        * np.ceil(problem.filters / columns["filters"])
    )
    usable = (splits == 1) | (
        (tiles * splits <= 4 * limits.cores) & (columns["step"] * splits <= problem.depth)
    )
    which_split, which = np.nonzero(
        usable & (columns["filters"] == (problem.tile_filters or columns["filters"]))
    )
    amounts = counts(
        {**{name: each[which] for name, each in columns.items()}, "split": splits[which_split, 0]},
        problem,
        limits,
    )
    times = np.sum(
        [each * amounts[name] for name, each in (_ON_MATRICES if on_matrices else _PORTABLE).items()], 0
    )
    for index in np.argsort(times, kind="stable"):
        tiling = replace(table.tilings[which[index]], split=int(splits[which_split[index], 0]))
        if tiling.shared_bytes(problem) <= limits.shared_bytes:
            yield tiling, float(times[index])


@functools.cache
def _table(limits: Limits, precision: str) -> _Table:
    return _Table.of(allowed(limits, precision))
