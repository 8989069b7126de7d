"""Resize, of an image's height and width."""

import math
from fractions import Fraction

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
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
    *("align_corners", "asymmetric", "tf_half_pixel_for_nn"),
)


@translates(
    "Resize",
    inputs=4,
    constant_from=1,
    mode=("nearest", "linear"),
    nearest_mode=tuple(_ROUNDINGS),
    coordinate_transformation_mode=_MAPPINGS,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
    axes=ANY,
    cubic_coeff_a=ANY,  # this and the next belong to modes that are refused
    extrapolation_value=ANY,
)
def _resize(node: Context) -> str:
    graph, shape = node.graph, node.shape()
    sizes, scales = _target(node)
    if len(shape) < 2 or any(scale != 1 for scale in scales[:-2]):
        raise UnsupportedError("only the last two axes can be resized")
    require(
        1 <= min(sizes) <= max(sizes[-2:]) <= MAX_SIZE, f"the new size {sizes} is not within 1..{MAX_SIZE}"
    )
    mapping = node["coordinate_transformation_mode"]
    rows, columns = (_positions(mapping, shape[axis], sizes[axis], scales[axis]) for axis in (-2, -1))
    mode = "linear" if node["mode"] == "linear" else _ROUNDINGS[node["nearest_mode"]]
    op = ops.Resize((sizes[-2], sizes[-1]), mode, (rows[0], columns[0]), (rows[1], columns[1]))
    x = node.tensor()
    if len(shape) < 3 or math.prod(shape[:-3]) > 1:  # planes are resized one by one, whatever they are
        x = lowering.reshape(graph, x, (math.prod(shape[:-2]), *shape[-2:]))
    return lowering.reshape(graph, graph.add(_as_upsample(op, shape[-2:]) or op, x), tuple(sizes))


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
