"""Small ONNX models written in the format's text syntax."""

import re

import numpy as np
import onnx

import netlap_engine
from netlap_engine import passes
from tests.engine.graphs import assert_close
from tests.onnx_files.oracle import run_in_onnxruntime


def make_model(body, shape="1,4,6,8", opset=17, outputs="y", **constants):
    """From x to y. A constant is an array, a number, a list of integers, or a shape to fill at random."""
    results = ", ".join(f"float[] {name}" for name in outputs.split())
    header = f'<ir_version: 9, opset_import: ["": {opset}, "my": 1]>'
    model = onnx.parser.parse_model(f"{header} g (float[{shape}] x) => ({results}) {{{body}}}")
    random = np.random.default_rng(0)
    for name, value in constants.items():
        if isinstance(value, tuple):
            value = random.standard_normal(value, np.float32)
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        if re.search(rf"\b{name}\b", body):
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def load(model):
    return netlap_engine.load(model.SerializeToString())


def assert_agrees_with_onnxruntime(model, network=None, device="reference", **choices):
    with (network or load(model)).compile(device, **choices) as runner:
        inputs = {name: 8 * x - 4 for name, x in runner.synthetic_inputs().items()}
        outputs = runner.run(inputs)
    expected = run_in_onnxruntime(model.SerializeToString(), inputs)
    assert list(outputs) == list(expected)
    for name, values in expected.items():
        assert_close(outputs[name], values, label=name)


def steps_of(model):
    """What a back end is given: each node's type, or its kind, with any fused activation."""
    steps = []
    for node in passes.optimise(load(model).graph()).nodes:
        parts = [node.op, *filter(None, [node.epilogue.activation])]
        steps.append("+".join(getattr(op, "kind", op.type) for op in parts))
    return steps


def parsed(text, opset=17, **constants):
    """The bytes of a model, from its whole signature and body in ONNX's text form."""
    made = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : {opset}, "local" : 1]> net {text}')
    made.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()
    )
    return made.SerializeToString()
