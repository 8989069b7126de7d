"""Reductions, softmax, and the normalisations that are made of them."""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, folds, translates
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require, require_axis
from netlap_engine.ops.reduction import LOWEST


def _reduced(node: Context, kind: str, x: str, axes: tuple[int, ...]) -> str:
    """`kind` is what follows "Reduce" in an operator's name."""
    match kind:
        case "Min" | "Max" if node.graph.dtype(x) == "bool":
            return node.cast(_reduced(node, kind, node.cast(x, "uint8"), axes), "bool")
        case "L1" if node.graph.dtype(x) != "float32":
            return _reduced(
                node, "Sum", node.combine("max", x, node.combine("sub", node.like(x, 0), x)), axes
            )
        case "L2" | "LogSum" | "LogSumExp" if (dtype := node.graph.dtype(x)) != "float32":
            return node.cast(_reduced(node, kind, node.cast(x), axes), dtype)
        case "LogSum":
            return node.apply("log", _reduced(node, "Sum", x, axes))
        case "LogSumExp":
            top = node.apply("clip", _reduced(node, "Max", x, axes), LOWEST, -LOWEST)
            return node.combine(
                "add", _reduced(node, "LogSum", node.apply("exp", node.combine("sub", x, top)), axes), top
            )
        case "Min" if node.graph.dtype(x) == "float32":  # every back end has the maximum
            return node.apply("affine", _reduced(node, "Max", node.apply("affine", x, -1.0), axes), -1.0)
        case "L1":
            return _reduced(node, "Sum", node.apply("abs", x), axes)
        case "L2":
            return node.apply("sqrt", _reduced(node, "SumSquare", x, axes))
        case "SumSquare":
            return _reduced(node, "Sum", node.combine("mul", x, x), axes)
    return node.graph.add(ops.Reduce(kind.lower(), axes), x) if axes else x


@translates(
    *(
        f"Reduce{kind}"
        for kind in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "Prod", "LogSum", "LogSumExp")
    ),
    inputs=2,
    axes=ANY,
    keepdims=(0, 1),
    noop_with_empty_axes=(0, 1),
)
def _reduce(node: Context) -> str:
    shape = node.shape()
    otherwise = () if node.get("noop_with_empty_axes") else range(len(shape))
    axes = tuple(sorted(node.axes(node.integers(1, "axes") or otherwise)))
    result = _reduced(node, node.operation.type.removeprefix("Reduce"), node.tensor(), axes)
    if node["keepdims"]:
        return result
    return lowering.reshape(node.graph, result, tuple(n for axis, n in enumerate(shape) if axis not in axes))


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Context) -> str:
    kind = "Max" if node.operation.type == "GlobalMaxPool" else "Mean"
    return _reduced(node, kind, node.tensor(), tuple(range(2, len(node.shape()))))


def _norm(node: Context, x: str, axes: tuple[int, ...]) -> str:
    require(node["p"] >= 1, f"p is {node['p']}; it must be 1 or more")
    if node["p"] in (1, 2):
        return _reduced(node, f"L{node['p']}", x, axes)
    return node.apply(
        "power",
        _reduced(node, "Sum", node.apply("power", node.apply("abs", x), node["p"]), axes),
        1 / node["p"],
    )


@translates("GlobalLpPool", p=ANY)
def _global_norm(node: Context) -> str:
    return _norm(node, node.tensor(), tuple(range(2, len(node.shape()))))


@translates("LpNormalization", axis=ANY, p=(1, 2))
def _unit_length(node: Context) -> str:
    x = node.tensor()
    norm = _norm(node, x, (node.axis(node["axis"]),))
    return node.combine("div", x, node.apply("clip", norm, float(np.finfo(np.float32).tiny), -LOWEST))


@translates("Softmax", "LogSoftmax", axis=ANY)
def _softmax(node: Context) -> str:
    shape, axis, x = node.shape(), node.axis(node["axis"]), node.tensor()
    if node.opset < 13:  # it spanned all the axes from this one on
        x = lowering.reshape(node.graph, x, (*shape[:axis], math.prod(shape[axis:])))
    if node.operation.type == "Softmax":
        x = node.graph.add(ops.Softmax(axis), x)
    else:
        x = node.combine("sub", x, _reduced(node, "Max", x, (axis,)))
        x = node.combine("sub", x, node.apply("log", _reduced(node, "Sum", node.apply("exp", x), (axis,))))
    return lowering.reshape(node.graph, x, shape)


