"""Darknet's activation names."""

from netlap_engine import ops
from netlap_engine.errors import nearest
from netlap_engine.formats.darknet.context import Context
from netlap_engine.formats.darknet.forks import ALEXEYAB_ACTIVATIONS, PJREDDIE
from netlap_engine.graph import GraphBuilder
from netlap_engine.ops import Activation

POINTWISE = {
    **{name: Activation(name) for name in ("relu", "loggy", "tanh", "ramp", "lhtan", "plse", "stair")},
    **{name: Activation(name) for name in ("swish", "mish")},
    "logistic": Activation("sigmoid"),
    "leaky": Activation("leaky", 0.1),
    "revleaky": Activation("leaky", 0.1),
    "relie": Activation("leaky", 0.01),
    "elu": Activation("elu", 1.0, 1.0),
    "selu": Activation("elu", 1.6732, 1.0507),
    "hardtan": Activation("clip", -1.0, 1.0),
    "relu6": Activation("clip", 0.0, 6.0),
    "hard_mish": Activation("hard_swish", 0.5, 1.0),
    "gelu": Activation("gelu_tanh"),
}
_KNOWN = {"linear", *POINTWISE, *ALEXEYAB_ACTIVATIONS}


def activate(layer: Context, x: str, default: str) -> str:
    """Apply the section's activation to `x`."""
    section = layer.section
    name = section.text("activation", default)
    if name not in _KNOWN or (layer.fork == PJREDDIE and name in ALEXEYAB_ACTIVATIONS):
        hint = "" if name in _KNOWN else nearest(name, sorted(_KNOWN))
        section.warn(
            "activation", f"{layer.fork}'s fork has no activation {name[:40]!r}; like it, we use relu{hint}"
        )
        name = "relu"
    elif name != "relu" and "activation" in section and section.options["activation"].commented:
        section.warn("activation", f"using {name}; Darknet would trip over the comment and use relu")
    if name == "linear":
        return x
    if name in POINTWISE:
        return layer.graph.add(POINTWISE[name], x)
    return _normalise_channels(layer.graph, x, name)


def _normalise_channels(graph: GraphBuilder, x: str, name: str) -> str:
    if name.endswith("maxval"):
        x = graph.add(ops.Binary("sub"), x, graph.add(ops.Reduce("max", (0,)), x))
    shares = graph.add(Activation("exp" if "softmax" in name else "relu"), x)
    total = graph.add(Activation("affine", 1.0, 1e-4), graph.add(ops.Reduce("sum", (0,)), shares))
    return graph.add(ops.Binary("div"), shares, total)
