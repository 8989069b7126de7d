"""Which code reads each node, and the one error that lists everything in a model that none can."""

import re
from collections import Counter
from collections.abc import Collection, Iterator

from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import custom
from netlap_engine.formats.onnx.reading import operators  # noqa: F401 - fills the registry
from netlap_engine.formats.onnx.reading.context import Context, Value
from netlap_engine.formats.onnx.reading.model import Model, Operation, standard_attributes
from netlap_engine.formats.onnx.reading.registry import FOLDED, NEEDED_INPUTS, TRANSLATED, Operator


def choose_operators(model: Model) -> list[tuple[Operator, bool]]:
    """For each operation: what reads it, and whether its results are known before any run."""
    known = set(model.initializers)
    used = {*model.outputs, *(name for operation in model.operations for name in operation.inputs)} - {""}
    problems = Counter(model.problems)
    chosen = []
    for operation in model.operations:
        if registered := next(filter(custom.is_registered, (operation.full_type, operation.type)), None):
            chosen.append((_custom(registered), False))
            continue
        folds = all(name in known for name in operation.inputs[: NEEDED_INPUTS.get(operation.type)] if name)
        operator = (FOLDED.get(operation.type) if folds else None) or TRANSLATED.get(operation.type)
        if (defined := standard_attributes(operation, model.opset)) is None:
            problems[operation.full_type] += 1
        elif operator is None:
            problems[operation.type + (" on computed tensors" if operation.type in FOLDED else "")] += 1
        else:
            obstacles = (
                *_attributes(operation, operator, defined),
                *_operands(operation, operator, known, used),
            )
            problems.update(f"{operation.type} with {obstacle}" for obstacle in obstacles)
            chosen.append((operator, folds))
        if folds:
            known.update(operation.outputs)
    if problems:
        listed = (text if count == 1 else f"{text} ({count} times)" for text, count in problems.items())
        advice = "netlap_engine.register_operator adds an operator"
        if any(re.search("QLinear|QGemm|Integer|DynamicQuantize", text) for text in problems):
            advice = "Of quantised models, those in QDQ form with static scales are read"
        raise UnsupportedError(f"not supported: {'; '.join(listed)}. {advice}")
    return chosen


def _attributes(operation: Operation, operator: Operator, defined: Collection[str]) -> Iterator[str]:
    """Those that are not supported. One that the operator does not declare must have its default."""
    for name, value in operation.attributes.items():
        if name not in defined:
            yield f"{name}, which its opset does not define"
        elif name not in operator.attributes:
            if name not in operation.defaults:
                yield name
            elif value != operation.defaults[name]:
                yield f"{name}={value}"
        elif (supported := operator.attributes[name]) is not None and value not in supported:
            yield f"{name}={value}"


def _operands(operation: Operation, operator: Operator, known: set[str], used: set[str]) -> Iterator[str]:
    """The inputs and outputs that are not supported."""
    for index, name in enumerate(operation.inputs):
        if name and operator.inputs is not None and index >= operator.inputs:
            yield f"an input {index}"
        elif name and name not in known and index >= (operator.constant_from or len(operation.inputs)):
            yield f"an input {index} that is not constant"
    for index, name in enumerate(operation.outputs):
        if name in used and operator.outputs is not None and index >= operator.outputs:
            yield f"its output {index} in use"


def _custom(type_name: str) -> Operator:
    def translate(node: Context) -> list[Value]:
        inputs = [node.tensor(index, any_type=True) for index in range(node.count) if node.has(index)]
        operation = node.operation
        return [*custom.add(node.graph, type_name, inputs, operation.attributes, len(operation.outputs))]

    return Operator(translate, {}, inputs=None, constant_from=None, outputs=None)
