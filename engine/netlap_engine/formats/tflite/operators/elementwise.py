"""Activations and arithmetic. They work in whatever axis order their operands have."""

from netlap_engine.formats import small_operands
from netlap_engine.formats.tflite.context import ACTIVATIONS, Context
from netlap_engine.formats.tflite.registry import translates
from netlap_engine.formats.tflite.values import Computed, Value
from netlap_engine.ops import Activation

_PLAIN = {
    **{name: Activation(name.lower()) for name in ("ABS", "EXP", "LOG", "SQRT", "TANH")},
    **dict(zip(("RELU", "RELU_N1_TO_1", "RELU6"), ACTIVATIONS.values(), strict=True)),
    "RELU_0_TO_1": Activation("clip", 0.0, 1.0),
    "ELU": Activation("elu", 1.0, 1.0),
    "HARD_SWISH": Activation("hard_swish", 1 / 6, 0.5),
    "LOGISTIC": Activation("sigmoid"),
    "NEG": Activation("affine", -1.0),
    "RSQRT": Activation("power", -0.5),
}
_BINARY = {"ADD": "add", "SUB": "sub", "MUL": "mul", "DIV": "div", "MAXIMUM": "max", "MINIMUM": "min"}


def _mapped(node: Context, activation: Activation) -> Computed:
    order = node.order(0)
    return Computed(node.graph.add(activation, node.tensor(0, order)), order)


@translates(*_PLAIN)
def _plain(node: Context) -> Computed:
    return _mapped(node, _PLAIN[node.operation.type])


@translates("LEAKY_RELU")
def _leaky_relu(node: Context) -> Computed:
    return _mapped(node, Activation("leaky", node["alpha"]))


@translates("GELU")
def _gelu(node: Context) -> Computed:
    return _mapped(node, Activation("gelu_tanh" if node["approximate"] else "gelu"))


@translates("PRELU")
def _prelu(node: Context) -> Computed:
    order = node.order(0, 1)
    x, key = node.tensor(0, order), (node.constant(1).key, order)
    return Computed(small_operands.prelu(node.graph, x, node.known(1, order), key), order)


@translates("DEQUANTIZE", "DENSIFY")
def _as_it_is(node: Context) -> Value:
    return node.value(0)


@translates(*_BINARY)
def _arithmetic(node: Context) -> Computed:
    kind, order = _BINARY[node.operation.type], node.order(0, 1)
    constant, result = int(node.is_known(1)), None
    if node.is_known(constant) and not node.is_known(1 - constant):
        x, values = node.tensor(1 - constant, order), node.known(constant, order)
        key = node.constant(constant).key
        result = small_operands.with_small_constant(
            node.graph, kind, x, values, key, constant_first=not constant
        )
    return Computed(
        node.activated(result or node.combine(kind, node.tensor(0, order), node.tensor(1, order))), order
    )
