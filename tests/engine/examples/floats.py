import numpy as np

from netlap_engine import ops
from netlap_engine.ops import Window
from netlap_engine.ops.activation import FUNCTIONS

IMAGE = (6, 9, 11)
FRACTIONS = np.linspace(0.01, 0.99, 37, dtype=np.float32)
NARROW = {  # the functions that are not defined everywhere, or are steep
    **dict.fromkeys(("log", "sqrt", "power", "log1p", "asin", "acos", "atanh", "tan"), FRACTIONS),
    "acosh": 1 / FRACTIONS,
}

EXAMPLES = [
    *((ops.Activation(kind, 0.3, 0.7), [NARROW.get(kind, IMAGE)], {}) for kind in FUNCTIONS),
    (ops.Activation("power", 3), [IMAGE], {}),
    (ops.Activation("elu", 0.5, 1), [IMAGE], {}),
    (ops.Activation("hard_swish", 1 / 6, 0.5), [IMAGE], {}),
    (ops.Activation("affine", 1, 0), [IMAGE], {}),
    *((ops.Binary(kind), [IMAGE, (11,)], {}) for kind in ("add", "sub", "mul", "div", "max", "min")),
    (ops.Affine(1), [IMAGE], {"scale": (9,), "bias": (9,)}),
    (ops.BatchNorm(1e-3), [IMAGE], dict.fromkeys(("scale", "mean", "variance", "bias"), (6,))),
    (ops.Constant((2, 3)), [], {"value": (6,)}),
    (ops.Concat(2), [IMAGE, (6, 9, 2)], {}),
    (ops.Conv(4, Window((3, 2), (2, 1), (0, 1, 2, 3), (1, 2)), 2), [IMAGE], {"weight": (4, 3, 3, 2)}),
    (ops.Conv(4, Window((1, 1))), [(1, *IMAGE)], {"weight": (4, 6, 1, 1), "bias": (4,)}),
    (ops.Dense((5, 1, 1)), [IMAGE], {"weight": (5, 594), "bias": (5,)}),
    (ops.Linear(5), [IMAGE], {"weight": (5, 11), "bias": (5,)}),
    (ops.Linear(5), [(11,)], {"weight": (5, 11)}),
    (ops.MatMul(), [IMAGE, (11, 4)], {}),
    (ops.LayerNorm(1e-3), [IMAGE], {"scale": (11,), "bias": (11,)}),
    (ops.Quantize(ops.Grid(20.0, 3, -128, 127, halves_away=False)), [IMAGE], {}),
    (ops.Activation("leaky", -0.3), [IMAGE], {}),
    (ops.Pad(((0, 0), (1, 2), (2, 0))), [IMAGE], {}),
    (ops.Identity(), [IMAGE], {}),
    (ops.Reshape((54, 11)), [IMAGE], {}),
    (ops.Transpose((2, 0, 1)), [IMAGE], {}),
    (ops.Slice((range(6), range(8, -1, -2), range(1, 9, 3))), [IMAGE], {}),
    (ops.Pad(((0, 2), (1, 0), (3, 4)), 0.5), [IMAGE], {}),
    (ops.Upsample((2, 3)), [IMAGE], {}),
    (ops.Pool("max", Window((2, 2), (2, 2), (0, 0, 1, 1))), [(6, 9, 10)], {}),
    (ops.Pool("max", Window((2, 2), (1, 1), (1, 1, 1, 1), (2, 2))), [IMAGE], {}),
    (ops.Pool("max", Window((2, 2), (1, 1), (2, 2, 2, 2), (3, 3))), [IMAGE], {}),
    (ops.Pool("mean", Window((3, 3), (2, 2), (1, 1, 2, 2))), [IMAGE], {}),
    (ops.Pool("mean", Window((3, 3), (2, 2), (1, 1, 2, 2)), count_padding=True), [IMAGE], {}),
    (ops.Pool("mean", Window((2, 2), (1, 1), (3, 1, 0, 2), (2, 1))), [IMAGE], {}),
    *((ops.Reduce(kind, axes), [IMAGE], {}) for kind in ("sum", "mean", "max") for axes in ((0,), (1, 2))),
    *((ops.Softmax(axis), [shape], {}) for axis in (0, 2) for shape in (IMAGE, (5, 1, 1))),
    (ops.Resize((18, 22), "linear", (0.5, 0.5), (-0.25, -0.25)), [IMAGE], {}),
    (ops.Resize((17, 21), "linear", (0.5, 0.5)), [IMAGE], {}),
    (ops.Resize((22, 27), "floor", (0.4, 0.4)), [IMAGE], {}),
    (ops.Resize((7, 30), "linear", (1.1, 0.3), (0.2, -1)), [IMAGE], {}),
    (ops.Resize((7, 30), "round_up", (1.1, 0.3), (0.2, -1)), [IMAGE], {}),
    (ops.YoloHead(2, ((1, 2), (3, 4)), scale_xy=1.1), [(14, 3, 5)], {}),
    (ops.YoloHead(2, ((1, 2), (3, 4)), class_softmax=True), [(14, 3, 5)], {}),
    (ops.YoloHead(2, ((1, 2), (3, 4)), new_coords=True), [(14, 3, 5)], {}),
    (ops.YoloV1Head(2, 2, 1, True), [(28, 1, 1)], {}),
]
