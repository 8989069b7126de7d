"""Resize and GridSample."""

import math
from fractions import Fraction

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.formats.resampling import Line, resample
from netlap_engine.ops.checks import require

MAX_SIZE = 1 << 20
_MAX_DENOMINATOR = 4096  # of a fraction that a float32 scale is taken to mean
_ROUNDINGS = {
    "floor": "floor",
    "ceil": "ceil",
    "round_prefer_floor": "round_down",
    "round_prefer_ceil": "round_up",
}
_MAPPINGS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel"),
    *("align_corners", "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
)


@translates(
    "Resize",
    inputs=4,
    mode=("nearest", "linear", "cubic"),
    nearest_mode=(*_ROUNDINGS, "old"),  # the last is ours, for opsets before 11
    coordinate_transformation_mode=_MAPPINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    **dict.fromkeys(("antialias", "exclude_outside"), (0, 1)),
    **dict.fromkeys(("axes", "cubic_coeff_a", "extrapolation_value"), ANY),
)
def _resize(node: Context) -> str:
    shape, (sizes, scales) = node.shape(), _target(node)
    changed = [axis for axis, scale in enumerate(scales) if scale != 1]
    require(
        all(1 <= sizes[axis] <= MAX_SIZE for axis in changed),
        f"the new size {sizes} is not within 1..{MAX_SIZE}",
    )
    mapping, regions = node["coordinate_transformation_mode"], _regions(node)
    lines = {
        axis: _line(node, shape[axis], sizes[axis], scales[axis], regions.get(axis))
        for axis in range(len(shape))
        if axis in changed
        or axis in regions
        or (mapping == "tf_half_pixel_for_nn" and axis >= len(shape) - 2)
    }
    x = node.tensor() if node["mode"] == "nearest" and node.dtype() != "float32" else node.cast(node.tensor())
    is_plain = node["mode"] != "cubic" and not regions and not node.get("antialias")
    if (
        is_plain
        and 0 < len(lines) <= 2 <= len(shape)
        and node.graph.dtype(x) == "float32"
        and len({line.mode for line in lines.values()}) == 1
    ):
        x = _as_planes(node, x, lines)
    else:
        for axis, line in lines.items():
            x = resample(node.graph, x, axis, line)
    return node.cast(x if node.graph.dtype(x) == node.dtype() else node.apply("round", x), node.dtype())


def _line(node: Context, old: int, new: int, scale: Fraction, region: tuple[float, float] | None) -> Line:
    mode = node["mode"]
    if mode == "nearest":
        mode = _ROUNDINGS.get(node["nearest_mode"], "ceil" if scale < 1 else "floor")
    step, origin = _positions(node["coordinate_transformation_mode"], old, new, scale)
    if region is not None:
        start, length = region[0] * (old - 1), (region[1] - region[0]) * (old - 1)
        step, origin = (
            (length / float(scale * old - 1), start) if scale * old > 1 else (0.0, start + length / 2)
        )
    reach = max(float(1 / scale), 1.0) if node.get("antialias") else 1.0
    outside = node["extrapolation_value"] if region else None
    return Line(new, mode, step, origin, reach, node["cubic_coeff_a"], bool(node["exclude_outside"]), outside)


def _regions(node: Context) -> dict[int, tuple[float, float]]:
    if node["coordinate_transformation_mode"] != "tf_crop_and_resize":
        return {}
    axes, ends = node.axes(node.get("axes", range(len(node.shape())))), node.known(1).ravel().tolist()
    require(
        len(ends) == 2 * len(axes) and all(map(math.isfinite, ends)),
        f"its region needs {2 * len(axes)} numbers",
    )
    return {axis: (ends[index], ends[index + len(axes)]) for index, axis in enumerate(axes)}


