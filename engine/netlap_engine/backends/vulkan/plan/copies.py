"""Stores values in the layouts that their readers need, and takes them to and from the host.

A copy is the `elementwise` shader's sum of a value's terms, so element-wise arithmetic is planned here too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.base import Step
from netlap_engine.backends.vulkan.plan import constants
from netlap_engine.backends.vulkan.plan.access import Access, Lookup, as_lookup, as_view, has_clean_padding
from netlap_engine.backends.vulkan.plan.builder import Builder
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.layout import FLOATS, Block, Region, Term, Value, View
from netlap_engine.graph import Op
from netlap_engine.rounding import ceil_div
from netlap_engine.weights import Shape

_OPERAND_NAMES = ("FIRST", "SECOND", "THIRD")  # in shaders/operands.glsl

Reading = View | tuple[Block, Lookup]  # an operand as it lies, or through a table


def stored(builder: Builder, value: Value, axis: int) -> View:
    """The value with `axis` along the lanes. It is copied only if it does not lie like that already."""
    if axis not in value.views:
        view = in_place(value, axis)
        value.views[axis] = view or copy(builder, value, builder.new_view(value.shape, axis, value.storage))
    return value.views[axis]


def in_place(value: Value, axis: int) -> View | None:
    if axis in value.views:
        return value.views[axis]
    term, *others = value.read()
    view = None if others else as_view(term, axis)
    if view and view.pitch >= view.lanes and has_clean_padding(view, term.source):
        return view
    return None


def copy(builder: Builder, value: Value, target: View) -> View:
    builder, direct = builder.reading(value.storage), value.views.get(target.axis)
    operands = [direct] if direct else _few_terms(builder, value, target.axis)
    elementwise(builder, "add", operands, target, _copying(builder, value))
    return target


def as_operand(builder: Builder, value: Value, result: View) -> View | Term:
    """The value as one operand of `elementwise`, broadcast to the result's shape."""
    if value.shape == result.shape and result.axis in value.views:
        return value.views[result.axis]
    if not value.views and len(value.terms) > 1:
        stored(builder, value, max(result.axis - len(result.shape) + len(value.shape), 0))
    (term,) = value.read()
    return Term(term.source, np.broadcast_to(term.addresses, result.shape))


def elementwise(
    builder: Builder,
    operation: str,
    operands: Sequence[View | Term],
    result: View,
    step: Step,
    activations: tuple[Op | None, Op | None] = (None, None),
) -> None:
    readings: list[Reading] = []
    for operand in operands:
        if isinstance(operand, View):
            readings.append(operand)
        elif view := as_view(operand, result.axis):
            readings.append(view)
        else:
            readings.append((operand.source.block, as_lookup(operand.as_matrix(result.axis))))
    accesses, bindings = bind_operands(builder, readings)
    values = {
        "OPERATION": constants.ARITHMETIC.index(operation),
        **constants.of_activations(*activations),
        **accesses,
    }
    builder.emit_into(result, "elementwise", step, values, bindings)


def upload(builder: Builder, name: str, shape: Shape, result: View) -> Block:
    builder, block = builder.reading(FLOATS), Block(Region.INPUT, 4 * math.prod(shape))
    step = Step(name, "Upload", (), "", shape, 0, block.nbytes)
    inner = math.prod(shape[result.axis + 1 :])
    builder.emit_into(result, "upload", step, {"INNER": inner}, [Binding(block)])
    builder.dispatches[-1] = replace(builder.dispatches[-1], is_transfer=True)
    return block


def download(builder: Builder, value: Value) -> Block:
    """Layers that only move values cost nothing more here, and then make this one of the steps."""
    builder = builder.reading(value.storage)
    terms = _few_terms(builder, value, max(len(value.shape) - 1, 0))
    rows, lookups = _smallest_tables(terms, value.shape)
    accesses, bindings = bind_operands(
        builder, [(term.source.block, lookup) for term, lookup in zip(terms, lookups, strict=True)]
    )
    size, is_transfer = math.prod(value.shape), not value.sources
    block = Block(Region.OUTPUT, 4 * size)
    builder.emit(
        "download",
        _copying(builder, value),
        {"ROWS": rows, "LANES": size // rows, **accesses},
        [Binding(block, written=True), *bindings],
        ceil_div(size, builder.threads),
        is_transfer=is_transfer,
    )
    return block


def _copying(builder: Builder, value: Value) -> Step:
    sources, moved = value.take_sources(), 2 * math.prod(value.shape) * builder.value_bytes
    kind = value.type if sources else "Copy"
    return Step(value.name, kind, sources or builder.progress.sources, "", value.shape, 0, moved)


def _few_terms(builder: Builder, value: Value, axis: int) -> list[Term]:
    """As many as a shader has operands: any more are joined beforehand."""
    terms, most = list(value.read()), len(_OPERAND_NAMES)
    while len(terms) > most:
        partial = builder.new_view(value.shape, axis)
        elementwise(builder, "add", terms[:most], partial, _copying(builder, replace(value)))
        terms = [*terms[most:], partial.term()]
    return terms


def bind_operands(builder: Builder, readings: Sequence[Reading]) -> tuple[Mapping[str, int], list[Binding]]:
    accesses, bindings = {}, []
    tables: list[NDArray[np.int32]] = []
    for name, reading in zip(_OPERAND_NAMES, readings, strict=False):
        if isinstance(reading, View):
            accesses[f"{name}_ACCESS"] = Access.DIRECT
            bindings.append(builder.binding(reading))
        else:
            block, lookup = reading
            accesses[f"{name}_ACCESS"] = lookup.access
            bindings.append(Binding(block, offset=sum(map(len, tables))))
            tables.append(lookup.table)
    unused = bindings[0]
    bindings += [unused] * (len(_OPERAND_NAMES) - len(bindings))
    return accesses, [*bindings, Binding(builder.table(np.concatenate(tables))) if tables else unused]


def _smallest_tables(terms: Sequence[Term], shape: Shape) -> tuple[int, list[Lookup]]:
    """How many rows to cut the logical order into, and each term's table for that."""
    size = math.prod(shape)
    cuts = sorted({math.prod(shape[:axis]) for axis in range(len(shape) + 1)}, key=lambda n: n + size // n)
    for rows in cuts:  # the last is a single row or lane, which always separates
        lookups = [as_lookup(term.addresses.reshape(rows, -1)) for term in terms]
        if all(lookup.access != Access.BY_VALUE for lookup in lookups):
            break
    return rows, lookups
