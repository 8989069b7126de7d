"""Einstein's summation, as transposes, sums and matrix products."""

import functools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from netlap_engine import ops
from netlap_engine.formats import lowering
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import require

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_SPREAD = "0123456789+-*/=?"  # labels for the axes that an ellipsis stands for


@dataclass(frozen=True)
class _Term:
    tensor: str
    labels: str  # one for each axis


def einsum(graph: GraphBuilder, equation: str, *tensors: str) -> str:
    """`equation` is as NumPy takes it: an ellipsis, an implicit result and axes of size 1 all work."""
    operands, result = _parse(equation, [len(graph.shape(x)) for x in tensors])
    sizes = dict.fromkeys("".join(operands), 1)
    for x, labels in zip(tensors, operands, strict=True):
        for label, size in zip(labels, graph.shape(x), strict=True):
            require(1 in (size, sizes[label]) or size == sizes[label], f"its operands disagree on {label!r}")
            sizes[label] = max(size, sizes[label])
    terms = [_plain(graph, _Term(*pair)) for pair in zip(tensors, operands, strict=True)]

    def multiply(product: _Term, index: int) -> _Term:
        later = result + "".join(term.labels for term in terms[index + 1 :])
        return _product(graph, product, terms[index], later)

    last = _summed(graph, functools.reduce(multiply, range(1, len(terms)), terms[0]), result)
    ordered = _arranged(graph, last, *(label for label in result if label in last.labels))
    return lowering.reshape(graph, ordered, tuple(sizes[label] for label in result))


def _parse(equation: str, ranks: Sequence[int]) -> tuple[list[str], str]:
    text = equation.replace(" ", "")
    require(
        bool(re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text)), f"cannot read the equation {equation!r}"
    )
    left, arrow, result = text.partition("->")
    terms = left.split(",")
    require(len(terms) == len(ranks), f"{equation!r} is not for {len(ranks)} operands")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    fits = all(count == 0 or (count > 0 and "..." in term) for term, count in zip(terms, spare, strict=True))
    require(fits and max(spare) <= len(_SPREAD), f"{equation!r} does not fit its operands' axes")
    spread = _SPREAD[: max(spare)]
    if not arrow:
        result = "..." + "".join(sorted(x for x in left if x.isalpha() and left.count(x) == 1))
    result = result.replace("...", spread)
    operands = [term.replace("...", spread[len(spread) - n :]) for term, n in zip(terms, spare, strict=True)]
    is_valid = len(set(result)) == len(result) and set(result) <= set("".join(operands))
    require(is_valid, f"the result of {equation!r} has a label twice, or one of no operand")
    return operands, result


def _plain(graph: GraphBuilder, term: _Term) -> _Term:
    """Without axes of size 1, and with the diagonal of those that share a label."""
    x, shape = term.tensor, graph.shape(term.tensor)
    sizes = {label: size for label, size in zip(term.labels, shape, strict=True) if size > 1}
    if math.prod(sizes.values()) < math.prod(shape):
        require(
            shape == tuple(sizes.get(label, 1) for label in term.labels),
            f"{format_shape(shape)} is not square",
        )
        own = dict(zip(sizes, np.indices(tuple(sizes.values())), strict=True))
        places = np.ravel_multi_index([own.get(label, 0) for label in term.labels], shape)
        flat = lowering.reshape(graph, x, (math.prod(shape),))
        x = graph.add(ops.Gather(), flat, lowering.constant(graph, places, "int32"))
    return _Term(lowering.reshape(graph, x, tuple(sizes.values())), "".join(sizes))


def _summed(graph: GraphBuilder, term: _Term, kept: Collection[str]) -> _Term:
    shape, axes = graph.shape(term.tensor), tuple(i for i, x in enumerate(term.labels) if x not in kept)
    if not axes:
        return term
    total = graph.add(ops.Reduce("sum", axes), term.tensor)
    total = lowering.reshape(graph, total, tuple(size for axis, size in enumerate(shape) if axis not in axes))
    return _Term(total, "".join(label for label in term.labels if label in kept))


def _arranged(graph: GraphBuilder, term: _Term, *groups: str) -> str:
    """With an axis for each group of labels."""
    size = dict(zip(term.labels, graph.shape(term.tensor), strict=True))
    x = lowering.transpose(graph, term.tensor, [term.labels.index(label) for label in "".join(groups)])
    return lowering.reshape(graph, x, tuple(math.prod(map(size.__getitem__, group)) for group in groups))


def _product(graph: GraphBuilder, a: _Term, b: _Term, later: str) -> _Term:
    a, b = _summed(graph, a, later + b.labels), _summed(graph, b, later + a.labels)
    size = dict(zip(a.labels + b.labels, graph.shape(a.tensor) + graph.shape(b.tensor), strict=True))
    batch = "".join(x for x in a.labels if x in b.labels and x in later)
    inner = "".join(x for x in a.labels if x in b.labels and x not in later)
    rows, columns = ("".join(x for x in term.labels if x not in batch + inner) for term in (a, b))
    left, right = _arranged(graph, a, batch, rows, inner), _arranged(graph, b, batch, inner, columns)
    product = graph.add(ops.MatMul() if inner else ops.Binary("mul"), left, right)
    labels = batch + rows + columns
    return _Term(lowering.reshape(graph, product, tuple(size[label] for label in labels)), labels)