def _as_planes(node: Context, x: str, lines: dict[int, Line]) -> str:
    """On the kernel for images: its axes go last, and planes are resized one by one, whatever they are."""
    graph, rank, mode = node.graph, len(node.shape()), next(iter(lines.values())).mode
    pair = sorted([*lines, *(axis for axis in reversed(range(rank)) if axis not in lines)][:2])
    order = [*(axis for axis in range(rank) if axis not in pair), *pair]
    x = lowering.transpose(graph, x, order)
    shape = graph.shape(x)
    rows, columns = (lines.get(axis) or Line(node.shape()[axis], mode) for axis in pair)
    op = ops.Resize((rows.size, columns.size), mode, (rows.step, columns.step), (rows.origin, columns.origin))
    if rank < 3 or math.prod(shape[:-3]) > 1:
        x = lowering.reshape(graph, x, (math.prod(shape[:-2]), *shape[-2:]))
    x = lowering.reshape(graph, graph.add(_as_upsample(op, shape[-2:]) or op, x), (*shape[:-2], *op.size))
    return lowering.transpose(graph, x, np.argsort(order).tolist())


def _target(node: Context) -> tuple[list[int], list[Fraction]]:
    """The new size and the scale of every axis."""
    shape = node.shape()
    axes = node.axes(node.get("axes", range(len(shape))))
    given = [index for index in (2, 3) if node.has(index) and node.known(index).size]
    require(
        len(given) == 1 and node.known(given[0]).size == len(axes) and 0 not in shape,
        f"it needs either {len(axes)} scales or {len(axes)} sizes",
    )
    sizes, scales = list(shape), [Fraction(1)] * len(shape)
    if given == [2]:
        for axis, scale in zip(axes, node.known(2).astype(np.float32).flat, strict=True):
            require(0 < float(scale) <= MAX_SIZE, f"a scale is {scale}")
            sizes[axis] = int(scale * np.float32(shape[axis]))
            scales[axis] = Fraction(float(scale)).limit_denominator(_MAX_DENOMINATOR)  # 0.6, not 0.60000002
            if not math.isclose(scales[axis], scale, rel_tol=2e-7):
                scales[axis] = Fraction(float(scale))
        return sizes, scales
    ratios = [Fraction(size, shape[axis]) for axis, size in zip(axes, node.integers(3) or [], strict=True)]
    if (policy := node.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
        ratios = [min(ratios) if policy == "not_larger" else max(ratios)] * len(axes)
    for axis, ratio in zip(axes, ratios, strict=True):
        sizes[axis], scales[axis] = math.floor(ratio * shape[axis] + Fraction(1, 2)), ratio
    return sizes, scales


def _positions(mapping: str, old: int, new: int, scale: Fraction) -> tuple[float, float]:
    """Step and origin: new pixel i lies at `i * step + origin` among the old ones."""
    step = float(1 / scale)
    match mapping:
        case "align_corners":
            if scale * old != new:  # the standard stretches to the unrounded size, runtimes to the rounded
                raise UnsupportedError("align_corners is ambiguous with this scale; give sizes instead")
            return (old - 1) / (new - 1) if new > 1 else 0.0, 0.0
        case "asymmetric":
            return step, 0.0
        case "tf_half_pixel_for_nn":
            return step, step / 2
        case "half_pixel_symmetric":
            return step, (step - 1 + old - new * step) / 2
        case "pytorch_half_pixel" if new == 1:
            return step, 0.0
    return step, (step - 1) / 2


def _as_upsample(op: ops.Resize, extents: tuple[int, ...]) -> ops.Upsample | None:
    """The cheaper operator, if this one only repeats pixels."""
    factors = (op.size[0] // extents[0], op.size[1] // extents[1])
    for axis in (0, 1):
        low, high, _ = op.taps(axis, extents[axis])
        if not np.array_equal(low, high) or not np.array_equal(
            low, np.arange(extents[axis]).repeat(factors[axis])
        ):
            return None
    return ops.Upsample(factors)


@translates(
    "GridSample",
    inputs=2,
    mode=("nearest", "linear", "bilinear", "cubic", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
    align_corners=(0, 1),
)
def _grid_sample(node: Context) -> str:
    op = ops.GridSample(node["mode"].removeprefix("bi"), node["padding_mode"], bool(node["align_corners"]))
    return node.graph.add(op, node.tensor(0), node.tensor(1))
