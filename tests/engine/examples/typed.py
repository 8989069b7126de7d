import itertools

import numpy as np

from netlap_engine import ops
from netlap_engine.ops.arithmetic import COMPARISONS
from netlap_engine.ops.recurrent import GATES, USUAL_ACTIVATIONS

_RANDOM = np.random.default_rng(0)
BLOCK = (3, 5, 19)
LINE = np.linspace(0.5, 4, 19, dtype=np.float32)


def whole(shape, dtype="int64", low=-50, high=50):
    return _RANDOM.integers(low, high, shape).astype(dtype)


def truths(shape):
    return whole(shape, "bool", 0, 2)


def recurrent(kind, *lengths, width=6, extra=None, **options):
    op = ops.Recurrent(kind, USUAL_ACTIVATIONS[kind], **options)
    operands = [(5, 2, GATES[kind] * 6), *[(2, width), (2, 6)][: op.states], *lengths]
    return op, operands, {"weight": (GATES[kind] * 6, width), **(extra or {})}


def codes(shape, dtype):
    return [whole(shape, dtype, 0, 256), np.array(77, dtype)]


EXAMPLES = [
    *(
        (ops.Binary(kind), [whole(BLOCK, dtype), whole(19, dtype, 1, 9)], {})
        for kind in ("add", "sub", "mul", "div", "max", "min", "mod", "fmod", *COMPARISONS)
        for dtype in ("int64", "int32")
    ),
    *(
        (ops.Binary(kind), [whole(BLOCK, "uint8"), whole(19, "uint8", 1, 7)], {})
        for kind in ("shl", "shr", "xor")
    ),
    *((ops.Binary(kind), [truths(BLOCK), truths(19)], {}) for kind in ("and", "or", "xor", "equal")),
    *((ops.Binary(kind), [BLOCK, LINE], {}) for kind in ("mod", "fmod", "atan2", *COMPARISONS)),
    (ops.Binary("pow"), [LINE, BLOCK], {}),
    (ops.Binary("pow"), [whole(BLOCK), whole(19, "int64", 0, 5)], {}),
    *((ops.Cast(dtype), [BLOCK], {}) for dtype in ("int8", "int32", "int64", "bool")),
    *(
        (ops.Cast(dtype), [whole(BLOCK, "int32", -400, 400)], {})
        for dtype in ("float32", "uint8", "int64", "bool")
    ),
    (ops.Cast("float32"), [truths(BLOCK)], {}),
    (ops.Where(), [truths((5, 1)), BLOCK, (19,)], {}),
    (ops.Where(), [truths(BLOCK), whole(19), whole(BLOCK)], {}),
    (ops.Constant((2, 2), "int64"), [], {"value": np.array([2**62 + 1, -3, 0, 1])}),
    (ops.Broadcast(BLOCK), [(5, 1)], {}),
    (ops.Transpose((2, 0, 1)), [whole(BLOCK)], {}),
    (ops.Concat(1), [truths(BLOCK), truths((3, 2, 19))], {}),
    (ops.Pad(((0, 1), (2, 0), (1, 3)), 7), [whole(BLOCK, "int32")], {}),
    (ops.MatMul(), [whole(BLOCK, "int32"), whole((19, 4), "int32")], {}),
    *((ops.Reduce(kind, (1,)), [BLOCK], {}) for kind in ("min", "prod")),
    *((ops.Reduce(kind, (0, 2)), [whole(BLOCK)], {}) for kind in ("sum", "mean", "max", "min")),
    *((ops.CumSum(1, *flags), [BLOCK], {}) for flags in itertools.product((False, True), repeat=2)),
    (ops.CumSum(2), [whole(BLOCK)], {}),
    *((ops.ArgMax(axis), [BLOCK], {}) for axis in (0, 2)),
    (ops.ArgMax(2, smallest=True, last=True), [whole(BLOCK, "int32", 0, 4)], {}),
    (ops.TopK(2, 4), [BLOCK], {}),
    *((ops.TopK(1, 3, largest), [whole(BLOCK, "int64", 0, 3)], {}) for largest in (False, True)),
    (ops.Gather(0), [BLOCK, whole((2, 4), "int64", -3, 3)], {}),
    (ops.Gather(2), [whole(BLOCK, "uint8"), np.array(-2, np.int32)], {}),
    (ops.GatherElements(1), [BLOCK, whole((2, 7, 19), "int64", -5, 5)], {}),
    (ops.GatherND(), [BLOCK, whole((4, 2), "int64", -3, 3)], {}),
    (ops.GatherND(1), [BLOCK, whole((3, 4, 2), "int32", -5, 5)], {}),
    *(
        example
        for reduction in (None, "add", "mul", "max", "min")
        for example in (
            (ops.ScatterElements(1, reduction), [BLOCK, whole((2, 3, 19), "int64", -5, 5), (2, 3, 19)], {}),
            (ops.ScatterND(reduction), [BLOCK, np.array([[0, 1], [-1, 4], [1, -2]]), (3, 19)], {}),
        )
    ),
    *(
        (ops.GridSample(mode, padding, corners), [(2, 3, 5, 7), (2, 4, 6, 2)], {})
        for mode in ("nearest", "linear", "cubic")
        for padding, corners in (
            ("zeros", False),
            ("border", True),
            ("reflection", False),
            ("reflection", True),
        )
    ),
    (ops.GridSample(padding="border"), [(1, 2, 3, 4, 5), (1, 2, 3, 4, 3)], {}),
    *(recurrent(kind) for kind in GATES),
    *(recurrent(kind, np.array([5, 3], np.int32), reverse=True) for kind in GATES),
    recurrent("gru", linear_before_reset=True, extra={"bias": (6,)}),
    recurrent("lstm", clip=1.5, extra={"peepholes": (18,)}),
    recurrent("lstm", coupled=True),
    recurrent("lstm", width=4, extra={"projection": (4, 6)}),
    *(
        example
        for dtype in ("int8", "uint8")
        for example in (
            (ops.IntegerLinear(7), codes(BLOCK, dtype), {"weight": whole((7, 19), "float32", -64, 64)}),
            (
                ops.IntegerConv(4, ops.Window((3, 2), (2, 1), (1, 0, 1, 1)), 2),
                codes((6, 5, 7), dtype),
                {"weight": whole((4, 3, 3, 2), "float32", -64, 64)},
            ),
        )
    ),
]
