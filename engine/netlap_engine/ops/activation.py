"""Functions applied to each value alone."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from netlap_engine.graph import Op
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Shape, Weight


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _erf(x: Array) -> Any:
    return np.vectorize(math.erf, otypes=[np.float32])(x)


def _stair(x: Array) -> Any:
    whole = np.floor(x)
    return np.floor(x / 2) + np.where(whole % 2 == 0, 0, x - whole)


def _plain(name: str) -> Callable[[Array, float, float], Any]:
    return lambda x, a, b: getattr(np, name)(x)


# Each takes the values, alpha and beta.
FUNCTIONS: dict[str, Callable[[Array, float, float], Any]] = {
    "affine": lambda x, a, b: a * x + b,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "leaky": lambda x, a, b: np.where(x > 0, x, a * x),
    "clip": lambda x, a, b: np.minimum(np.maximum(x, a), b),
    "ramp": lambda x, a, b: np.maximum(x, 0) + 0.1 * x,
    "elu": lambda x, a, b: b * np.where(x >= 0, x, a * np.expm1(x)),
    "sigmoid": lambda x, a, b: _sigmoid(x),
    "loggy": lambda x, a, b: np.tanh(x / 2),
    "tanh": lambda x, a, b: np.tanh(x),
    "swish": lambda x, a, b: x * _sigmoid(x),
    "softplus": lambda x, a, b: np.logaddexp(x, 0),
    "mish": lambda x, a, b: x * np.tanh(np.logaddexp(x, 0)),
    "gelu": lambda x, a, b: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x, a, b: 0.5 * x * (1 + np.tanh(0.7978846 * x + 0.03567741 * x * x * x)),
    "hard_sigmoid": lambda x, a, b: np.clip(a * x + b, 0, 1),
    "hard_swish": lambda x, a, b: x * np.clip(a * x + b, 0, 1),
    "lhtan": lambda x, a, b: np.clip(x, 0, 1) + 0.001 * (x - np.clip(x, 0, 1)),
    "plse": lambda x, a, b: np.clip(x, -4, 4) / 8 + 0.5 + 0.01 * (x - np.clip(x, -4, 4)),
    "stair": lambda x, a, b: _stair(x),
    "abs": lambda x, a, b: np.abs(x),
    "erf": lambda x, a, b: _erf(x),
    "exp": lambda x, a, b: np.exp(x),
    "log": lambda x, a, b: np.log(x),
    "sqrt": lambda x, a, b: np.sqrt(x),
    "power": lambda x, a, b: np.power(x, np.float32(a)),
    "round": lambda x, a, b: np.rint(x),  # halves go to the even neighbour
    **{name: _plain(name) for name in ("floor", "ceil", "trunc", "sign", "expm1", "log1p")},
    **{name: _plain(name) for name in ("sin", "cos", "tan", "sinh", "cosh")},
    **{f"a{name}": _plain(f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}


@dataclass(frozen=True)
class Activation(Op):
    """`kind` is a key of FUNCTIONS, which shows what alpha and beta mean to it."""

    kind: str
    alpha: float = 0.0
    beta: float = 0.0

    is_elementwise = keeps_axes = True

    @property
    def keeps_grid(self) -> bool:
        return self.kind == "relu"

    @property
    def keeps_order(self) -> bool:
        return self.kind in ("relu", "clip", "sigmoid", "tanh") or (self.kind == "leaky" and self.alpha >= 0)

    def infer(self, inputs: Sequence[Shape], weights: Mapping[str, Shape]) -> Shape:
        require(self.kind in FUNCTIONS, f"unknown activation {self.kind!r}")
        return inputs[0]

    def flops(self, inputs: Sequence[Shape], output: Shape) -> int:
        return math.prod(output)

    def reference(self, inputs: Sequence[Array], weights: Mapping[str, Weight]) -> Array:
        with np.errstate(all="ignore"):  # an overflowing exp is part of several formulas
            return np.asarray(FUNCTIONS[self.kind](inputs[0], self.alpha, self.beta), np.float32)
