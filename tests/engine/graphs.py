"""Small graphs for tests, and comparison with the reference."""

import math

import numpy as np

from netlap_engine import ops, synthetic
from netlap_engine.backends import build_program
from netlap_engine.backends.base import BuildOptions
from netlap_engine.graph import GraphBuilder
from netlap_engine.runner import Runner
from netlap_engine.weights import Unset


class Sketch(GraphBuilder):
    """A builder whose weights are synthetic."""

    def conv(self, x, filters, size=1, stride=1, groups=1, window=None, bias=True):
        window = window or ops.Window((size, size), (stride, stride), (size // 2,) * 4)
        weights = {"weight": Unset((filters, self.shape(x)[-3] // groups, *window.kernel))}
        if bias:
            weights["bias"] = Unset((filters,))
        return self.add(ops.Conv(filters, window, groups), x, weights=weights)

    def dense(self, x, outputs):
        weights = {"weight": Unset((outputs, math.prod(self.shape(x)))), "bias": Unset((outputs,))}
        return self.add(ops.Dense((outputs, 1, 1)), x, weights=weights)

    def batch_norm(self, x):
        weights = {role: Unset(self.shape(x)[:1]) for role in ("scale", "mean", "variance", "bias")}
        return self.add(ops.BatchNorm(1e-5), x, weights=weights)

    def done(self, *outputs):
        return synthetic.fill(self.finish(outputs))


def compile_graph(graph, device="cpu", **request):
    return Runner(graph, build_program(graph, BuildOptions(device, **request)))


def signed_inputs(graph, seed=0):
    random = np.random.default_rng(seed)
    return {name: random.standard_normal(graph.shape(name), np.float32) for name in graph.inputs}


def reference_outputs(graph, inputs):
    with compile_graph(graph, "reference") as runner:
        return runner.run(inputs)


def assert_close(got, expected, tolerance=1e-4, label=""):
    """The largest error, over the largest expected value, is within the tolerance. NaN never is.

    Integers and truth values must be equal.
    """
    assert got.shape == expected.shape, label
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(got, expected, label, strict=True)
        return
    error, scale = np.abs(got.astype(np.float64) - expected).max(), np.abs(expected).max()
    assert error <= tolerance * scale, f"{label}: error {error:.3g} against values up to {scale:.3g}"


def cosine(a, b):
    a, b = a.ravel().astype(np.float64), b.ravel().astype(np.float64)
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
