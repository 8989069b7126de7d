"""The ONNX operators that we read. What is not declared here is refused, so nothing is ever ignored."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netlap_engine.formats.onnx.reading.context import Context, Value

Translate = Callable[[Context], Value | Sequence[Value]]
ANY = None  # every value of an attribute is supported


@dataclass(frozen=True)
class Operator:
    translate: Translate
    attributes: Mapping[str, Collection[Any] | None]  # the supported values of each
    inputs: int | None  # how many are understood; None for any number
    outputs: int | None  # how many it makes; None for as many as the node has


TRANSLATED: dict[str, Operator] = {}  # into nodes, which are evaluated at once if every input is known
FOLDED: dict[str, Operator] = {}  # computed by NumPy in any data type, and preferred if every input is known
CONTROL_FLOW = ("If", "Loop", "Scan")  # never folded whole, since their subgraphs read more than their inputs
SIZED_BY_DATA = ("Compress", "NonMaxSuppression", "NonZero", "Unique")  # these begin a model's tail
# Of later inputs, only the shape or type matters.
NEEDED_INPUTS = {"Shape": 0, "Size": 0, "EyeLike": 0, "CastLike": 1}


def _registrar(table: dict[str, Operator]) -> Callable[..., Callable[[Translate], Translate]]:
    def declare(
        *types: str,
        inputs: int | None = 1,
        outputs: int | None = 1,
        **attributes: Collection[Any] | None,
    ) -> Callable[[Translate], Translate]:
        def register(translate: Translate) -> Translate:
            table.update(dict.fromkeys(types, Operator(translate, attributes, inputs, outputs)))
            return translate

        return register

    return declare


translates = _registrar(TRANSLATED)
folds = _registrar(FOLDED)
