"""Peers on files that netlap's engine cannot read, their options, their profilers and their accelerators."""

import json
import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from netlap import read_layers, read_results
from netlap.measure.engines import x86
from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.onnxruntime.accelerated import placement_of
from netlap.measure.engines.onnxruntime.providers import Provider
from netlap.measure.engines.placement import Placement
from netlap.results.reader import read_records
from netlap_engine import Step
from tests.bench.harness import netlap, two_cpus
from tests.bench.peers import assert_right, installed, measure
from tests.onnx_files.models import parsed
from tests.prerequisites import missing
from tests.tflite_files import models as tflite
from tests.tflite_files.cases import conv

WEIGHTS = np.random.default_rng(0).standard_normal((4, 4, 3, 3)).astype(np.float32)
BODIES = {
    "plain": "a = Conv(x, w) y = Relu(a)",
    "foreign": "a = Conv(x, w) y = Det(a)",  # which neither our engine nor an NPU has
    "hopeless": "y = Det(x)",
    "random": "a = RandomNormalLike(x) y = Add(a, x)",
    "ragged": "a = LpPool<kernel_shape=[2,2]>(x) b = Greater(a, one) y = NonZero(b)",
}


@pytest.fixture
def files(desk):
    for name, body in BODIES.items():
        text = f"(float[1,4,6,6] x) => ({'int64' if name == 'ragged' else 'float'}[] y) {{ {body} }}"
        (desk.folder / f"{name}.onnx").write_bytes(parsed(text, w=WEIGHTS, one=np.float32(1)))
    return desk


@pytest.fixture
def lite(desk):
    features = conv(tflite.x(1, 8, 8, 3), tflite.w(8, 3, 3, 3))
    (desk.folder / "lite.tflite").write_bytes(bytes(tflite.Model(tflite.op("TANH", features))))
    return "lite.tflite"


def test_a_peer_runs_what_our_engine_refuses_and_the_sweep_goes_on(files):
    ours, theirs, lite = measure(files, "foreign.onnx", "netlap,onnxruntime,litert")
    assert (ours.status, lite.status) == ("unsupported", "unsupported")
    assert "Det" in ours.message and "onnxruntime may run it" in ours.message
    assert "litert does not read ONNX" in lite.message
    assert_right([theirs])
    assert theirs.judge == "ONNX Runtime without optimisation"


def test_info_shows_the_inputs_and_outputs_of_such_a_file(files, capsys):
    status, out, err = netlap(capsys, "info", "ragged.onnx")
    assert status == 0 and "x 1x4x6x6" in out and "y ? int64" in out and "LpPool" in err


def test_shapes_may_depend_on_the_data_but_random_numbers_cannot_be_checked(files):
    ragged, random = measure(files, ["ragged.onnx", "random.onnx"], "onnxruntime")
    assert_right([ragged])
    assert (random.status, random.check, random.warnings) == ("ok", "unchecked", "unchecked")


def test_tflite_goes_to_litert_openvino_and_mnn_as_it_is_and_to_the_others_converted(desk, lite):
    rows = measure(desk, lite, "netlap,litert,openvino,mnn,onnxruntime")
    assert_right(rows)
    assert {row.judge for row in rows} == {"reference"}


def test_litert_pins_a_thread_to_each_cpu(desk, lite):
    cpus = two_cpus()
    assert_right(measure(desk, lite, "litert", threads=2, cpus=",".join(map(str, cpus))))
    (record,) = read_records(desk.out).rounds
    assert set(record.effective.thread_masks) >= set(map(str, cpus))


def test_litert_judges_with_its_reference_kernels(desk, lite):
    from netlap import models
    from netlap.measure.planning.subjects import for_our_engine
    from netlap.measure.protocol.orders import ReferenceOrder
    from netlap.measure.worker.judging import judge

    installed("litert")
    workload = for_our_engine(models.one(lite)).workload
    ours, theirs = judge(ReferenceOrder(workload)), judge(ReferenceOrder(workload, engine="litert"))
    assert theirs.judge == "LiteRT's reference kernels"
    np.testing.assert_allclose(theirs.outputs[0].values, ours.outputs[0].values, 1e-4)


CONVERTERS = {
    "mnn": (
        "plain.mnn",
        "import _tools; _tools.mnnconvert('_ -f ONNX --modelFile plain.onnx --MNNModel plain.mnn'.split())",
    ),
    "openvino": (
        "plain.xml",
        "import sys; sys.modules['openvino.tools.ovc'] = None; import openvino as ov;"
        "ov.save_model(ov.Core().read_model('plain.onnx'), 'plain.xml')",
    ),
}


@pytest.mark.parametrize("engine", CONVERTERS)
def test_an_engines_own_format_goes_to_it(files, capsys, engine):
    installed(engine)
    name, code = CONVERTERS[engine]
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
    ours, theirs = measure(files, name, f"netlap,{engine}")
    assert ours.status == "unsupported" and f"--engine {engine}" in ours.message
    assert (theirs.status, theirs.check, theirs.input_shape) == ("ok", "unchecked", "1x4x6x6")
    (files.folder / name).write_bytes(b"not a model" * 9)
    status, _, err = netlap(capsys, "info", name)
    assert (status, err.count("\n")) == (2, 1) and "cannot read it" in err


