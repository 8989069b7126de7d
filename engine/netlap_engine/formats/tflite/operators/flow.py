"""Operators that call subgraphs, which are spelled out in their place."""

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import Result, translates
from netlap_engine.formats.tflite.values import Constant, Value
from netlap_engine.ops.checks import require


def _arguments(node: Context, first: int = 0) -> list[Value]:
    return [node.value(index) for index in range(first, node.count)]


@translates("STABLEHLO_COMPOSITE")
def _composite(node: Context) -> list[Result]:
    return [*node.call(node["decomposition_subgraph_index"], _arguments(node))]


@translates("IF")
def _if(node: Context) -> list[Result]:
    branches = node["then_subgraph_index"], node["else_subgraph_index"]
    if node.is_known(0):
        return [*node.call(branches[not node.number(0)], _arguments(node, 1))]
    condition = node.reshape(node.tensor(), ())
    yes, no = (node.call(branch, _arguments(node, 1)) for branch in branches)
    if [*map(node.shape_of, yes)] != [*map(node.shape_of, no)]:
        raise UnsupportedError("its condition is computed, and its branches differ in shape")
    return [
        node.graph.add(ops.Where(), condition, *map(node.tensor_of, pair))
        for pair in zip(yes, no, strict=True)
    ]


@translates("WHILE")
def _while(node: Context) -> list[Result]:
    values = _arguments(node)
    while _goes_on(node, values):
        values = node.call(node["body_subgraph_index"], values)
    return [*values]


def _goes_on(node: Context, values: list[Value]) -> bool:
    answers = node.call(node["cond_subgraph_index"], values)
    require(len(answers) == 1, "its condition must be one tensor")
    if not isinstance(answers[0], Constant):
        raise UnsupportedError("how often it runs depends on the values of inputs; give those as constants")
    return bool(node.values_of(answers[0]).any())