@translates("BatchNormalization", inputs=5, epsilon=ANY, momentum=ANY)  # for training only
def _batch_norm(node: Context) -> str:
    roles = ("scale", "bias", "mean", "variance")
    weights = {role: node.weight(index) for index, role in enumerate(roles, 1)}
    return node.graph.add(ops.BatchNorm(node["epsilon"], axis=1), node.tensor(), weights=weights)


@folds("BatchNormalization", inputs=5, epsilon=ANY, momentum=ANY, training_mode=(0, 1))
def _batch_norm_of_weights(node: Context) -> str:
    """Networks that standardise their filters do it with a batch norm in training mode."""
    if not node.get("training_mode"):
        return str(_batch_norm(node))
    require_axis(1, node.shape())
    swap = ops.Transpose((1, 0, *range(2, len(node.shape()))))
    x = lowering.standardise(
        node.graph, node.graph.add(swap, node.tensor()), node.shape()[1], node["epsilon"]
    )
    return _per_channel(node, node.graph.add(swap, x))


def _per_channel(node: Context, x: str, repeats: int = 1) -> str:
    scale, bias = (node.weight(i, f"{repeats} times", lambda values: values.repeat(repeats)) for i in (1, 2))
    return node.graph.add(ops.Affine(1), x, weights={"scale": scale, "bias": bias})


@translates("InstanceNormalization", "GroupNormalization", inputs=3, epsilon=ANY, num_groups=ANY)
def _group_norm(node: Context) -> str:
    require_axis(1, node.shape())
    batch, channels = node.shape()[:2]
    groups = node.get("num_groups", channels)
    require(groups >= 1 and channels % groups == 0, f"{groups} groups do not divide {channels} channels")
    x = lowering.standardise(node.graph, node.tensor(), batch * groups, node["epsilon"])
    return _per_channel(node, x, channels // groups if node.opset < 21 else 1)  # it had a scale per group


@translates("LayerNormalization", inputs=3, axis=ANY, epsilon=ANY)
def _layer_norm(node: Context) -> str:
    shape, axis = node.shape(), node.axis(node["axis"])
    if not all(node.is_known(index) for index in (1, 2) if node.has(index)):
        x = lowering.standardise(node.graph, node.tensor(), math.prod(shape[:axis]), node["epsilon"])
        x = node.combine("mul", x, node.tensor(1))
        return node.combine("add", x, node.tensor(2)) if node.has(2) else x
    weights = {}
    for index, role in ((1, "scale"), (2, "bias"))[: 2 if node.has(2) else 1]:
        given = node.shape(index)
        if len(given) > len(shape) - axis or any(
            size not in (1, wanted) for size, wanted in zip(given[::-1], shape[::-1], strict=False)
        ):
            raise UnsupportedError(
                f"its {role} must span {format_shape(shape[axis:])}, not {format_shape(given)}"
            )
        spread = f"over {shape[axis:]}"
        weights[role] = node.weight(index, spread, lambda v: np.broadcast_to(v, shape[axis:]).reshape(-1))
    x = lowering.reshape(node.graph, node.tensor(), (*shape[:axis], math.prod(shape[axis:])))
    return lowering.reshape(
        node.graph, node.graph.add(ops.LayerNorm(node["epsilon"]), x, weights=weights), shape
    )


@translates("RMSNormalization", inputs=2, axis=ANY, epsilon=ANY)
def _rms_norm(node: Context) -> str:
    x, axes = node.tensor(), tuple(range(node.axis(node["axis"]), len(node.shape())))
    x = lowering.rms_norm(node.graph, x, axes, node["epsilon"])
    if node.is_known(1) and node.shape(1) == node.shape()[-1:]:
        return node.graph.add(ops.Affine(axes[-1]), x, weights={"scale": node.weight(1)})
    return node.combine("mul", x, node.tensor(1))


@translates("LRN", size=ANY, alpha=ANY, beta=ANY, bias=ANY)
def _local_response_norm(node: Context) -> str:
    require_axis(1, node.shape())
    settings = (node[name] for name in ("size", "alpha", "beta", "bias"))
    return lowering.local_response_norm(node.graph, node.tensor(), 1, *settings)
