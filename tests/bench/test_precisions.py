"""Precisions in a sweep: int8 in netlap and its peers, and how errors and caveats are shown."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import netlap_engine
from netlap import Workload, read_results
from netlap.measure.engines import peer
from netlap.measure.planning.plan import make_plan
from netlap.measure.planning.sweep import make_sweep
from netlap.measure.protocol.messages import RoundFailed
from netlap.results.reader import read_records
from netlap.results.records import Advice, Check, Effective, Round
from netlap_engine import calibration
from netlap_engine.internal import read_topology
from netlap_engine.synthetic import make_input
from tests.bench import harness
from tests.bench.peers import assert_right, installed, measure, script

# A residual, a concatenation, a depthwise convolution, ncnn's own hard swish and a detection layer.
NETWORK = """7767517
11 13
Input data 0 1 data 0=16 1=12 2=3
Convolution first 1 1 data first 0=16 1=3 4=1 5=1 6=432 9=1
Split fork 1 3 first a b c
ConvolutionDepthWise depthwise 1 1 a depthwise 0=16 1=3 4=1 5=1 6=144 7=16
HardSwish swish 1 1 depthwise swish
Convolution point 1 1 swish point 0=16 1=1 5=1 6=256
BinaryOp sum 2 1 point b sum 0=0
Concat both 2 1 sum c both
Pooling pool 1 1 both pool 0=0 1=2 2=2
Convolution head 1 1 pool head 0=7 1=1 5=1 6=224
Yolov3DetectionOutput boxes 1 1 head boxes 0=2 1=1 2=0.01 -23304=2,1.0,1.0 -23305=1,0.0 -23306=1,2.0
"""


@pytest.fixture
def network(desk):
    (desk.folder / "net.param").write_text(NETWORK)
    return "net.param"


@pytest.fixture
def quantized(desk):
    netlap_engine.load(desk.model()).quantize([make_input((3, 10, 12))]).save("small.param")
    return "small.param"


def test_a_float_model_in_int8_shows_its_error_and_says_once_that_it_is_for_timing(desk, capsys):
    options = harness.flags(precision="fp32,int8", threads=1, rounds=1, loops=2, warmup=0)
    status, out, errors = harness.netlap(capsys, "run", desk.model(), *options, "--out", desk.out)
    exact, rounded = read_results(desk.out).itertuples()
    assert (status, exact.timing_only, rounded.timing_only) == (0, False, True)
    assert rounded.arithmetic.startswith("int8") and "calibration_ms" in rounded.details
    assert exact.error < 1e-5 < rounded.error < 0.1
    assert errors.count("synthetic input") == 1
    (line,) = (line for line in out.splitlines() if line.startswith("tiny") and "int8" in line)
    assert f"{rounded.error:.1e}" in line and "timing only" in line
    last = read_records(desk.out).rounds[-1]
    assert last.check.against == "int8 reference"
    assert "engine" not in [advice.kind for advice in last.warnings]


@pytest.mark.slow
def test_a_quantised_file_runs_in_int8_unasked_and_every_engine_is_held_to_its_reference(desk, quantized):
    rows = measure(desk, quantized, "netlap,ncnn")
    assert_right(rows)
    assert [(row.precision, row.timing_only) for row in rows] == [("int8", False)] * 2
    assert {each.check.against for each in read_records(desk.out).rounds} == {"int8 reference"}


def test_a_plan_gives_each_model_its_own_precision(desk, quantized):
    plan = make_plan(make_sweep({"models": [desk.model(), quantized], "threads": 1}), read_topology())
    assert [planned.precision for planned in plan.cells] == ["fp32", "int8"]


@pytest.mark.slow
def test_benchdarknet_verify_and_profile_take_a_quantised_file_as_it_is(desk, quantized, capsys):
    process = harness.start("benchdarknet", 1, 1, f"param={quantized}")
    assert "avg =" in process.communicate()[1]
    for command in ("verify", "profile"):
        status, out, _ = harness.netlap(capsys, command, quantized)
        assert (status, "int8" in out) == (0, True)


@pytest.mark.slow
def test_on_vulkan_int8_is_held_to_the_int8_reference_and_bf16_is_unsupported(desk, gpu):
    int8, bf16 = measure(desk, desk.model(), "netlap", device=gpu, precision="int8,bf16")
    assert_right([int8])
    assert (int8.judge, bf16.status) == ("int8 reference", "unsupported")


@pytest.mark.filterwarnings("ignore::netlap_engine.NetlapWarning")
def test_synthetic_calibration_is_done_once_for_the_same_weights(desk, monkeypatch):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(desk.folder / "cache"))
    runs, real = [], calibration._ranges
    monkeypatch.setattr(calibration, "_ranges", lambda *given: runs.append(1) or real(*given))
    for seed in (1, 2):
        netlap_engine.load(desk.model(), seed=seed).save(f"{seed}.param")

    def output(*files, **options):
        with netlap_engine.load(*files, **options).compile("reference", precision="int8") as runner:
            assert runner.settings.details["calibration"] == "synthetic"
            return runner.run(runner.synthetic_inputs()).popitem()[1]

    assert np.array_equal(output(desk.model()), output(desk.model()))
    output("1.param", "1.bin"), output("1.param", "1.bin")
    assert len(runs) == 2
    output(desk.model(), seed=1), output("1.param", "2.bin")
    assert len(runs) == 4


def test_each_peer_quantises_a_float_model_and_runs_it_in_int8(desk, network):
    names = "ncnn,onnxruntime,openvino"
    for name in names.split(","):
        installed(name)
    options = harness.flags(engine=names, precision="fp32,int8", peer_precision="int8", jobs=2, seconds=0.01)
    done = script(network, *options, "--out", desk.out)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = list(read_results(desk.out).itertuples())
    assert_right(rows)
    assert [(row.engine, "partial" in row.warnings) for row in rows] == [
        (name, name != "ncnn") for name in names.split(",")
    ]
    assert all(row.timing_only and row.arithmetic.startswith("int8") and row.error > 1e-4 for row in rows)


@pytest.mark.slow
def test_openvino_is_exact_with_ncnns_hard_swish(desk, network):
    assert_right(measure(desk, network, "openvino"))


@pytest.mark.slow
def test_a_peer_runs_its_own_formats_int8_as_it_is_and_quantises_anothers_again(desk, quantized):
    netlap_engine.load(desk.model()).quantize([make_input((3, 10, 12))]).save("qdq.onnx")
    model = onnx.load("qdq.onnx")
    for tensor in model.graph.initializer:  # to seven bits, or OpenVINO's sums saturate without VNNI
        if tensor.data_type == onnx.TensorProto.INT8 and len(tensor.dims) == 4:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) // 2, tensor.name))
    onnx.save(model, "qdq.onnx")
    rows = measure(desk, [quantized, "qdq.onnx"], "ncnn,openvino", precision="int8,fp32")
    outcomes = [(row.status, row.timing_only) for row in rows]
    as_it_is, again, refused = ("ok", False), ("ok", True), ("unsupported", False)
    assert outcomes == [as_it_is, again, refused, as_it_is, again, as_it_is, as_it_is, refused], [
        row.message for row in rows
    ]


def test_a_peer_that_runs_much_of_an_int8_model_in_float_fails():
    workload = Workload(Path("a.onnx"), None, None, 0, {})
    assert peer.int8_arithmetic("X", workload, 9, 10) == "int8 in 9 of 10 convolutions and dense layers"
    for in_int8, products in [(5, 10), (0, 0)]:
        with pytest.raises(RoundFailed, match=f"X uses it in {in_int8} of {products}"):
            peer.int8_arithmetic("X", workload, in_int8, products)


@pytest.fixture
def recorded(tmp_path):
    times = {
        ("netlap", "fp32"): (8.0, 36.0),
        ("netlap", "int8"): (4.0, 4.5),
        ("netlap", "bf16"): (5.0, 10.0),
        ("ncnn", "int8"): (6.0, "wrong output"),
        ("ncnn", "bf16"): (20.0, 10.0),
        ("onnxruntime", "int8"): (2.0, 18.0),
        ("onnxruntime", "bf16"): ("unsupported", "unsupported"),
        ("openvino", "int8"): (3.0, 9.0),
    }
    outcomes = {
        harness.cell(model, engine=engine, precision=precision): [pair[index]]
        for index, model in enumerate("ab")
        for (engine, precision), pair in times.items()
    }

    def described(record):
        if not isinstance(record, Round) or record.status != "ok":
            return record
        precision = record.cell.precision
        details = {"arithmetic": "bf16 storage"} if precision == "bf16" else {}
        return replace(
            record,
            check=Check("right", error={"fp32": 1e-6, "int8": 0.02, "bf16": 0.005}[precision]),
            effective=Effective(precision=precision, details=details),
            warnings=(Advice("timing only", "synthetic"),) * (precision == "int8"),
        )

    return harness.save(tmp_path / "r.jsonl", map(described, harness.sweep_records(outcomes)))


def test_the_script_prints_the_four_ratios_and_each_error(recorded):
    lines = script("--from", recorded).stdout.splitlines()
    assert "| a 3x8x8 | 2.00 | 1.50 | 0.50 | 4.00 |" in lines
    assert "| geometric mean | 4.00 (2 of 2) | 1.50 (1 of 2) | 1.00 (2 of 2) | 2.00 (2 of 2) |" in lines
    assert any(line.startswith("| a 3x8x8 | 8.00 (1.0e-06) | 4.00 (2.0e-02) |") for line in lines)
    assert "- netlap's bf16 ran as: bf16 storage on 2" in lines


def test_a_report_has_the_error_beside_the_time_and_names_the_caveats(recorded, capsys, tmp_path):
    assert harness.netlap(capsys, "report", recorded, "--out", tmp_path / "r.md")[0] == 0
    text = (tmp_path / "r.md").read_text()
    assert "4.00 (error 2.0e-02, timing only)" in text
    assert "**Timing only.**" in text and "in bf16: bf16 storage" in text


def saved(text, opset, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 7, opset_import: ["" : {opset}]> net {text}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.float32(w), name) for name, w in weights.items()
    )
    onnx.save(model, "net.onnx")
    return "net.onnx"


def test_onnxruntime_quantises_a_model_older_than_scales_for_each_filter(desk):
    text = "(float[1,8,6,6] x) => (float[1,8,4,4] y) { y = Conv(x, w) }"
    model = saved(text, 11, w=np.random.default_rng(0).normal(size=(8, 8, 3, 3)))
    assert_right(measure(desk, model, "onnxruntime", precision="int8"))


def test_openvino_rounds_no_attention_mask(desk):
    text = """(float[1,2,16,16] x) => (float[1,2,16,16] y) {
        scores = MatMul(x, w) seen = Round(x) mask = Mul(seen, far) masked = Add(scores, mask)
        y = Softmax<axis=-1>(masked) }"""
    model = saved(
        text, 13, w=np.random.default_rng(0).normal(size=(16, 16)) / 4, far=np.finfo(np.float32).min
    )
    installed("openvino")()  # which imports it without its usage reporting
    from netlap.measure.engines.openvino import int8

    core = int8.Core()
    int8.quantize(core, read := core.read_model(model), [make_input((1, 2, 16, 16))], seven_bits=False)
    assert [node.get_type_name() for node in read.get_ops()].count("FakeQuantize") == 1  # the product's input


def test_a_peer_is_not_blamed_for_what_int8_does_to_the_model_itself(desk):
    """One large channel takes most of the range."""
    gain, weights = np.ones(64), np.random.default_rng(0).normal(size=(64, 64))
    gain[0], weights[0] = 100, 0
    text = "(float[1,64,64] x) => (float[1,64,64] y) { wide = Mul(x, gain) a = Abs(wide) y = MatMul(a, w) }"
    weights[1:] -= weights[1:].mean(0)
    rows = measure(desk, saved(text, 13, gain=gain, w=weights), "netlap,onnxruntime", precision="int8")
    assert_right(rows)
    assert max(row.cosine for row in rows) < 0.98
