"""If, Loop and Scan. A branch that is known is taken, and loops are unrolled."""

import itertools
from collections.abc import Sequence

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats.constants import MAX_PIECES
from netlap_engine.formats.onnx.reading.context import Context, NeedsConstants, Value
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require


def _inline(
    node: Context, body: str, arguments: Sequence[Value], label: object, guard: str | None = None
) -> list[Value]:
    results = node.inline(node[body], arguments, f"{node.operation.name}/{label}", guard)
    node.graph.resume_layer(node.operation.name)
    return results


def _truth(node: Context, value: Value) -> bool | str:
    require(
        node.dtype_of(value) == "bool" and set(node.shape_of(value)) <= {1}, "its condition must be one bool"
    )
    scalar = node.reshape(value, ())
    return scalar if isinstance(scalar, str) else bool(scalar)


def _chosen(node: Context, condition: str, yes: Value, no: Value) -> str:
    if node.shape_of(yes) != node.shape_of(no):
        shapes = " or ".join(format_shape(node.shape_of(each)) for each in (yes, no))
        raise NeedsConstants(f"its result is {shapes}, so its condition must be a constant")
    return node.where(condition, node.tensor_of(yes), node.tensor_of(no))


@translates("If", outputs=None, then_branch=ANY, else_branch=ANY)
def _if(node: Context) -> list[Value]:
    """On a computed condition, both branches are in the graph. The CPU skips the one that is not needed."""
    count = len(node.operation.outputs)
    require(
        len(node["then_branch"].outputs) == len(node["else_branch"].outputs) == count,
        f"it needs {count} results",
    )
    condition = _truth(node, node.value(0))
    if isinstance(condition, bool):
        return _inline(node, *(("then_branch", (), "then") if condition else ("else_branch", (), "else")))
    negated = node.combine("xor", condition, node.like(condition, True))
    try:
        yes, no = (
            _inline(node, "then_branch", (), "then", condition),
            _inline(node, "else_branch", (), "else", negated),
        )
    except (ModelError, UnsupportedError) as error:
        raise NeedsConstants(
            f"one branch cannot be read ({error}), so its condition must be a constant"
        ) from None
    return [_chosen(node, condition, *pair) for pair in zip(yes, no, strict=True)]


@translates("Loop", inputs=None, outputs=None, body=ANY)
def _loop(node: Context) -> list[Value]:
    """Once a computed condition has failed, the remaining turns leave the carried values as they are."""
    carried = [node.value(index) for index in range(2, node.count)]
    count = len(carried)
    require(
        len(node["body"].outputs) == 1 + len(node.operation.outputs) > count,
        "its body's results do not fit it",
    )
    most = int(node.number(0, 0)) if node.has(0) else None
    going = _truth(node, node.value(1)) if node.has(1) else True
    turns: list[list[Value]] = []
    for turn in itertools.count():
        if going is False or (most is not None and turn >= most):
            break
        if going is not True and (len(node.operation.outputs) > count or most is None or most > MAX_PIECES):
            raise NeedsConstants("the number of its turns must be known")
        _require_few(turn + 1)
        guard = going if isinstance(going, str) else None
        again, *results = _inline(
            node, "body", [np.array(turn, np.int64), np.array(True), *carried], turn, guard
        )
        turns.append(results[count:])
        goes_on = _truth(node, again) if node.has(1) else True
        if guard is None:
            carried, going = results[:count], goes_on
        else:
            carried = [_chosen(node, guard, *pair) for pair in zip(results, carried, strict=False)]
            going = node.combine("and", guard, goes_on) if isinstance(goes_on, str) else goes_on and guard
    if not turns and len(node.operation.outputs) > count:
        raise UnsupportedError("it has no turn, so some of its results would be empty")
    return [*carried, *(_stacked(node, parts, 0) for parts in zip(*turns, strict=True))]


@translates(
    "Scan",
    inputs=None,
    outputs=None,
    body=ANY,
    num_scan_inputs=ANY,
    **{f"scan_{side}_{what}": ANY for side in ("input", "output") for what in ("axes", "directions")},
)
def _scan(node: Context) -> list[Value]:
    count = node.count - node["num_scan_inputs"]
    outputs = len(node.operation.outputs)
    require(
        0 <= count < node.count and len(node["body"].outputs) == outputs >= count, "its body does not fit it"
    )
    carried = [node.value(index) for index in range(count)]
    lines = [
        _unstacked(node, node.value(count + index), axis)[::step]
        for index, (axis, step) in enumerate(_ways(node, "input", node.count - count))
    ]
    require(
        len(set(map(len, lines))) == 1 and bool(lines[0]), "its scanned inputs differ in length, or have none"
    )
    turns = []
    for turn, items in enumerate(zip(*lines, strict=True)):
        results = _inline(node, "body", [*carried, *items], turn)
        carried = results[:count]
        turns.append(results[count:])
    columns = zip(zip(*turns, strict=True), _ways(node, "output", outputs - count), strict=True)
    return [*carried, *(_stacked(node, parts[::step], axis) for parts, (axis, step) in columns)]


def _ways(node: Context, side: str, count: int) -> list[tuple[int, int]]:
    """The axis of each scanned tensor, and the step along it."""
    axes, directions = (node.get(f"scan_{side}_{what}", [0] * count) for what in ("axes", "directions"))
    require(len(axes) == len(directions) == count, f"it needs {count} {side} axes and directions")
    return [(axis, -1 if backwards else 1) for axis, backwards in zip(axes, directions, strict=True)]


def _unstacked(node: Context, x: Value, axis: int) -> list[Value]:
    shape = node.shape_of(x)
    axis = node.axis(axis, len(shape))
    _require_few(shape[axis])
    rest = (*shape[:axis], *shape[axis + 1 :])
    return [node.reshape(node.cut(x, axis, range(index, index + 1)), rest) for index in range(shape[axis])]


def _stacked(node: Context, parts: Sequence[Value], axis: int) -> Value:
    shapes = [node.shape_of(part) for part in parts]
    axis = node.axis(axis, len(shapes[0]) + 1)
    rows = [
        node.reshape(part, (*shape[:axis], 1, *shape[axis:]))
        for part, shape in zip(parts, shapes, strict=True)
    ]
    return node.move(ops.Concat(axis), *rows)


def _require_few(turns: int) -> None:
    if turns > MAX_PIECES:
        raise UnsupportedError(f"it is over the limit of {MAX_PIECES:,} turns")
