"""Stock ncnn as the oracle, and weights files for params that come without one."""

import csv
import math
import struct
import warnings
from collections import defaultdict

import numpy as np
import pytest

import netlap_engine
from netlap_engine.formats.ncnn import param as syntax
from netlap_engine.ops.detection import Detection
from tests.engine.graphs import assert_close
from tests.prerequisites import missing

DEVICES = ["reference", "cpu", pytest.param("vulkan", marks=pytest.mark.slow)]


def slow_unless(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def benchncnn_rows(shared):
    """By network: the input that benchncnn gives it, and the outputs that ncnn makes."""
    with (shared / "models/ncnn/inputs.csv").open() as table:
        return {row["name"]: row for row in csv.DictReader(table)}


def input_shapes(row):
    return {row["input_blob"]: tuple(int(row[axis]) for axis in "chw")}


def stock_ncnn():
    try:
        import ncnn
    except ImportError:
        missing("the ncnn package is not installed")
    return ncnn


def run_stock(param, weights, inputs, outputs=None, packing=True):
    """Blobs as ncnn computes them in float32 on the CPU; by default its outputs."""
    ncnn = stock_ncnn()
    net = ncnn.Net()
    net.opt.num_threads, net.opt.lightmode, net.opt.use_packing_layout = 1, False, packing
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    assert net.load_param(str(param)) == 0
    assert net.load_model(str(weights)) == 0
    results = {}
    with net.create_extractor() as extractor:
        for name, values in inputs.items():
            held = np.ascontiguousarray(values, np.int32 if values.dtype == np.int32 else np.float32)
            assert extractor.input(name, ncnn.Mat(held).clone()) == 0
        for name in outputs or net.output_names():
            status, blob = extractor.extract(name)
            assert status == 0 or blob.empty(), name
            results[name] = np.empty((0, 6), np.float32) if blob.empty() else np.array(blob)
    return results


def load_quietly(*files):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", netlap_engine.NetlapWarning)
        return netlap_engine.load(*files)


def buffers(entry):
    """A layer's buffers in ncnn's order, as (role, tagged, count), worked out apart from the reader."""
    value = defaultdict(int, entry.values)
    match entry.type:
        case kind if kind.startswith(("Convolution", "Deconvolution")):
            return [("weight", True, value[6]), *[("bias", False, value[0])] * value[5]]
        case "InnerProduct":
            return [("weight", True, value[2]), *[("bias", False, value[0])] * value[1]]
        case "BatchNorm":
            return [(role, False, value[0]) for role in ("scale", "mean", "variance", "bias")]
        case "LayerNorm" | "InstanceNorm":
            return [("scale", False, value[0]), ("bias", False, value[0])] * entry.values.get(2, 1)
        case "RMSNorm":
            return [("scale", False, value[0])] * entry.values.get(2, 1)
        case "Padding":
            return [("bias", False, value[6])] * bool(value[6])
        case "Embed":
            return [("value", True, value[3]), *[("bias", False, value[0])] * value[2]]
        case "LSTM" | "GRU" | "RNN":
            gates, biases = {"LSTM": (4, 4), "GRU": (3, 4), "RNN": (1, 1)}[entry.type]
            cells = (value[3] or value[0]) * (1 + (value[2] == 2))
            counts = [value[1], biases * cells, gates * cells * value[0]]
            return [
                ("value", True, count)
                for count in counts + [cells * value[0]] * (value[3] not in (0, value[0]))
            ]
        case "GroupNorm":
            return [("scale", False, value[1]), ("bias", False, value[1])] * entry.values.get(3, 1)
        case "Scale" if value[0] > 0:
            return [("scale", False, value[0]), *[("bias", False, value[0])] * value[1]]
        case "Bias" | "PReLU":
            return [("bias", False, value[0])]
        case "MemoryData":
            return [("value", False, math.prod(value[key] or 1 for key in (0, 1, 2, 11)))]
        case "MultiHeadAttention":
            width = value[0]
            sizes = value[2], width * (value[3] or width), width * (value[4] or width), value[2]
            pairs = zip(sizes, (width, width, width, value[2] // width), strict=True)
            return [each for size, bias in pairs for each in (("weight", True, size), ("bias", False, bias))]
        case "Gemm":
            m, n, k = value[7], value[8], value[9]
            constants = [("value", True, m * k)] * value[4] + [("weight", True, n * k)] * value[5]
            return constants + [("bias", True, (1, m, m, m * n, n)[value[10]])] * (
                value[6] and value[10] >= 0
            )
    return []


def seeded_weights(param, shapes=None):
    """The contents of a .bin with random values, each weight matrix on the scale of our synthetic one."""
    spreads = defaultdict(list)
    for node in load_quietly(param).graph(input_shapes=shapes).nodes:
        if "weight" in node.weights:
            spreads[node.sources[0]].append(float(node.weights["weight"].rows(0, 1).max()))
    random, parts = np.random.default_rng(1), []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", netlap_engine.NetlapWarning)
        entries = syntax.parse(param.read_bytes(), param.name)
    for entry in entries:
        for role, tagged, count in buffers(entry):
            spread = spreads[entry.name].pop(0) if role == "weight" and spreads[entry.name] else 0.3
            values = (random.random(count, np.float32) * 2 - 1) * np.float32(abs(spread))
            parts += [struct.pack("<I", 0)] * tagged + [(values + (role in ("scale", "variance"))).tobytes()]
    return b"".join(parts)


def assert_same_boxes(got, expected, share=1.0):
    """Rows match whatever their order. Among thousands, a score on the edge can tip a few either way."""
    assert got.shape[1:] == (6,)
    if expected.ndim == 3:  # YoloDetectionOutput works in place, and without hits returns its input
        expected = expected[:0]
    assert min(len(got), len(expected)) >= share * max(len(got), len(expected))
    matched = sum(np.isclose(got, row, rtol=1e-3, atol=1e-4).all(1).any() for row in expected)
    assert matched >= share * len(expected)


def assert_same_tensors(graph, got, expected, tolerance=1e-4):
    detections = {node.name for node in graph.nodes if isinstance(node.op, Detection)}
    for name, values in expected.items():
        if name in detections:
            assert_same_boxes(got[name], values, share=0.98)
        else:
            assert_close(got[name], values, tolerance, name)
