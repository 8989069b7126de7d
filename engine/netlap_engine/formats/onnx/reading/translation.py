"""One reading of a model, at one size. Whatever does not depend on the inputs' values is folded."""

from collections import ChainMap
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.constants import Budget, Known, add_constant
from netlap_engine.formats.onnx.reading import folding, support
from netlap_engine.formats.onnx.reading.codes import Codes
from netlap_engine.formats.onnx.reading.context import Context, NeedsConstants, Value, Values
from netlap_engine.formats.onnx.reading.model import MAX_NODES, Body, Model, Operation
from netlap_engine.formats.onnx.reading.operators.quantization import keeps_codes_in_float
from netlap_engine.formats.onnx.reading.registry import CONTROL_FLOW, NEEDED_INPUTS, SIZED_BY_DATA, Operator
from netlap_engine.formats.source import blame
from netlap_engine.graph import Graph, GraphBuilder, Tensor, unused_name
from netlap_engine.ops.checks import require


class Translation:
    def __init__(
        self, model: Model, key: Hashable, inputs: Mapping[str, Tensor], constants: Mapping[str, Known]
    ) -> None:
        self._model, self._key, self._inputs, body = model, key, inputs, model.body
        self._names = {
            *body.inputs,
            *body.initializers,
            *(name for each in body.operations for name in each.outputs),
        }
        self._graph, self._budget, self._codes = GraphBuilder(reserved=self._names), Budget(), Codes()
        self._values = Values({**body.initializers, **constants}, self._codes, self._budget)
        self._case = (*inputs.values(), *((name, x.shape, x.tobytes()) for name, x in constants.items()))
        self._follows = {name: frozenset([name]) for name in body.inputs}  # the inputs behind each tensor
        self._keys: dict[str, Hashable] = {}  # of subgraphs' initializers, which every turn of a loop shares
        self._tail: dict[str, Known] = {}  # a sample of each tensor whose shape depends on the data
        self._named: set[str] = set(inputs)
        self._guard: str | None = None
        self._count = 0

    def graph(self, metadata: Mapping[str, object]) -> Graph:
        for name, tensor in self._inputs.items():
            with blame(f"input {name!r}"):
                self._values[name] = self._graph.input(name, tensor.shape, tensor.dtype)
        self._add(self._model.body.operations)
        outputs = tuple(dict.fromkeys(self._model.body.outputs))
        for name in outputs:
            if not isinstance(value := self._values[name], str):
                with blame(f"output {name!r}"):
                    self._graph.begin_layer(f"{name}:constant", "Constant", [name])
                    add_constant(self._graph, value, self._key_of(name), name)
        return self._graph.finish(outputs, metadata)

    def _key_of(self, name: str) -> Hashable:
        return self._keys.get(name) or (self._key, name, self._case if self._follows.get(name) else None)

    def _add(self, operations: Iterable[Operation]) -> None:
        for operation in operations:
            self._count += 1
            if self._count > MAX_NODES:
                raise UnsupportedError(
                    f"with its loops unrolled, it is over the limit of {MAX_NODES:,} nodes"
                )
            behind = frozenset[str]().union(*(self._follows.get(name, ()) for name in operation.reads))
            self._follows.update((name, behind) for name in operation.outputs if name)
            with blame(f"node {operation.name!r} ({operation.full_type})"):
                try:
                    results = self._results(operation)
                except NeedsConstants as error:
                    raise self._with_advice(error, operation) from None
            self._values.update(zip(operation.outputs, results, strict=False))

    def _results(self, operation: Operation) -> Sequence[Value]:
        opset, values = self._model.opset, self._values
        node = Context(
            self._graph,
            operation,
            opset,
            values,
            self._key_of,
            self._budget,
            self._codes,
            self._inline,
            self._guard,
        )
        needed = filter(None, operation.inputs[: NEEDED_INPUTS.get(operation.type)])
        is_known = not any(isinstance(values.get(name), str) for name in needed)
        in_tail = not self._tail.keys().isdisjoint(operation.reads)
        if custom := support.registered(operation):
            return self._translate(node, custom)
        if in_tail or (operation.type in SIZED_BY_DATA and not is_known):
            self._graph.begin_layer(
                operation.name, operation.full_type, list(filter(None, operation.outputs))
            )
            return folding.defer(
                self._with_real_codes(node), support.operator_for(operation, opset, True), self._tail
            )
        if is_known and operation.type not in CONTROL_FLOW:
            return folding.fold(node, support.operator_for(operation, opset, True))
        return self._translate(node, support.operator_for(operation, opset, False))

    def _translate(self, node: Context, operator: Operator) -> Sequence[Value]:
        """Add the node's layer, and give its results the names they have in the file."""
        graph, operation = self._graph, node.operation
        graph.begin_layer(
            operation.name, operation.full_type, list(filter(None, operation.outputs[: operator.outputs]))
        )
        results = folding.results_of(
            node if keeps_codes_in_float(node) else self._with_real_codes(node), operator
        )

        def named(name: str, result: Value) -> Value:
            if not name or not isinstance(result, str):
                return result
            if name in self._model.body.outputs and name in self._codes.types:
                result = lowering.cast(graph, result, self._codes.types.pop(name).name)
            is_fresh = len(results) == 1 and result == graph.newest and result not in self._named
            self._named.add(name)
            return graph.rename_last(name) if is_fresh else graph.add(ops.Identity(), result, name=name)

        return list(map(named, operation.outputs, results))

    def _with_real_codes(self, node: Context) -> Context:
        real = {name: self._real(name) for name in node.operation.inputs if name in self._codes.types}
        return replace(node, values=ChainMap(real, self._values)) if real else node

    def _real(self, name: str) -> Value:
        value, dtype = self._values[name], self._codes.types.get(name)
        return lowering.cast(self._graph, value, dtype.name) if dtype and isinstance(value, str) else value

    def _inline(
        self, body: Body, arguments: Sequence[Value], label: str, guard: str | None = None
    ) -> list[Value]:
        require(
            len(arguments) == len(body.inputs),
            f"its subgraph takes {len(body.inputs)} inputs, not {len(arguments)}",
        )
        own = (*body.inputs, *body.initializers, *(name for each in body.operations for name in each.outputs))
        names = {name: unused_name(f"{label}/{name}", self._names) for name in own if name}
        self._names.update(names.values())
        for name, value in zip(body.inputs, arguments, strict=True):
            self._values[names[name]], self._follows[names[name]] = value, frozenset(self._model.inputs)
        for name, value in body.initializers.items():
            self._values[names[name]], self._keys[names[name]] = value, (self._key, id(value))
        outer = self._guard
        self._guard = (
            lowering.combine(self._graph, "and", outer, guard) if outer and guard else outer or guard
        )
        body = _renamed(body, names)
        self._add(replace(each, name=f"{label}/{each.name}") for each in body.operations)
        self._guard = outer
        if not self._tail.keys().isdisjoint(body.outputs):
            raise UnsupportedError("the shapes of its subgraph's results depend on the data")
        self._named.update(value for name in body.outputs if isinstance(value := self._values[name], str))
        return list(map(self._real, body.outputs))

    def _with_advice(self, error: NeedsConstants, operation: Operation) -> NeedsConstants:
        if "constants=" in str(error):
            return error
        behind = [self._follows.get(name, frozenset()) & self._inputs.keys() for name in operation.inputs]
        fewest = min(filter(None, behind[1:] or behind), key=len, default=behind[0] if behind else ())
        names = [name for name in self._inputs if name in fewest]
        if not names or len(names) == len(self._inputs):
            return NeedsConstants(
                f"{error}, but follows from the model's data; constants= can fix only inputs"
            )
        return NeedsConstants(
            f"{error}; fix {' and '.join(names)} with --input {names[0]}=NUMBER, or constants="
        )


def _renamed(body: Body, names: Mapping[str, str]) -> Body:
    """Nested subgraphs too, which get their own names when their turn comes."""

    def each_of(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def inner(value: object) -> object:
        if not isinstance(value, Body):
            return value
        return _renamed(value, {name: names[name] for name in value.captured if name in names})

    operations = tuple(
        replace(
            each,
            inputs=each_of(each.inputs),
            outputs=each_of(each.outputs),
            attributes={key: inner(value) for key, value in each.attributes.items()},
        )
        for each in body.operations
    )
    return replace(
        body, outputs=each_of(body.outputs), operations=operations, captured=each_of(body.captured)
    )
