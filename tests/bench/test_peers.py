"""The peer engines, run through the harness as users run them, and the comparison script."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, save

import netlap_engine
from netlap.measure import engines
from netlap.measure.engines import x86
from netlap.measure.protocol.orders import Workload
from netlap.results.reader import read_records
from netlap.results.records import Check, Effective, ModelFacts, Round
from tests import vulkan_tools
from tests.bench import harness
from tests.bench.peers import assert_right, installed, measure, script

PEERS = ["ncnn", "onnxruntime", "openvino", "mnn"]
# A shortcut between unlike shapes, a padded pool, and two heads of odd sizes.
DETECTOR = """
[net] width=22 height=18 channels=3
[convolutional] batch_normalize=1 filters=16 size=3 pad=1 activation=leaky
[convolutional] filters=32 size=3 stride=2 pad=1 activation=linear
[shortcut] from=-2 activation=leaky
[maxpool] size=2 stride=1
[convolutional] filters=7 size=1 activation=linear
[yolo] mask=0 anchors=4,4,8,8 classes=2 num=2
[route] layers=3
[upsample] stride=2
[convolutional] filters=7 size=1 activation=linear
[yolo] mask=1 anchors=4,4,8,8 classes=2 num=2
""".replace(" ", "\n")
# ncnn has no shader for its detection layers.
WITHOUT_SHADER = """7767517
3 3
Input       data 0 1 data 0=8 1=6 2=4
Convolution conv 1 1 data conv 0=7 1=3 4=1 5=1 6=252
Yolov3DetectionOutput boxes 1 1 conv boxes 0=2 1=1 2=0.01 -23304=2,4.0,4.0 -23305=1,0.0 -23306=1,8.0
"""


@pytest.fixture
def detector(desk):
    (desk.folder / "detector.cfg").write_text(DETECTOR)
    return "detector.cfg"


@pytest.fixture
def own_onnx(desk):
    """With a free batch size, two inputs, and outputs that are listed in the reverse of their order."""
    weight = np.random.default_rng(0).normal(size=(4, 3, 3, 3)).astype(np.float32)
    nodes = [
        helper.make_node("Conv", ["image", "w"], ["early one"], pads=[1, 1, 1, 1]),
        helper.make_node("Add", ["early one", "extra"], ["late"]),
    ]

    def ports(*described):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", c, 5, 7]) for n, c in described]

    inputs, outputs = ports(("image", 3), ("extra", 4)), ports(("late", 4), ("early one", 4))
    graph = helper.make_graph(nodes, "own", inputs, outputs, [numpy_helper.from_array(weight, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    save(model, desk.folder / "own.onnx")
    return "own.onnx"


@pytest.mark.parametrize("name", PEERS)
def test_a_peer_is_right_on_two_pinned_threads(desk, detector, name):
    first, second = harness.two_cpus()
    assert_right(measure(desk, detector, name, threads=2, cpus=f"{first},{second}"))
    (record,) = read_records(desk.out).rounds
    assert record.effective.threads == 2
    if name != "openvino":  # which is only confined to the two
        assert record.effective.thread_masks[0] == str(first)
        assert str(second) in record.effective.thread_masks


@pytest.mark.parametrize("names", ["ncnn,mnn", pytest.param("onnxruntime,openvino", marks=pytest.mark.slow)])
def test_a_peer_keeps_the_order_of_an_onnx_models_inputs_and_outputs(desk, own_onnx, names):
    assert_right(measure(desk, own_onnx, names))


def test_a_users_own_files_are_not_converted(desk, detector, own_onnx):
    netlap_engine.load(detector).save("own.param")
    assert_right(measure(desk, "own.param", "ncnn"))
    (folder := desk.folder / "shared/own").mkdir(parents=True)
    for name, model, weights in [("ncnn", "own.param", "own.bin"), ("onnxruntime", own_onnx, None)]:
        workload = Workload(desk.folder / model, weights and desk.folder / weights, None, 0, {})
        engine = installed(name)
        engine.convert(engine.__new__(engine), workload, "fp32", folder)  # without importing the peer here
    assert list(folder.parent.rglob("*")) == [folder]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::netlap_engine.NetlapWarning")
def test_a_precision_or_device_that_a_peer_lacks_is_refused_not_replaced(desk):
    rows = measure(desk, desk.model(), "onnxruntime,mnn", precision="bf16")
    assert [row.status for row in rows] == ["unsupported"] * 2
    assert all("does not run in bf16" in row.message for row in rows)
    desk.out.unlink()
    (row,) = measure(desk, desk.model(), "ncnn", device="vulkan:99")
    assert (row.status, row.message) == ("unavailable", "ncnn finds no vulkan:99")


def test_onnx_runtime_says_that_it_cannot_change_a_size_that_the_file_fixes(desk, own_onnx):
    (row,) = measure(desk, own_onnx, "onnxruntime", shape=["image=1x3x9x9", "extra=1x4x9x9"])
    assert row.status == "unsupported" and "fixes the input 'image' as Nx3x5x7" in row.message


def test_a_peer_that_is_absent_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "MNN", None)
    with pytest.raises(netlap_engine.UsageError, match=r"not installed; run: pip install MNN$"):
        engines.find("mnn")


def test_no_peer_loads_its_usage_reporting(desk):
    for name in PEERS:
        installed(name)
    code = f"""if True:
        import os, pathlib, sys
        from netlap.measure import engines
        from netlap.measure.protocol import messages, orders
        workload = orders.Workload(pathlib.Path({desk.model()!r}), None, None, 0, dict(data=(3, 10, 12)))
        engines.find("onnxruntime")(), engines.find("openvino")()
        engines.find("mnn")().convert(workload, "fp32", pathlib.Path())
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1" and os.path.exists("model.mnn")
        assert not [name for name in sys.modules if "telemetry" in name or name.startswith("MNN.tools")]
    """
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


@pytest.mark.slow
def test_openvino_follows_netlap_isa_and_the_others_say_that_they_cannot(desk, monkeypatch):
    if not x86.cpu_has("avx2"):
        pytest.skip("needs an x86 CPU with AVX2")
    monkeypatch.setenv("NETLAP_ISA", "sse")
    rows = measure(desk, desk.model(), "openvino,onnxruntime")
    assert_right(rows)
    assert [row.details for row in rows] == ["isa_limit=SSE41", "isa_limit=cannot be limited to sse"]


@pytest.mark.parametrize(("widest", "limit"), [("avx2", None), ("avx512f", "avx2")])
def test_netlap_isa_is_a_limit_only_below_the_cpus_best(monkeypatch, widest, limit):
    monkeypatch.setenv("NETLAP_ISA", "avx2")
    monkeypatch.setattr(x86, "cpu_has", lambda feature: feature in ("avx2", widest))
    assert x86.isa_limit() == limit


@pytest.fixture
def software_gpu(monkeypatch):
    """Without the validation layer, which is there for our own shaders."""
    device = vulkan_tools.select(monkeypatch)
    monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
    return device


@pytest.mark.slow
def test_ncnn_on_vulkan_rehearses_once_and_declares_its_layers_on_the_cpu(desk, software_gpu):
    (desk.folder / "boxes.param").write_text(WITHOUT_SHADER)
    (row,) = measure(desk, "boxes.param", "ncnn", device=software_gpu, rounds=2)
    assert_right([row])
    assert row.fallbacks == "ncnn runs boxes (Yolov3DetectionOutput) on the CPU"
    rounds = read_records(desk.out).rounds
    assert [each.effective.details["rehearsal_ms"] > 0 for each in rounds] == [True, False]


@pytest.mark.slow
def test_ncnn_on_vulkan_runs_a_converted_detector_wholly_there(desk, detector, software_gpu):
    rows = measure(desk, detector, "ncnn", device=software_gpu, precision="fp32,fp16")
    assert_right(rows)
    assert [row.fallbacks for row in rows] == [None, None]
    assert rows[0].error < 1e-5 < rows[1].error


def test_the_script_measures_into_one_file_and_leaves_no_converted_model(desk, detector, monkeypatch):
    installed("onnxruntime")
    monkeypatch.setenv("TMPDIR", str(scratch := desk.folder / "scratch"))
    scratch.mkdir()
    options = "--engine", "netlap,onnxruntime", "--seconds", 0.01, "--out", desk.out
    done = script(detector, desk.model(), *options)
    assert done.returncode == 0, done.stderr
    order = [(each.cell.model, each.cell.engine) for each in read_records(desk.out).rounds]
    assert order == [
        (model, engine) for model in ("detector", "tiny") for engine in ("netlap", "onnxruntime")
    ]
    assert "| other | 2 of 2 |" in done.stdout
    assert not list(scratch.iterdir())
    before = desk.out.read_bytes()
    assert script(detector, *options).returncode == 2
    assert desk.out.read_bytes() == before


def test_the_table_ranks_only_checked_times_and_averages_by_group(tmp_path):
    times = {
        "resnet18": {"netlap": 10.0, "ncnn": 40.0, "mnn": 5.0},
        "resnet50": {"netlap": 20.0, "ncnn": 20.0, "mnn": "wrong output"},
        "a|<b>": {"netlap": 1.0, "ncnn": 3.0, "mnn": 1.5},
    }
    outcomes = {harness.cell(m, engine=e): [ms] for m, row in times.items() for e, ms in row.items()}

    def described(record):
        if not isinstance(record, Round):
            return record
        model, engine = record.cell.model, record.cell.engine
        checked = (model, engine) != ("resnet18", "mnn")
        fallbacks = ("ncnn runs x on the CPU",) * ((model, engine) == ("resnet50", "ncnn"))
        return replace(
            record,
            check=Check("right") if checked else Check(),
            model=ModelFacts(flops=2_000_000_000, in_zoo=model.startswith("resnet")),
            effective=Effective(fallbacks=fallbacks),
        )

    path = harness.save(tmp_path / "r.jsonl", map(described, harness.sweep_records(outcomes)))
    lines = script("--from", path).stdout.splitlines()
    assert "| resnet18 | 3x8x8 | 10.00 | 40.00 | unchecked | ncnn | 4.00 | 200 |" in lines
    assert r"| resnet50 | 3x8x8 | 20.00 | 20.00\* | wrong output | ncnn | 1.00 | 100 |" in lines
    assert any(line.startswith(r"| a\|\<b\> | 3x8x8 |") and "| mnn | 1.50 |" in line for line in lines)
    assert "- ncnn runs x on the CPU: ncnn on resnet50" in lines
    assert "| cpu, fp32, 1 thread, CPUs 0 | darknet | 2 of 2 | 2.00 | 1.00 (resnet50) |" in lines
