"""Activations and arithmetic."""

from netlap_engine.formats import small_operands
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.ops import Activation
from netlap_engine.ops.reduction import LOWEST

_SAME_NAMES = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor Log Log1p Mish Relu Round Sigmoid
    Sign Sin Sinh Softplus Sqrt Tan Tanh
"""
_PLAIN = {
    **{name: Activation(name.lower()) for name in _SAME_NAMES.split()},
    "HardSwish": Activation("hard_swish", 1 / 6, 0.5),
    "Neg": Activation("affine", -1.0),
    "Reciprocal": Activation("power", -1.0),
}


@translates(*_PLAIN)
def _plain(node: Context) -> str:
    x, kind = node.tensor(), node.operation.type
    if node.dtype() == "float32" or kind not in ("Abs", "Neg", "Relu", "Sign"):
        return node.graph.add(_PLAIN[kind], x)
    zero, unsigned = node.like(x, 0), node.dtype().startswith("u")
    match kind:
        case "Abs":
            return x if unsigned else node.combine("max", x, node.combine("sub", zero, x))
        case "Sign":
            return node.combine("min", node.combine("max", x, node.like(x, unsigned - 1)), node.like(x, 1))
    return node.combine("sub" if kind == "Neg" else "max", zero, x)


@translates("LeakyRelu", alpha=ANY)
def _leaky_relu(node: Context) -> str:
    return node.apply("leaky", node.tensor(), node["alpha"])


@translates("Elu", "Selu", alpha=ANY, gamma=ANY)
def _elu(node: Context) -> str:
    return node.apply("elu", node.tensor(), node["alpha"], node.get("gamma", 1.0))


@translates("HardSigmoid", alpha=ANY, beta=ANY)
def _hard_sigmoid(node: Context) -> str:
    return node.apply("hard_sigmoid", node.tensor(), node["alpha"], node["beta"])


@translates("Softsign")
def _softsign(node: Context) -> str:
    x = node.tensor()
    return node.combine("div", x, node.apply("affine", node.apply("abs", x), 1.0, 1.0))


@translates("Gelu", approximate=("none", "tanh"))
def _gelu(node: Context) -> str:
    return node.apply("gelu_tanh" if node["approximate"] == "tanh" else "gelu", node.tensor())


@translates("Swish", alpha=ANY)
def _swish(node: Context) -> str:
    x = node.tensor()
    if node["alpha"] == 1:
        return node.apply("swish", x)
    return node.combine("mul", x, node.apply("sigmoid", node.apply("affine", x, node["alpha"])))


@translates("Clip", inputs=3)
def _clip(node: Context) -> str:
    x, bounds = node.tensor(), {index: kind for index, kind in ((1, "max"), (2, "min")) if node.has(index)}
    if node.dtype() == "float32" and all(map(node.is_known, bounds)):
        return small_operands.clamp(node.graph, x, node.number(1, LOWEST), node.number(2, -LOWEST))
    for index, kind in bounds.items():
        x = node.combine(kind, x, node.tensor_of(node.reshape(node.value(index), ())))
    return x


@translates("Pow", inputs=2)
def _power(node: Context) -> str:
    x, dtype = node.tensor(), node.dtype()
    exponent = small_operands.scalar(node.known(1), node.shape()) if node.is_known(1) else None
    if exponent is not None and dtype == "float32":
        return small_operands.power(node.graph, x, exponent)
    common = "float32" if node.dtype(1) == "float32" else dtype
    result = node.combine("pow", node.cast(x, common), node.cast(node.tensor(1), common))
    if common != dtype:  # a whole result must not be cut to the number below it
        result = node.apply("affine", result, 1 + 2**-20)
    return node.cast(result, dtype)


@translates("PRelu", inputs=2)
def _prelu(node: Context) -> str:
    x = node.tensor()
    if node.is_known(1) and node.dtype() == "float32":
        return small_operands.prelu(node.graph, x, node.known(1), node.key(1))
    return node.where(node.combine("less", x, node.like(x, 0)), node.combine("mul", x, node.tensor(1)), x)


@translates("Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", inputs=None)
def _arithmetic(node: Context) -> str:
    kind = "add" if node.operation.type in ("Sum", "Mean") else node.operation.type.lower()
    result, known = None, [index for index in range(node.count) if node.is_known(index)]
    if node.count == 2 and len(known) == 1 and node.dtype(0) == node.dtype(1) == "float32":
        (index,) = known
        operands = node.tensor(1 - index), node.known(index), node.key(index)
        result = small_operands.with_small_constant(node.graph, kind, *operands, constant_first=index == 0)
    if result is None:
        result = node.combine(kind, *map(node.tensor, range(node.count)))
    return node.apply("affine", result, 1 / node.count) if node.operation.type == "Mean" else result


@translates("Mod", inputs=2, fmod=(0, 1))
def _mod(node: Context) -> str:
    return node.combine("fmod" if node["fmod"] else "mod", node.tensor(0), node.tensor(1))