@pytest.mark.parametrize(
    ("engine", "option"),
    [
        ("onnxruntime", "graph_optimization_level=ORT_ENABLE_BASIC"),
        ("openvino", "EXECUTION_MODE_HINT=ACCURACY"),
        ("litert", "xnnpack=false"),
        ("mnn", "hint.3=1"),
        ("ncnn", "use_sgemm_convolution=false"),
    ],
)
def test_an_option_is_recorded_and_an_unknown_one_refused(desk, lite, engine, option):
    (row,) = measure(desk, lite, engine, engine_option=option)
    assert_right([row])
    assert row.options == option
    desk.out.unlink()
    ours, row = measure(desk, lite, f"netlap,{engine}", engine_option="speed=11")
    assert (ours.status, ours.options, row.status) == ("ok", None, "unsupported")
    assert "has no option 'speed'" in row.message


@pytest.mark.parametrize("engine", ["onnxruntime", "openvino", "litert"])
def test_a_peers_own_profiler_fills_the_same_tables_and_traces(desk, lite, capsys, engine):
    assert_right(measure(desk, lite, engine, layers=True))
    layers = read_layers(desk.out)
    assert layers.type.str.contains("conv", case=False).any() and (layers.ms >= 0).all()
    status, out, _ = netlap(capsys, "profile", lite, "--engine", engine, "--loops", 3, "--out", "trace.json")
    assert status == 0 and "output right" in out and "profiled" in out
    events = json.loads((desk.folder / "trace.json").read_text())["traceEvents"]
    assert set(layers.type) <= {event.get("cat") for event in events}


@pytest.mark.slow
def test_mnn_is_tried_again_with_a_smaller_winograd_tile(desk):
    (row,) = measure(desk, "yolov3-tiny", "mnn")
    assert_right([row])
    assert row.judge == "reference" and "safer_options=hint.3=1" in row.details


@pytest.mark.parametrize(
    ("limit", "has_avx512", "note"),
    [
        (None, True, "its wheel has no AVX-512"),
        ("avx2", True, None),
        (None, False, None),
        ("sse", False, "cannot be limited to sse"),
    ],
)
def test_mnn_is_starred_only_where_its_instruction_set_differs(monkeypatch, limit, has_avx512, note):
    monkeypatch.setenv("NETLAP_ISA", limit or "")
    monkeypatch.setattr(x86, "cpu_has", lambda feature: has_avx512 or not feature.startswith("avx512"))
    assert x86.up_to_avx2().get("isa_limit") == note


@pytest.fixture
def qnn(files, monkeypatch):
    if not find_spec("onnxruntime_qnn"):
        missing("onnxruntime-qnn is not installed")
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(files.folder / "cache"))
    return files


def test_qualcomms_stack_proves_its_placement_and_its_context_is_cached(qnn):
    models = ["plain.onnx", "foreign.onnx", "hopeless.onnx"]
    whole, part, none = measure(qnn, models, "onnxruntime", device="onnxruntime:qnn", rounds=2)
    assert_right([whole, part])
    assert whole.placed == 1 and 0 < part.placed < 1 and "(Det) runs on the CPU" in part.fallbacks
    assert whole.software and whole.cold_ready_ms > 0 and whole.code_cache == "warm"
    assert none.status == "mismatch" and "placed none" in none.message and np.isnan(none.median_ms)
    details = [
        each.effective.details for each in read_records(qnn.out).rounds if each.cell.model == "foreign"
    ]
    assert [each.pop("code_cache") for each in details] == ["cold", "warm"] and details[0] == details[1]


@pytest.mark.slow
def test_an_emulated_npu_is_listed_as_software_and_never_ranked(qnn, capsys):
    listed = json.loads(netlap(capsys, "devices", "--json")[1])["accelerators"]
    assert {"onnxruntime:qnn": True, "litert:qualcomm": False}.items() <= {
        e["device"]: e["software"] for e in listed
    }.items()
    options = "--device cpu,onnxruntime:qnn --threads 1 --rounds 1 --loops 1".split()  # noqa: SIM905
    status, out, _ = netlap(capsys, "run", "plain.onnx", *options, "--out", qnn.out)
    assert status == 0 and read_results(qnn.out).engine.tolist() == ["netlap", "onnxruntime"]
    assert "qnn" not in out.partition("Best settings")[2]


def test_a_provider_that_does_not_compile_is_placed_by_a_profiled_run():
    ran = [("Conv", "GpuProvider"), ("MemcpyToHost", "GpuProvider"), ("Det", "CPUExecutionProvider")]
    steps = [Step(f"n{index}", kind, (), where, (), 0, 0) for index, (kind, where) in enumerate(ran)]
    provider = Provider(Accelerator("gpu", "a GPU"), "GpuProvider")
    assert placement_of(steps, provider) == Placement(1, 1, ["n2 (Det)"])


def test_an_accelerator_that_is_not_there_is_one_line_with_what_would_work(qnn, capsys):
    status, out, err = netlap(capsys, "run", "plain.onnx", "--device", "onnxruntime:tpu")
    assert (status, out, err.count("\n")) == (2, "", 1) and "--device onnxruntime:qnn would work" in err


@pytest.mark.slow
def test_litert_runs_on_a_gpu_with_its_placement(desk, lite, gpu, monkeypatch):
    monkeypatch.delenv("VK_INSTANCE_LAYERS", raising=False)
    (row,) = measure(desk, lite, "litert", device="litert:gpu")
    assert_right([row])
    assert row.placed == 1


def test_reports_call_engines_engines(files, capsys):
    measure(files, "plain.onnx", "netlap,onnxruntime")
    out = netlap(capsys, "report", files.out)[1]
    assert "Fastest engine" in out and "device" not in out
