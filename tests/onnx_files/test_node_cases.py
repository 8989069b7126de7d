"""The onnx package's own test cases, for every operator that we claim.

Each runs with all its inputs constant, which is folded, and with its first input given at run time.
"""

import collections
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import netlap_engine
from netlap_engine import NetlapError, UnsupportedError
from netlap_engine.formats.onnx.reading import operators  # noqa: F401 - fills the registry
from netlap_engine.formats.onnx.reading.registry import FOLDED, TRANSLATED

# The cases that may be refused, beside those with data types that we lack. Every other must pass.
UNCLAIMED = {
    "Attention": "causal|gqa|past|softcap|qk_matmul|padded|nonpad|window|bool|fullymasked",
    "AveragePool": "3d",
    "BatchNormalization": "training",
    "ConvTranspose": "3d",
    "CumSum": "exclusive|reverse",
    "DequantizeLinear": "blocked",
    "Dropout": "training",
    "GatherND": "batch_dim|selected_kv",
    "MaxPool": "3d|uint8",
    "Pad": "negative_pads|edge_pad|reflect_pad|wrap_pad|negative_pad_axes",  # the last four hold integers
    "Pow": "pow(_example|_bcast_array|_types.*)?$",
    "QuantizeLinear": "blocked",
    "Resize": "cubic|antialias|crop|downsample_scales_linear_align_corners",
    "ScatterND": "add|mean|multiply|max|min",
}


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy's, as the package computes its expected values
        collected = collect_testcases(None)
    by_type = collections.defaultdict(list)
    for case in collected:
        graph = case.model.graph
        on_tensors = all(each.type.HasField("tensor_type") for each in graph.input)
        if len(graph.node) == 1 and on_tensors and "_expanded" not in case.name:
            by_type[graph.node[0].op_type].append(case)
    return by_type


def arrays(values):
    return [
        onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values
    ]


def run_case(case, fed_count, device):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.opset_import[0].version = max(model.opset_import[0].version, 11)
    if model.graph.node[0].op_type != "Split":
        del model.graph.output[1:]  # indices, masks and statistics for training
    inputs = list(zip([each.name for each in model.graph.input], arrays(case.data_sets[0][0]), strict=True))
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in inputs[fed_count:])
    with netlap_engine.load(model.SerializeToString()).compile(device) as runner:
        outputs = runner.run(dict(inputs[:fed_count]))
    for got, expected in zip(outputs.values(), arrays(case.data_sets[0][1]), strict=False):
        assert got.shape == expected.shape, case.name
        tolerance = 2e-3 if expected.dtype == np.float16 else 1e-5
        with np.errstate(over="ignore"):
            expected = expected.astype(np.float32)
        np.testing.assert_allclose(got, expected, max(case.rtol, tolerance), tolerance, err_msg=case.name)


def check_operator(op_type, cases, fed_count, device):
    passed = 0
    for case in cases[op_type]:
        inputs, outputs = map(arrays, case.data_sets[0])
        outputs = outputs if op_type == "Split" else outputs[:1]
        odd_type = any(x.dtype.kind not in "fiub" or x.dtype.isbuiltin != 1 for x in (*inputs, *outputs))
        not_float = fed_count and any(x.dtype.kind != "f" for x in (inputs[0], outputs[0]))
        try:
            run_case(case, fed_count, device)
            passed += 1
        except NetlapError as error:
            if all(x.size for x in (*inputs[:3], *outputs)):  # a computed tensor cannot be empty
                assert isinstance(error, UnsupportedError), f"{case.name}: {error}"
                assert odd_type or not_float or re.search(UNCLAIMED.get(op_type, "^$"), case.name), error
    if not cases[op_type]:
        pytest.skip(f"onnx {onnx.__version__} has no {op_type}")
    assert passed


@pytest.mark.parametrize("op_type", sorted({*TRANSLATED, *FOLDED}))
def test_on_constants(op_type, cases):
    check_operator(op_type, cases, 0, "reference")


@pytest.mark.parametrize("device", ["reference", pytest.param("cpu", marks=pytest.mark.slow)])
@pytest.mark.parametrize("op_type", sorted(TRANSLATED.keys() - {"DequantizeLinear"}))  # it takes integers
def test_at_run_time(op_type, device, cases):
    check_operator(op_type, cases, 1, device)
