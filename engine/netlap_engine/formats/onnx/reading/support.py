"""Which code reads each node, and the one error that lists everything in a model that none can."""

from collections import Counter
from collections.abc import Collection, Iterator

from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import custom
from netlap_engine.formats.onnx.reading import operators  # noqa: F401 - fills the registry
from netlap_engine.formats.onnx.reading.context import Context, NeedsConstants, Value
from netlap_engine.formats.onnx.reading.model import Body, Model, Operation, has_function, standard_attributes
from netlap_engine.formats.onnx.reading.registry import FOLDED, TRANSLATED, Operator


def registered(operation: Operation) -> Operator | None:
    """The user's own."""
    name = next(filter(custom.is_registered, (operation.full_type, operation.type)), None)
    return None if name is None else _custom(name)


def operator_for(operation: Operation, opset: int, folds: bool) -> Operator:
    operator = (FOLDED.get(operation.type) if folds else None) or TRANSLATED.get(operation.type)
    if operator is None and operation.type in FOLDED and not operation.domain:
        raise NeedsConstants(
            "it is supported on constants only, since its result's shape follows from its inputs"
        )
    if operator is None or operation.domain or any(_obstacles(operation, opset, (), operator)):
        raise _refusal(Counter(_problems(operation, opset, ()) or _obstacles(operation, opset, (), operator)))
    return operator


def expandable(model: Model) -> set[str]:
    """The operators that we lack in some form, and that the standard defines in terms of others."""

    def within(body: Body) -> Iterator[str]:
        used = _used(body)
        for operation in body.operations:
            defined = standard_attributes(operation, model.opset) or ()
            is_valid = operation.attributes.keys() <= set(defined)  # an expansion would drop the others
            if is_valid and has_function(operation, model.opset) and _problems(operation, model.opset, used):
                yield operation.type
            for inner in operation.attributes.values():
                yield from within(inner) if isinstance(inner, Body) else ()

    return set(within(model.body))


def require_supported(model: Model) -> None:
    """A subgraph is looked at only when it is read, since a branch may never be taken."""
    problems, used = Counter(model.problems), _used(model.body)
    for operation in model.body.operations:
        problems.update(_problems(operation, model.opset, used))
    if problems:
        raise _refusal(problems, can_be_added=len(problems) > len(set(model.problems)))


def _used(body: Body) -> set[str]:
    return {*body.outputs, *(name for operation in body.operations for name in operation.reads)}


def _refusal(problems: Counter[str], can_be_added: bool = True) -> UnsupportedError:
    listed = (text if count == 1 else f"{text} ({count} times)" for text, count in problems.items())
    advice = "Tensors can hold float16, float32, float64, bool, and integers of 8 to 64 bits"
    if any("::Q" in text for text in problems):
        advice = "Quantise it in QDQ form, or dynamically, which need no operators beyond the standard's"
    elif any("Sequence" in text for text in problems):
        advice = "Export it with a fixed number of tensors in place of sequences"
    elif any("Random" in text for text in problems):
        advice = "Export it with its random numbers as an input"
    elif can_be_added:
        advice = "netlap_engine.register_operator adds an operator"
    return UnsupportedError(f"not supported: {'; '.join(listed)}. {advice}")


def _problems(operation: Operation, opset: int, used: Collection[str]) -> list[str]:
    """Those that hold whichever inputs are constant."""
    if registered(operation):
        return []
    candidates = [table[operation.type] for table in (TRANSLATED, FOLDED) if operation.type in table]
    if not candidates or standard_attributes(operation, opset) is None:
        return [operation.full_type]
    return min((list(_obstacles(operation, opset, used, operator)) for operator in candidates), key=len)


def _obstacles(
    operation: Operation, opset: int, used: Collection[str], operator: Operator | None
) -> Iterator[str]:
    if operator is not None:
        defined = standard_attributes(operation, opset) or ()
        found = (*_attributes(operation, operator, defined), *_operands(operation, operator, used))
        yield from (f"{operation.type} with {obstacle}" for obstacle in found)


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


def _operands(operation: Operation, operator: Operator, used: Collection[str]) -> Iterator[str]:
    """The inputs and outputs that are not supported."""
    for index, name in enumerate(operation.inputs):
        if name and operator.inputs is not None and index >= operator.inputs:
            yield f"an input {index}"
    for index, name in enumerate(operation.outputs):
        if name in used and operator.outputs is not None and index >= operator.outputs:
            yield f"its output {index} in use"


def _custom(type_name: str) -> Operator:
    def translate(node: Context) -> list[Value]:
        inputs = [node.cast(node.tensor(index)) for index in range(node.count) if node.has(index)]
        operation = node.operation
        return [*custom.add(node.graph, type_name, inputs, operation.attributes, len(operation.outputs))]

    return Operator(translate, {}, inputs=None, outputs=None)
