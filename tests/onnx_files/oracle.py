"""ONNX Runtime as the oracle."""

import onnxruntime

from tests.engine.graphs import assert_close


def run_in_onnxruntime(model, inputs, optimise=True):
    """`model` is a path or bytes. An input without its batch axis gets one."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    source = model if isinstance(model, bytes) else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    ranks = {each.name: len(each.shape) for each in session.get_inputs()}
    feed = {name: x[None] if x.ndim < ranks[name] else x for name, x in inputs.items()}
    return dict(zip([each.name for each in session.get_outputs()], session.run(None, feed), strict=True))


def assert_same_with_batch_axis(got, expected, tolerance=1e-4):
    assert list(got) == list(expected)
    for name, values in expected.items():
        assert_close(got[name], values[None], tolerance, name)
