"""The layers of language models and of YOLOv5 that a single case cannot show."""

import struct

import numpy as np
import pytest

import netlap_engine
from netlap import run_sweep
from netlap_engine.formats.ncnn.weights_file import INT8_TAG
from tests.engine.graphs import assert_close, signed_inputs
from tests.engine.ncnn_format.cases import param_text
from tests.engine.ncnn_format.oracle import run_stock

DECODER = """7767517
4 8
Input q 0 1 q 0=8 1=3 2=4
Input kv 0 2 k v
Input cache 0 2 past_k past_v
SDPA attend 5 3 q k v past_k past_v out all_k all_v 7=1
"""
NEW = {"k": (2, 3, 8), "v": (2, 3, 6)}


def run(network, inputs, device="cpu"):
    with network.compile(device, input_shapes={name: x.shape for name, x in inputs.items()}) as runner:
        return runner.run(inputs)


def test_a_cache_is_empty_unless_given_and_then_comes_before_the_new_tokens(tmp_path):
    network = netlap_engine.load(DECODER.encode())
    inputs = signed_inputs(network.graph(input_shapes=NEW | {"past_k": (2, 5, 8), "past_v": (2, 5, 6)}))
    got = run(network, inputs)
    whole = {name: np.concatenate([inputs[f"past_{name}"], inputs[name]], 1) for name in "kv"}
    np.testing.assert_array_equal(got["all_k"], whole["k"])

    (param := tmp_path / "plain.param").write_text(param_text([(4, 3, 8), (2, 8, 8), (2, 8, 6)], "SDPA"))
    (weights := tmp_path / "plain.bin").touch()
    expected = run_stock(param, weights, {"in0": inputs["q"], "in1": whole["k"], "in2": whole["v"]})["out0"]
    assert_close(got["out"], expected)
    assert_close(run(network, {"q": inputs["q"], **whole})["out"], expected)


def test_a_sweep_needs_no_shape_for_a_cache(tmp_path):
    (model := tmp_path / "decoder.param").write_text(DECODER)
    table = run_sweep(model, shape=NEW, out=tmp_path / "r.jsonl", threads=1, rounds=1, loops=1)
    assert table[["status", "check", "input_shape"]].values.tolist() == [["ok", "right", "4x3x8+2x3x8+2x3x6"]]


def test_focus_stacks_each_blocks_pixels_down_and_then_across():
    x = np.arange(3 * 4 * 6, dtype=np.float32).reshape(3, 4, 6)
    got = run(netlap_engine.load(param_text([x.shape], "YoloV5Focus").encode()), {"in0": x})["out0"]
    np.testing.assert_array_equal(got, np.concatenate([x[:, i::2, j::2] for j in (0, 1) for i in (0, 1)]))


def test_an_int8_gemm_is_widened_and_says_so(tmp_path):
    (param := tmp_path / "gemm.param").write_text(
        param_text([(8, 12)], "Gemm 3=1 5=1 6=1 8=5 9=12 10=-1 18=2")
    )
    codes = np.random.default_rng(0).integers(-127, 128, (5, 12), np.int8)
    (weights := tmp_path / "gemm.bin").write_bytes(
        struct.pack("<I", INT8_TAG) + codes.tobytes() + struct.pack("<f", 50)
    )
    with pytest.warns(netlap_engine.NetlapWarning, match="widen the quantised weights of Gemm"):
        network = netlap_engine.load(param, weights)
    inputs = signed_inputs(network.graph())
    got = run(network, inputs)["out0"]
    assert_close(got, inputs["in0"] @ codes.T / 50)
    assert_close(got, run_stock(param, weights, inputs)["out0"], 2e-2)  # ncnn also rounds the input


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("reshape-expression", (8, 4, 6)),
        ("interp-of-vector", (8, 6, 6)),
        ("noop-sink", (6, 6, 6)),
        ("adaptive-8-to-7", (4, 7, 7)),
    ],
)
def test_files_that_ncnn_runs_have_its_shapes(shared, name, shape):
    graph = netlap_engine.load(shared / f"faults/{name}.param").graph()
    assert list(map(graph.shape, graph.outputs)) == [shape]
