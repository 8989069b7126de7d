"""Activations as ONNX operators, spelt as PyTorch exports them so that runtimes recognise and fuse them."""

import math

from netlap_engine.formats.onnx.writing.draft import Draft
from netlap_engine.ops import Activation


def activate(draft: Draft, op: Activation, x: str) -> str:
    add, number = draft.add, draft.number
    alpha, beta = float(op.alpha), float(op.beta)
    match op.kind:
        case "affine":
            return _affine(draft, x, alpha, beta)
        case "leaky":
            return add("LeakyRelu", x, alpha=alpha)
        case "clip":
            return add("Clip", x, number(alpha), number(beta))
        case "ramp":
            return _affine(draft, add("LeakyRelu", x, alpha=0.1 / 1.1), 1.1)
        case "elu":
            return add("Elu", x, alpha=alpha) if beta == 1 else add("Selu", x, alpha=alpha, gamma=beta)
        case "loggy":
            return add("Tanh", _affine(draft, x, 0.5))
        case "swish":
            return add("Mul", x, add("Sigmoid", x))
        case "mish":
            return add("Mul", x, add("Tanh", add("Softplus", x)))
        case "gelu":
            return _gated(draft, x, add("Erf", add("Div", x, number(math.sqrt(2)))))
        case "gelu_tanh":
            cubic = add("Add", x, _affine(draft, add("Pow", x, number(3)), 0.044715))
            return _gated(draft, x, add("Tanh", _affine(draft, cubic, math.sqrt(2 / math.pi))))
        case "hard_sigmoid":
            return add("HardSigmoid", x, alpha=alpha, beta=beta)
        case "hard_swish" if math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5:
            return add("HardSwish", x)
        case "hard_swish":
            return add("Mul", x, add("HardSigmoid", x, alpha=alpha, beta=beta))
        case "lhtan":
            return _leaky_clip(draft, x, (0, 1), slope=1, outer_slope=0.001, offset=0)
        case "plse":
            return _leaky_clip(draft, x, (-4, 4), slope=1 / 8, outer_slope=0.01, offset=0.5)
        case "stair":  # within each period of 2: flat, then rising
            step = add("Floor", _affine(draft, x, 0.5))
            return add("Add", step, add("Relu", add("Sub", x, _affine(draft, step, 2, 1))))
        case "power":
            return add("Pow", x, number(alpha))
        case "trunc":
            return add("Mul", add("Sign", x), add("Floor", add("Abs", x)))
        case "expm1":  # e^x - 1 = tanh(x / 2) (e^x + 1), which stays exact near 0
            return add("Mul", add("Tanh", _affine(draft, x, 0.5)), _affine(draft, add("Exp", x), 1, 1))
        case "log1p":
            return add("Log", _affine(draft, x, 1, 1))
    return add(op.kind.title(), x)


def _affine(draft: Draft, x: str, scale: float, offset: float = 0) -> str:
    if scale != 1:
        x = draft.add("Mul", x, draft.number(scale))
    return draft.add("Add", x, draft.number(offset)) if offset else x


def _gated(draft: Draft, x: str, gate: str) -> str:
    """x * (gate + 1) / 2"""
    return _affine(draft, draft.add("Mul", x, _affine(draft, gate, 1, 1)), 0.5)


def _leaky_clip(
    draft: Draft, x: str, ends: tuple[float, float], *, slope: float, outer_slope: float, offset: float
) -> str:
    inside = draft.add("Clip", x, *map(draft.number, ends))
    return draft.add(
        "Add", _affine(draft, inside, slope - outer_slope, offset), _affine(draft, x, outer_slope)
    )
