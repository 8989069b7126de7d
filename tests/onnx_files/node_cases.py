"""Runs the onnx package's own test cases. `python -m tests.onnx_files.node_cases DEVICE` counts them."""

import functools
import sys
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import netlap_engine
from netlap_engine import NetlapError

PASSED = "passed"


@functools.cache
def cases():
    """Those whose inputs are all tensors."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # NumPy's, as the package computes its expected values
        collected = collect_testcases(None)
    return [case for case in collected if all(x.type.HasField("tensor_type") for x in case.model.graph.input)]


def array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def outcome(case, device, fed_counts=(None, 1)):
    """PASSED, or the refusal. The inputs after the first are made constant if that is needed."""
    for count in fed_counts:
        try:
            outputs = run(case, device, count)
        except NetlapError as error:
            refusal = str(error)
            continue
        assert len(outputs) == len(case.data_sets[0][1]), case.name
        for got, expected in zip(outputs, map(array, case.data_sets[0][1]), strict=True):
            assert_same(case, got, expected)
        return PASSED
    return refusal


def run(case, device, fed_count):
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    inputs = list(
        zip([each.name for each in model.graph.input], map(array, case.data_sets[0][0]), strict=True)
    )
    fed = dict(inputs[:fed_count])
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in inputs if name not in fed
    )
    shapes = {name: x.shape for name, x in fed.items()}
    with netlap_engine.load(model.SerializeToString()).compile(device, input_shapes=shapes) as runner:
        outputs = runner.run(fed)
    return [outputs[each.name] for each in model.graph.output]


def assert_same(case, got, expected):
    assert got.shape == expected.shape, case.name
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected, case.name, strict=True)
        return
    has_halves = any(array(x).dtype == np.float16 for side in case.data_sets[0] for x in side)
    tolerance = 2e-3 if has_halves else 1e-5
    with np.errstate(over="ignore"):
        expected = expected.astype(np.float32)
    limits = max(case.rtol, tolerance), max(case.atol, tolerance)
    np.testing.assert_allclose(got, expected, *limits, err_msg=case.name)


if __name__ == "__main__":
    counts = Counter(outcome(case, sys.argv[1]) == PASSED for case in cases())
    print(f"onnx {onnx.__version__}: {counts[True]:,} of {len(cases()):,} pass, and the rest are refused")
