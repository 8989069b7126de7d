"""Small TFLite models, and LiteRT's reference kernels to judge them."""

from dataclasses import dataclass, field

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import netlap_engine
from tests.engine.graphs import assert_close

SAME, VALID = 0, 1
RELU, RELU1, RELU6, TANH = 1, 2, 3, 4


@dataclass(eq=False)
class T:
    """A tensor. With `values` it is a constant, and otherwise an input unless an operator makes it."""

    shape: tuple = ()
    dtype: str = "float32"
    values: object = None
    scale: object = None
    zero: object = 0
    axis: int = 0
    within: tuple | None = None  # an input's values
    fields: dict = field(default_factory=dict)  # any others of the schema's
    maker: object = None


@dataclass(eq=False)
class Op:
    type: str
    inputs: list
    outputs: list
    options: object


def values_for(shape, dtype="float32", within=None, seed=0):
    random = np.random.default_rng([seed, *shape])
    if dtype.startswith("float"):
        return random.uniform(*(within or (-2, 2)), shape).astype(dtype)
    small = (0, 1) if dtype == "bool" else (-9, 9)
    low, high = within or (
        (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype[-2:] in ("t8", "16") else small
    )
    return random.integers(low, high + 1, shape).astype(dtype)


def x(*shape, dtype="float32", **others):
    return T(shape, dtype, **others)


def w(*shape, dtype="float32", within=None, seed=1, **others):
    return T(shape, dtype, values_for(shape, dtype, within, seed), **others)


def const(values, dtype=None, **others):
    array = np.asarray(values)
    array = array.astype(dtype or {"f": "float32", "i": "int32"}.get(array.dtype.kind, array.dtype))
    return T(array.shape, array.dtype.name, array, **others)


def options(kind, **values):
    """`kind` is the table's name less "Options", and the values have the schema's names."""
    table = getattr(schema, f"{kind}OptionsT")()
    for name, value in values.items():
        first, *rest = name.split("_")
        key = first + "".join(map(str.title, rest))
        assert hasattr(table, key), name
        setattr(table, key, value)
    return table


def op(kind, *inputs, to=None, **given):
    """Its result, or a list if `to` is one. A result is like the first input, unless `to` names a type or is
    a tensor. Options are a table, or a custom operator's bytes.
    """
    inputs = [each if isinstance(each, T | None) else const(each) for each in inputs]
    first = inputs[0]
    results = [
        each
        if isinstance(each, T)
        else T(dtype=each)
        if each
        else T((), first.dtype, None, first.scale, first.zero)
        for each in (to if isinstance(to, list) else [to])
    ]
    made = Op(kind, inputs, results, given.pop("options", None))
    assert not given
    for result in results:
        result.maker = made
    return results if isinstance(to, list) else results[0]


class _Writer:
    def __init__(self):
        self.model = schema.ModelT()
        self.model.version, self.model.buffers = 3, [schema.BufferT()]
        self.model.operatorCodes, self.model.subgraphs = [], []
        self.inputs = {}

    def subgraph(self, outputs, inputs=None):
        graph, numbers = schema.SubGraphT(), {}
        graph.tensors, graph.operators, graph.inputs = [], [], []
        self.model.subgraphs.append(graph)

        def declare(tensor):
            numbers[tensor] = len(graph.tensors)
            graph.tensors.append(self.tensor(tensor, f"t{len(numbers) - 1}"))
            if tensor.maker is None and tensor.values is None and not tensor.fields.get("isVariable"):
                graph.inputs.append(numbers[tensor])
                if inputs is None:
                    self.inputs[graph.tensors[-1].name] = tensor
            return numbers[tensor]

        def number(tensor):
            if tensor is not None and tensor not in numbers:
                if tensor.maker:
                    reads = list(map(number, tensor.maker.inputs))
                    graph.operators.append(
                        self.operator(tensor.maker, reads, [*map(declare, tensor.maker.outputs)])
                    )
                else:
                    declare(tensor)
            return numbers.get(tensor, -1)

        list(map(number, inputs or ()))
        graph.outputs = list(map(number, outputs))

    def tensor(self, tensor, name):
        written = schema.TensorT()
        written.name, written.shape = name, list(tensor.shape)
        written.type = getattr(schema.TensorType, tensor.dtype.upper())
        if tensor.values is not None:
            written.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(np.frombuffer(tensor.values.tobytes(), np.uint8)))
        if tensor.scale is not None:
            scales = np.atleast_1d(tensor.scale).astype(np.float32)
            zeros = np.broadcast_to(tensor.zero, scales.shape).astype(np.int64)
            written.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=zeros, quantizedDimension=tensor.axis
            )
        vars(written).update(tensor.fields)
        return written

    def operator(self, made, inputs, outputs):
        number = getattr(schema.BuiltinOperator, made.type, schema.BuiltinOperator.CUSTOM)
        custom = None if hasattr(schema.BuiltinOperator, made.type) else made.type
        self.model.operatorCodes.append(
            schema.OperatorCodeT(min(number, 127), custom, 1 + (made.type == "BROADCAST_TO"), number)
        )
        written = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, outputs)
        kind = type(made.options).__name__[:-1]
        if custom:
            written.customOptions = list(made.options or b"")
        elif hasattr(schema.BuiltinOptions, kind):
            written.builtinOptionsType, written.builtinOptions = (
                getattr(schema.BuiltinOptions, kind),
                made.options,
            )
        elif made.options:
            written.builtinOptions2Type, written.builtinOptions2 = (
                getattr(schema.BuiltinOptions2, kind),
                made.options,
            )
        return written


class Model:
    """Of the operators that make `outputs`. Each of `subgraphs` is its outputs and its inputs."""

    def __init__(self, outputs, *subgraphs):
        writer = _Writer()
        writer.subgraph(outputs if isinstance(outputs, list) else [outputs])
        for each in subgraphs:
            writer.subgraph(*each)
        self.tables = writer.model
        self.inputs = {
            name: values_for(each.shape, each.dtype, each.within, seed)
            for seed, (name, each) in enumerate(writer.inputs.items(), 2)
        }

    def __bytes__(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.tables.Pack(builder), b"TFL3")
        return bytes(builder.Output())


def run_in_litert(data, inputs, usual_kernels=False):
    resolver = OpResolverType.AUTO if usual_kernels else OpResolverType.BUILTIN_REF
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    ports = {each["name"]: each["index"] for each in interpreter.get_input_details()}
    for name, index in ports.items():
        interpreter.resize_tensor_input(index, inputs[name].shape)
    interpreter.allocate_tensors()
    for name, index in ports.items():
        interpreter.set_tensor(index, inputs[name])
    interpreter.invoke()
    return {each["name"]: interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()}


def run(model, device="reference", **choices):
    with netlap_engine.load(bytes(model)).compile(device, threads=1, **choices) as runner:
        return {name: values.copy() for name, values in runner.run(model.inputs).items()}


def assert_same(got, expected, tolerance=2e-5, codes=0):
    """Integers may differ by `codes`, as quantised ones do where LiteRT rounds twice."""
    assert list(got) == list(expected)
    for name, values in expected.items():
        assert (got[name].dtype, got[name].shape) == (values.dtype, values.shape)
        if values.dtype.kind == "f":
            assert_close(got[name], values, tolerance, name)
        else:
            assert np.abs(got[name].astype(np.int64) - values).max() <= codes


def assert_agrees(model, device="reference", **limits):
    model = model if isinstance(model, Model) else Model(model)
    assert_same(run(model, device), run_in_litert(bytes(model), model.inputs), **limits)
