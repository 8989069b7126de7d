"""Operators that go along axes: reductions, normalisation, running sums and ranking."""

from netlap_engine import ops
from netlap_engine.formats import lowering, small_operands
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.formats.tflite.values import Computed

_REDUCTIONS = {
    "MEAN": "mean",
    "SUM": "sum",
    "REDUCE_PROD": "prod",
    "REDUCE_MAX": "max",
    "REDUCE_MIN": "min",
    "REDUCE_ANY": "max",
    "REDUCE_ALL": "min",
}
_SMALLEST_NORM = 1e-6


@translates(*_REDUCTIONS)
def _reduce(node: Context) -> Computed:
    order, axes = node.order(0), set(map(node.axis, node.integers(1) if node.shape() else ()))
    x = node.tensor(0, order)
    if axes:
        x = lowering.cast(node.graph, x, "uint8") if node.graph.dtype(x) == "bool" else x
        op = ops.Reduce(_REDUCTIONS[node.operation.type], tuple(sorted(map(order.index, axes))))
        x = node.graph.add(op, x)
    return Computed(x, order) if node["keep_dims"] else node.without_axes(Computed(x, order), axes)


@translates("ARG_MAX", "ARG_MIN")
def _arg_max(node: Context) -> Computed:
    order, axis = node.order(0), node.axis(*node.integers(1, 1))
    x = node.tensor(0, order)
    x = lowering.cast(node.graph, x, "uint8") if node.graph.dtype(x) == "bool" else x
    found = node.graph.add(ops.ArgMax(order.index(axis), smallest=node.operation.type == "ARG_MIN"), x)
    return node.without_axes(Computed(found, order), {axis})


@translates("TOPK_V2")
def _top_k(node: Context) -> list[Result]:
    x, axis = node.tensor(), node.axis(-1)
    places = node.graph.add(ops.TopK(axis, node.integers(1, 1)[0]), x)
    return [node.graph.add(ops.GatherElements(axis), x, places), places]


@translates("CUMSUM")
def _running_sum(node: Context) -> str:
    op = ops.CumSum(node.axis(*node.integers(1, 1)), bool(node["exclusive"]), bool(node["reverse"]))
    return node.graph.add(op, node.tensor())


@translates("SOFTMAX")
def _softmax(node: Context) -> Computed:
    order = node.order(0)
    x = lowering.scaled(node.graph, node.tensor(0, order), node["beta"])
    return Computed(node.graph.add(ops.Softmax(order.index(node.axis(-1))), x), order)


@translates("LOG_SOFTMAX")
def _log_softmax(node: Context) -> str:
    graph, x, last = node.graph, node.tensor(), (node.axis(-1),)
    x = node.combine("sub", x, graph.add(ops.Reduce("max", last), x))
    return node.combine("sub", x, node.apply("log", graph.add(ops.Reduce("sum", last), node.apply("exp", x))))


@translates("L2_NORMALIZATION")
def _l2_normalization(node: Context) -> str:
    graph, x = node.graph, node.tensor()
    norm = node.apply("sqrt", graph.add(ops.Reduce("sum", (node.axis(-1),)), node.combine("mul", x, x)))
    return node.activated(
        node.combine("div", x, small_operands.clamp(graph, norm, _SMALLEST_NORM, float("inf")))
    )
