"""The TFLite operators that we read."""

from collections.abc import Callable
from dataclasses import dataclass

from netlap_engine.formats.constants import Known
from netlap_engine.formats.tflite.context import Context
from netlap_engine.formats.tflite.values import Value

Result = Value | str | Known  # a str is a tensor of the graph, in the file's order of axes
Translate = Callable[[Context], Result | list[Result]]


@dataclass(frozen=True)
class Operator:
    translate: Translate
    moves: bool  # it only rearranges its first input, whose values stay on their grid
    reads_shapes: bool  # and no values, so that its result is known before any run


OPERATORS: dict[str, Operator] = {}


def translates(
    *types: str, moves: bool = False, reads_shapes: bool = False
) -> Callable[[Translate], Translate]:
    def register(translate: Translate) -> Translate:
        OPERATORS.update(dict.fromkeys(types, Operator(translate, moves, reads_shapes)))
        return translate

    return register
