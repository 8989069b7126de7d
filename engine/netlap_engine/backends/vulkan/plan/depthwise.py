"""How a depthwise convolution is spread over invocations: straight from memory, or in staged tiles."""

import itertools
import math
from collections.abc import Iterator

from netlap_engine import ops
from netlap_engine.backends.vulkan.plan import tiling
from netlap_engine.backends.vulkan.plan.builder import Builder, Spread
from netlap_engine.backends.vulkan.plan.layout import View
from netlap_engine.rounding import ceil_div

_RUNS = (1, 2, 3, 4, 7)  # pixels for one invocation
_LARGE_WINDOW = 25  # taps, from which on tiles are tried
_TILES = (
    (4, 4, 2),
    (8, 4, 2),
    (8, 2, 4),
    (8, 4, 4),
    (7, 7, 1),
    (7, 2, 4),
    (4, 4, 1),
    (7, 1, 7),
    (14, 2, 7),
)  # height, runs, run


def spreads(builder: Builder, window: ops.Window, result: View) -> tuple[Spread, list[Spread]]:
    """The planner's choice, and the tuner's others."""
    quads = result.rows * builder.quads(result)
    runs = [count for count in _RUNS if result.shape[-1] % count == 0] if window.dilation[1] == 1 else [1]
    plain: dict[int, Spread] = {run: ({"RUN": run, "TILE_HEIGHT": 0}, quads // run) for run in runs}
    chosen = plain[max(run for run in runs if run <= tiling.longest_run(quads, builder.limits))]
    tiled = list(_tiled(builder, window, result)) if window.taps >= _LARGE_WINDOW else []
    return min(tiled, key=lambda each: _nanoseconds(each, window, builder), default=chosen), [
        *plain.values(),
        *tiled,
    ]


def _nanoseconds(spread: Spread, window: ops.Window, builder: Builder) -> float:
    """Roughly: the work of the busiest core, and what each of its threads must do in turn."""
    values, invocations = spread
    run, threads = values["RUN"], int(values["THREADS"])
    sides = zip((values["TILE_HEIGHT"], values["TILE_RUNS"] * run), window.stride, window.span, strict=True)
    staged = (math.prod((side - 1) * stride + span for side, stride, span in sides) + window.taps) * values[
        "TILE_QUADS"
    ]
    loads = window.kernel[0] * ((run - 1) * window.stride[1] + 2 * window.kernel[1])
    instructions = 4 * run * window.taps + 5 * loads + 25 * staged / threads
    groups = ceil_div(invocations // threads, builder.limits.cores)
    return instructions * (1 + 0.6 * groups * ceil_div(threads, 32) / 4)


def _tiled(builder: Builder, window: ops.Window, result: View) -> Iterator[Spread]:
    limits, (height, width) = builder.limits, result.shape[-2:]
    for (rows, runs, run), quads in itertools.product(_TILES, (4, 8)):
        threads, sides = rows * runs * quads, (rows, runs * run)
        patch = [
            (side - 1) * stride + span
            for side, stride, span in zip(sides, window.stride, window.span, strict=True)
        ]
        staged = (patch[0] * patch[1] + window.taps) * quads * 4 * builder.value_bytes
        if (
            threads <= limits.invocations
            and staged <= limits.shared_bytes
            and (run == 1 or window.dilation[1] == 1)
        ):
            groups = (
                ceil_div(height, rows) * ceil_div(width, sides[1]) * ceil_div(builder.quads(result), quads)
            )
            yield (
                {"RUN": run, "TILE_HEIGHT": rows, "TILE_RUNS": runs, "TILE_QUADS": quads, "THREADS": threads},
                groups * threads,
            )
