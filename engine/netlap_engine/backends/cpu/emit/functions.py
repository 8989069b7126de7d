"""Vector arithmetic beyond the instruction set: exp and its relatives, and every activation."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

from netlap_engine.backends.cpu.emit.conversions import multiplier
from netlap_engine.backends.cpu.emit.values import F32, I16, I32, Bits, Vec
from netlap_engine.ops import Activation, Grid, Quantize

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = 0.693359375  # few enough bits that its products with exponents are exact
_LN2_LOW = math.log(2) - _LN2_HIGH
_EXP = [1 / math.factorial(power) for power in range(7)]  # errs by 1.2e-7 within ln 2 / 2 of zero
_EXP2 = (1.0000001, 0.69314694, 0.24022122, 0.055507425, 0.009675465, 0.0013266975)
_ROUGH_EXP2 = (0.99992807, 0.69326099, 0.24261112, 0.055171667)
_ERF_ABOVE = (1.12837915, 0.190594713, 0.0527694281, 0.00377259202, 0.000284844622, 2.04602203e-06)
_ERF_BELOW = (1.0, 0.502242897, 0.11418312, 0.0149832818, 0.0011638682, 3.80477759e-05)
_ROOT_OF_TAIL = (
    0.957603339,
    -0.0477563933,
    -0.0178390683,
    -0.00130125525,
    0.000632147415,
    -2.767976e-05,
    -1.98599101e-06,
)


def in_lockstep(function: Callable[[Vec], Vec], values: Sequence[Vec]) -> Iterator[Vec]:
    """`function` of each, a few at a time as if they were one."""
    code, lanes = values[0].code, values[0].code.lanes
    for offset, _, count in code.runs(len(values) * lanes):
        joined = Bits.joined([value.to_bits() for value in values[offset // lanes :][:count]])
        with code.widened(count):
            result = function(joined.to_vec())
        yield from (result.shuffle(range(i * lanes, (i + 1) * lanes)) for i in range(count))


def transposed(rows: Sequence[Vec]) -> list[Vec]:
    """Of a square of vectors, by exchanging ever smaller blocks across its diagonal."""
    square, code = list(rows), rows[0].code
    lanes = size = code.lanes
    while size := size // 2:
        upper = [lanes + lane - size if lane & size else lane for lane in range(lanes)]
        lower = [lanes + lane if lane & size else lane + size for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & size):
            pair = square[row].ir, square[row + size].ir
            square[row], square[row + size] = (
                Vec(code, code.shuffle(*pair, half)) for half in (upper, lower)
            )
    return square


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Lowest power first."""
    result = Vec.of(x.code, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _estimate(x: Vec, function: str) -> Vec:
    """AVX-512's "rcp" or "rsqrt", good to 14 bits and many times faster than dividing."""
    parts = [x.to_bits().shuffle(range(first, first + 16)) for first in range(0, x.code.lanes, 16)]
    name, whole = f"llvm.x86.avx512.{function}14.ps.512", I16(-1)
    return Bits.joined(
        [Bits(x.code, x.code.call(name, p.ir.type, p.ir, p.ir, whole)) for p in parts]
    ).to_vec()


def _refined_inverse(x: Vec) -> Vec:
    """ARMv7's NEON cannot divide. Its estimate has 8 bits, and each of Newton's steps doubles them."""

    def inverse(part: Bits) -> Bits:
        estimate = part.instruction("arm.neon.vrecpe.v4f32", part)
        for _ in range(2):
            estimate = estimate.apply("fmul", part.instruction("arm.neon.vrecps.v4f32", part, estimate))
        return estimate

    firsts = range(0, x.code.lanes, 4)
    return Bits.joined([inverse(x.to_bits().shuffle(range(first, first + 4))) for first in firsts]).to_vec()


def _over(x: Vec | None, y: Vec) -> Vec:
    """x / y, or 1 / y."""
    if y.code.isa.architecture == "armv7":
        inverse = _refined_inverse(y)
    elif y.code.may_estimate:
        inverse = _estimate(y, "rcp")
    else:
        return 1 / y if x is None else x / y
    return inverse if x is None else x * inverse


def _exp_parts(x: Vec, bias: int = 0) -> tuple[Vec, Vec]:
    """(2^(n + bias), r) where x = n ln 2 + r. The caller sees to it that the first is zero or normal."""
    rounded = x.fma(1 / math.log(2), _ROUNDER)
    n = rounded - _ROUNDER
    return rounded.on_bits(("add", 127 + bias), ("shl", 23)), n.fma(-_LN2_LOW, n.fma(-_LN2_HIGH, x))


def exp(x: Vec) -> Vec:
    """Results below 1.7e-38 are zero. Half the power of two is taken, since 2^128 is no float32."""
    half_power, r = _exp_parts(x.clamp(-87.5, 89.0), bias=-1)
    return half_power * polynomial(r, [2 * term for term in _EXP])


def _exp2_parts(t: Vec) -> tuple[Vec, Vec]:
    """(2^f, 2^n) where t = n + f lies in -127..128, at whose ends the second is zero and infinite.

    A least-squares polynomial gives the first within 2e-7 for |f| <= 1/2; the rough one, within 8e-5.
    """
    rounded = t + (_ROUNDER + 127)
    fraction = polynomial(t - (rounded - (_ROUNDER + 127)), _ROUGH_EXP2 if t.code.may_estimate else _EXP2)
    return fraction, rounded.on_bits(("shl", 23))


def exp_of_negative(x: Vec) -> Vec:
    """Less work than `exp`, for an error that grows to 5e-6 as the result vanishes."""
    fraction, power = _exp2_parts((x * (1 / math.log(2))).at_least(-127.0))
    return fraction * power


def _one_plus_exp(x: Vec, factor: float) -> Vec:
    """1 + e^(factor x), for the denominators of sigmoid and its relatives."""
    fraction, power = _exp2_parts((x * (factor / math.log(2))).clamp(-127.0, 128.0))
    return fraction.fma(power, 1)


def _expm1(x: Vec) -> Vec:
    """For what levels off, or is not used, above 20."""
    power, r = _exp_parts(x.clamp(-40.0, 40.0))
    return power.fma(polynomial(r, _EXP[1:]) * r, power - 1)


def _twice_atanh(z: Vec, terms: int) -> Vec:
    """ln((1 + z) / (1 - z))"""
    return z * polynomial(z * z, [2 / (2 * term + 1) for term in range(terms)])


def _log(x: Vec) -> Vec:
    """x = 2^n m with m within sqrt(2) of 1; the series for ln m errs by 1e-9."""
    root_half = 0x3F3504F3
    n = x.on_bits(("sub", root_half), ("ashr", 23), as_number=True)
    m = x.on_bits(("sub", root_half), ("and_", 0x7FFFFF), ("add", root_half))
    result = n.fma(math.log(2), _twice_atanh((m - 1) / (m + 1), 5))
    return (x > 0).pick((x < math.inf).pick(result, x), (x >= 0).pick(-math.inf, math.nan))


def _softplus(x: Vec) -> Vec:
    """The series gives ln(1 + e) without losing a small e."""
    e = exp(-abs(x))
    return x.at_least(0) + _twice_atanh(e / (e + 2), 7)


def _erf(x: Vec) -> Vec:
    """A minimax quotient of polynomials, with a relative error of 3e-7. It passes 1 just beyond 4."""
    x = x.clamp(-4.2, 4.2)
    square = x * x
    return (x * polynomial(square, _ERF_ABOVE) / polynomial(square, _ERF_BELOW)).clamp(-1, 1)


def _gelu(x: Vec) -> Vec:
    """relu(x) less |x| times the normal distribution's tail, within 8e-7 and without a division.

    The tail's sixteenth root is so smooth that a short polynomial fits it.
    """
    distance = abs(x).at_most(5.6)
    tail = polynomial(distance, _ROOT_OF_TAIL)
    for _ in range(4):
        tail = tail * tail
    return (-distance).fma(tail, x.at_least(0))


def _tanh(x: Vec) -> Vec:
    grown = _expm1(x * 2)
    return grown / (grown + 2)


def _mish(x: Vec) -> Vec:
    """tanh(ln(1 + e)) is n / (n + 2) with n = e (e + 2)."""
    e = exp(x.at_most(20))
    n = e * (e + 2)
    return x * _over(n, n + 2)


def _stair(x: Vec) -> Vec:
    half = (x * 0.5).floor()
    return half + (half.fma(-2, x) - 1).at_least(0)


def pow_(x: Vec, y: Vec) -> Vec:
    """With C's rules for negative bases, zeros and infinities."""
    magnitude = (y.equals(0) | (abs(x).equals(1) & ~y.is_nan()) | x.equals(1)).pick(1, exp(_log(abs(x)) * y))
    is_whole, is_even = (each.rounded().equals(each) for each in (y, y * 0.5))
    signed = (is_whole & ~is_even).pick(magnitude.with_sign_of(x), magnitude)
    return ((x < 0) & (x > -math.inf) & ~is_whole).pick(math.nan, signed)


def from_c(name: str, *operands: Vec) -> Vec:
    """The C library's function, lane by lane: for what is rare in networks, and hard to get exact."""
    code, result = operands[0].code, operands[0].ir
    for lane in map(I32, range(code.lanes)):
        scalars = (code.builder.extract_element(operand.ir, lane) for operand in operands)
        result = code.builder.insert_element(result, code.call_c(f"{name}f", F32, *scalars), lane)
    return Vec(code, result)


def _in_c(name: str) -> Callable[[Vec, float, float], Vec]:
    return lambda x, a, b: from_c(name, x)


def mod(x: Vec, y: Vec) -> Vec:
    """With the divisor's sign."""
    rest = from_c("fmod", x, y)
    return (((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))).pick(rest + y, rest).with_sign_of(y)


def _power(x: Vec, exponent: float) -> Vec:
    if exponent == -0.75 and x.code.may_estimate:
        root = _estimate(x, "rsqrt")
        return root * root * _estimate(root, "rsqrt")
    if exponent < 0:
        return 1 / _power(x, -exponent) if exponent % 1 else _power(1 / x, -exponent)
    if exponent == 0.5:
        return x.sqrt()
    if exponent == 0.75:  # local response normalisation's
        return x.sqrt() * x.sqrt().sqrt()
    if exponent % 1:
        return pow_(x, Vec.of(x.code, exponent))
    if exponent <= 1:
        return x if exponent else Vec.of(x.code, 1)
    half = _power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


def _bent(x: Vec, low: float, high: float, inner_slope: float, outer_slope: float, at_zero: float) -> Vec:
    inside = x.clamp(low, high)
    return (x - inside).fma(outer_slope, inside.fma(inner_slope, at_zero))


ACTIVATIONS: dict[str, Callable[[Vec, float, float], Vec]] = {
    "affine": lambda x, a, b: x.fma(a, b),
    "relu": lambda x, a, b: x.at_least(0),
    "leaky": lambda x, a, b: x.at_least(x * a) if 0 < a <= 1 else (x > 0).pick(x, x * a),
    "clip": lambda x, a, b: x.clamp(a, b),
    "ramp": lambda x, a, b: x.fma(0.1, x.at_least(0)),
    "elu": lambda x, a, b: (x >= 0).pick(x, _expm1(x) * a) * b,
    "sigmoid": lambda x, a, b: _over(None, _one_plus_exp(x, -1)),
    "loggy": lambda x, a, b: _tanh(x * 0.5),
    "tanh": lambda x, a, b: _tanh(x),
    "swish": lambda x, a, b: _over(x, _one_plus_exp(x, -1)),
    "softplus": lambda x, a, b: _softplus(x),
    "mish": lambda x, a, b: _mish(x),
    "gelu": lambda x, a, b: _gelu(x),
    "gelu_tanh": lambda x, a, b: _over(x, _one_plus_exp(x * (x * x).fma(0.03567741, 0.7978846), -2)),
    "hard_sigmoid": lambda x, a, b: x.fma(a, b).clamp(0, 1),
    "hard_swish": lambda x, a, b: x * x.fma(a, b).clamp(0, 1),
    "lhtan": lambda x, a, b: _bent(x, 0, 1, 1, 0.001, 0),
    "plse": lambda x, a, b: _bent(x, -4, 4, 0.125, 0.01, 0.5),
    "stair": lambda x, a, b: _stair(x),
    "abs": lambda x, a, b: abs(x),
    "erf": lambda x, a, b: _erf(x),
    "exp": lambda x, a, b: exp(x),
    "log": lambda x, a, b: _log(x),
    "sqrt": lambda x, a, b: x.sqrt(),
    "power": lambda x, a, b: _power(x, a),
    "round": lambda x, a, b: x.rounded(),
    "floor": lambda x, a, b: x.floor(),
    "ceil": lambda x, a, b: -(-x).floor(),
    "trunc": lambda x, a, b: abs(x).floor().with_sign_of(x),
    "sign": lambda x, a, b: (x > 0).pick(1, (x < 0).pick(-1, x)),
    **{name: _in_c(name) for name in ("expm1", "log1p", "sin", "cos", "tan", "sinh", "cosh")},
    **{name: _in_c(name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
}

# A few instructions each. The others are long chains, which would leave the CPU idle one at a time.
CHEAP = frozenset({"affine", "relu", "leaky", "clip", "ramp", "abs", "hard_sigmoid", "hard_swish", "round"})


def _on_grid(x: Vec, grid: Grid) -> Vec:
    steps = (x * multiplier(grid)).clamp(grid.low - grid.zero, grid.high - grid.zero)
    return (steps + _ROUNDER - _ROUNDER) * (1 / grid.scale)


def activation_of(activation: Activation, x: Vec) -> Vec:
    return ACTIVATIONS[activation.kind](x, activation.alpha, activation.beta)


def activate(activation: Activation | Quantize | None, values: Sequence[Vec]) -> Iterator[Vec]:
    """Emits each result only when it is asked for, so that it can be stored before the next is made."""
    if activation is None:
        yield from values
        return
    if isinstance(activation, Quantize):
        yield from (_on_grid(value, activation.grid) for value in values)
        return
    function = functools.partial(activation_of, activation)
    is_cheap = activation.kind in CHEAP
    yield from map(function, values) if is_cheap else in_lockstep(function, values)
