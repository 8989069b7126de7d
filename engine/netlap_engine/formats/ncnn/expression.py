"""The expressions by which Reshape, Interp and Crop work out sizes from the shapes of their inputs.

`-1,*(0h,2),1c` is a list of three: a literal, twice the first input's height, and the second one's channels.
A value is a 32-bit integer or a float32, as in C, and the results are truncated.
"""

import math
import operator
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from netlap_engine.errors import ModelError
from netlap_engine.formats.ncnn.param import sizes_by_letter
from netlap_engine.weights import Shape

Number = int | np.float32
_Functions = dict[str, tuple[int, Callable[..., Any]]]  # by name: the number of arguments, and the function


def _quotient(a: Any, b: Any) -> Any:
    return math.trunc(a / b) if isinstance(a, int) else np.floor(a / b)


_KEEP_INTEGERS: _Functions = {
    "+": (2, operator.add),
    "-": (2, operator.sub),
    "*": (2, operator.mul),
    "//": (2, _quotient),
    "max": (2, max),
    "min": (2, min),
    "abs": (1, abs),
    "neg": (1, operator.neg),
    "sign": (1, np.sign),
    "square": (1, lambda x: x * x),
}
_GIVE_INTEGERS: _Functions = {
    "trunc": (1, math.trunc),
    "ceil": (1, math.ceil),
    "floor": (1, math.floor),
    "round": (1, lambda x: math.copysign(abs(float(x)) + 0.5, x)),
    "and": (2, operator.and_),
    "or": (2, operator.or_),
    "xor": (2, operator.xor),
    "lshift": (2, lambda a, b: a << b % 32),
    "rshift": (2, lambda a, b: a >> b % 32),
}
_GIVE_FLOATS: _Functions = {
    **{name: (1, getattr(np, name)) for name in ("exp", "log", "log10", "sqrt", "reciprocal")},
    **{name: (1, getattr(np, name)) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": (1, getattr(np, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "erf": (1, math.erf),
    "rsqrt": (1, lambda x: np.reciprocal(np.sqrt(x))),
    "/": (2, np.divide),
    "atan2": (2, np.arctan2),
    "fmod": (2, np.fmod),
    "pow": (2, np.power),
    "remainder": (2, lambda a, b: np.fmod(a, b) + (b if a * b < 0 else 0)),
    "logaddexp": (2, np.logaddexp),
}
_FUNCTIONS = _KEEP_INTEGERS | _GIVE_INTEGERS | _GIVE_FLOATS


def evaluate(text: str, shapes: Sequence[Shape]) -> list[int]:
    stack: list[Number] = []
    try:
        with np.errstate(all="raise", under="ignore"):
            for token in reversed(re.findall(r"[^(),\s]+", text)):
                stack.append(_apply(token, stack) if token in _FUNCTIONS else _operand(token, shapes))
            return [_integer(value) for value in reversed(stack)]
    except (ArithmeticError, TypeError, ValueError) as error:
        raise ModelError(f"cannot work out the expression {text[:80]!r}: {error}") from None


def _operand(token: str, shapes: Sequence[Shape]) -> Number:
    if re.fullmatch("[0-9][whdcn]", token):
        if int(token[0]) >= len(shapes):
            raise ValueError(f"the layer has no input {token[0]}")
        return sizes_by_letter(shapes[int(token[0])]).get(token[1], 1)
    if not re.fullmatch(r"[-+]?[0-9.][-+0-9.eE]*", token):
        raise ValueError(f"{token[:30]!r} is no number, size or function")
    return _integer(value) if (value := float(token)).is_integer() else np.float32(value)


def _apply(name: str, stack: list[Number]) -> Number:
    count, function = _FUNCTIONS[name]
    if len(stack) < count:
        raise ValueError(f"{name} needs {count} arguments")
    arguments = [stack.pop() for _ in range(count)]
    if name in _GIVE_INTEGERS or (name in _KEEP_INTEGERS and all(isinstance(x, int) for x in arguments)):
        return _integer(function(*arguments))
    return np.float32(function(*map(np.float32, arguments)))


def _integer(value: Any) -> int:
    if not abs(value) <= 2**31:
        raise ValueError(f"{value} does not fit 32 bits")
    return int(value)
