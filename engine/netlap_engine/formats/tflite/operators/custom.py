"""Custom operators: their options, and those that users register."""

import struct
from collections.abc import Callable
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from netlap_engine.errors import ModelError
from netlap_engine.formats import custom
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.registry import Operator, Result

_Option = TypeVar("_Option")


def custom_options(node: Context) -> dict[str, Any]:
    """By custom they are a FlexBuffers map, of which we read the numbers, texts and lists of those."""
    if not (data := node.operation.custom_options):
        return {}
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        keys, values = entries.Keys, entries.Values
        return {keys[index].AsKey: _plain(values[index], len(data)) for index in range(len(entries))}
    except (struct.error, ValueError, TypeError, LookupError, OverflowError, AssertionError):
        raise ModelError("its options are not a FlexBuffers map, or are damaged") from None


def option(node: Context, name: str, kind: Callable[[Any], _Option], default: object = None) -> _Option:
    value = custom_options(node).get(name, default)
    try:
        return kind(value)
    except (TypeError, ValueError, OverflowError):
        raise ModelError(f"its option {name} is missing, or of the wrong kind") from None


def _plain(entry: Any, most: int) -> Any:
    """Nested vectors are left out, since a few bytes of them can describe a tree of any size."""
    if entry.IsVector or entry.IsTypedVector or entry.IsFixedTypedVector:
        if entry.IsMap or not most:
            return None
        items = (
            entry.AsVector
            if entry.IsVector
            else entry.AsTypedVector
            if entry.IsTypedVector
            else entry.AsFixedTypedVector
        )
        return [_plain(items[index], 0) for index in range(min(len(items), most))]
    return entry.Value


def _registered(node: Context) -> list[Result]:
    inputs, operation = [node.tensor(index) for index in range(node.count) if node.has(index)], node.operation
    attributes = {**operation.options, **custom_options(node)}
    return [*custom.add(node.graph, operation.type, inputs, attributes, len(operation.outputs))]


REGISTERED = Operator(_registered, moves=False, reads_shapes=False)
