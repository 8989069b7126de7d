"""Operators on known tensors of any type: the arithmetic of shapes, indices, masks and anchor grids."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from netlap_engine.formats.constants import Known
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, folds
from netlap_engine.formats.onnx.reading.tensors import numpy_type, widened
from netlap_engine.ops.checks import require


def _divide(a: Known, b: Known) -> Any:
    if a.dtype.kind == "f":
        return a / b
    require(bool(b.all()), "it divides an integer by zero")
    return (a - np.fmod(a, b)) // b  # towards zero


_UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.abs,
    "Ceil": np.ceil,
    "Cos": np.cos,
    "Floor": np.floor,
    "Neg": np.negative,
    "Not": np.logical_not,
    "Round": np.rint,
    "Sign": np.sign,
    "Sin": np.sin,
}
_BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "And": np.logical_and,
    "Div": _divide,
    "Equal": np.equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Max": np.maximum,
    "Min": np.minimum,
    "Mul": np.multiply,
    "Or": np.logical_or,
    "Pow": lambda a, b: np.asarray(np.power(a, b)).astype(a.dtype),
    "Sub": np.subtract,
    "Xor": np.logical_xor,
}
_REDUCTIONS: dict[str, np.ufunc] = {
    "ReduceMax": np.maximum,
    "ReduceMin": np.minimum,
    "ReduceProd": np.multiply,
    "ReduceSum": np.add,
}


def _operands(node: Context) -> list[Known]:
    """All inputs, about to be broadcast together."""
    arrays = [node.known(index) for index in range(node.count)]
    node.budget.spend(np.broadcast_shapes(*(array.shape for array in arrays)))
    return list(map(widened, arrays))


@folds(*_UNARY)
def _unary(node: Context) -> Any:
    return _UNARY[node.operation.type](*_operands(node))


@folds(*_BINARY, inputs=None)
def _binary(node: Context) -> Any:
    return functools.reduce(_BINARY[node.operation.type], _operands(node))


@folds("Mod", inputs=2, fmod=(0, 1))
def _mod(node: Context) -> Any:
    return (np.fmod if node["fmod"] else np.mod)(*_operands(node))


@folds("Where", inputs=3)
def _where(node: Context) -> Any:
    return np.where(*_operands(node))


@folds("Clip", inputs=3)
def _clip(node: Context) -> Any:
    node.budget.spend(node.shape())
    result = widened(node.known(0))
    for index, bound in ((1, np.maximum), (2, np.minimum)):
        if node.has(index):
            result = bound(result, node.known(index).reshape(()))
    return result


@folds("Constant", value=ANY, value_float=ANY, value_floats=ANY, value_int=ANY, value_ints=ANY)
def _constant(node: Context) -> Known:
    require(len(node.operation.attributes) == 1, "it must have exactly one value")
    ((name, value),) = node.operation.attributes.items()
    return np.asarray(value, None if name == "value" else np.float32 if "float" in name else np.int64)


@folds("ConstantOfShape", value=ANY)
def _constant_of_shape(node: Context) -> Known:
    shape = node.integers(0) or []
    node.budget.spend(shape)
    return np.broadcast_to(node.get("value", np.float32(0)).reshape(()), shape)


@folds("Shape", start=ANY, end=ANY)
def _shape(node: Context) -> Known:
    return np.array(node.shape()[node.get("start") : node.get("end")], np.int64)


@folds("Size")
def _size(node: Context) -> Known:
    return np.array(math.prod(node.shape()), np.int64)


@folds("Range", inputs=3, stash_type=ANY)
def _range(node: Context) -> Any:
    start, limit, step = (array.reshape(()) for array in _operands(node))
    require(bool(step), "its step is 0")
    count = max(math.ceil((limit.item() - start.item()) / step.item()), 0)
    node.budget.spend([count])
    return (start + np.arange(count) * step).astype(start.dtype)


@folds("Cast", "CastLike", inputs=2, to=ANY, saturate=ANY, round_mode=ANY)  # the last two are for float8
def _cast(node: Context) -> Known:
    values = node.known(0)
    if node.operation.type == "Cast":
        dtype = numpy_type(node["to"])
    elif node.is_known(1) and node.known(1).dtype != np.float16:  # which may stand for float32
        dtype = node.known(1).dtype
    else:
        dtype = np.dtype(node.dtype(1))
    if values.dtype == dtype or (values.dtype == np.float16 and dtype == np.float32):
        return values  # half-precision weights stay in the file, and are widened as they are read
    node.budget.spend(values.shape)
    return values.astype(dtype)


@folds(*_REDUCTIONS, inputs=2, axes=ANY, keepdims=(0, 1), noop_with_empty_axes=(0, 1))
def _reduce(node: Context) -> Any:
    node.budget.spend(node.shape())
    values = widened(node.known(0))
    axes = tuple(node.integers(1, "axes") or ()) or (() if node.get("noop_with_empty_axes") else None)
    return _REDUCTIONS[node.operation.type].reduce(
        values, axes, values.dtype, keepdims=bool(node["keepdims"])
    )


@folds("Trilu", inputs=2, upper=(0, 1))
def _triangle(node: Context) -> Any:
    node.budget.spend(node.shape())
    return (np.triu if node["upper"] else np.tril)(node.known(0), int(node.number(1, 0)))


@folds("Gather", inputs=2, axis=ANY)
def _gather(node: Context) -> Any:
    axis = node.axis(node["axis"])
    node.budget.spend((*node.shape()[:axis], *node.shape(1), *node.shape()[axis + 1 :]))
    return node.known(0).take(node.known(1), axis)


@folds("EyeLike", dtype=ANY, k=ANY)
def _eye(node: Context) -> Known:
    require(len(node.shape()) == 2, "it needs a matrix")
    node.budget.spend(node.shape())
    dtype = numpy_type(node["dtype"]) if node.get("dtype") else np.dtype(node.dtype())
    return np.eye(node.shape()[0], node.shape()[1], node["k"], dtype)


@folds("Expand", inputs=2)
def _expand(node: Context) -> Known:
    shape = np.broadcast_shapes(node.shape(), tuple(node.integers(1) or ()))
    node.budget.spend(shape)
    return np.broadcast_to(node.known(0), shape)
