"""Logs of other engines' benchmarks. The figures are invented."""

import codecs
import re

import pytest

from tests.bench.test_import import attempt, imported, line, rows  # noqa: F401 - fixtures

# ruff: noqa: F811


def litert(model="mobilenet", avg=20600, prefix="INFO: ", extra=()):
    lines = [
        "STARTING!",
        "Num threads: [2]",
        f"Graph: [/data/local/tmp/{model}.tflite]",
        *extra,
        "count=9 first=90000 curr=30000 min=30000 max=90000 avg=40000 std=20",
        f"count=50 first=21000 curr=20500 min=100 max=29000 avg={avg} std=20",
        "Inference timings in us: Init: 5000, First inference: 90000, Warmup (avg): 40000, "
        f"Inference (avg): {avg}",
    ]
    return "".join(f"{prefix}{each}\n" for each in lines)


@pytest.mark.parametrize(
    ("name", "means"),
    [
        ("tflite", [20.6]),
        ("mnn", [20.125, 6.4]),
        ("trtexec", [1.2]),
        ("ortperf", [20.5]),
        ("openvino", [20.5]),
    ],
)
def test_each_tools_log_however_it_is_saved(shared, imported, name, means):
    text = (shared / "faults" / f"{name}.log").read_text()
    table = imported(text)
    assert table.avg_ms.tolist() == pytest.approx(means, 1e-4) and table.imported.all()
    windows = text.replace("\n", "\r\n")
    typeset = text.replace("[ - ]", "[ \N{EN DASH} ]")
    for saved in (windows.encode("utf-16"), codecs.BOM_UTF8 + windows.encode(), text.rstrip(), typeset):
        assert imported(saved).equals(table)


def test_several_runs_through_logcat_beside_benchncnns(imported):
    logcat = "12-01 10:00:00.123  4242  4242 I tflite  : "
    on_gpu = [
        "Use gpu: [1]",
        "Explicitly applied GPU delegate, and the model graph will be partially executed",
    ]
    text = litert(prefix=logcat) + litert("yolo", 1500, logcat, on_gpu) + line("squeezenet")
    assert sorted(
        rows(imported(text), "model", "device", "threads", "loops", "avg_ms", "warnings"), key=str
    ) == [
        ("mobilenet", "cpu", 2, 50, 20.6, None),
        ("ncnn-squeezenet", None, None, None, 10.5, None),
        ("yolo", "gpu", None, 50, 1.5, "fallback"),
    ]


def test_a_run_that_is_cut_short_gives_no_warm_up_as_its_result(attempt):
    status, errors, _ = attempt(litert().partition("INFO: count=50")[0])
    assert status == 2 and "cut short" in errors


@pytest.mark.parametrize(
    "text",
    ["count=50 first=21000 min=20000 max=29000 avg=20600\n", "rtt min/avg/max = 1.0/2.0/3.0 ms\n"],
)
def test_an_unknown_tools_figures_are_not_taken_for_milliseconds(attempt, text):
    assert attempt(text)[0] == 2


def test_a_heading_beats_a_prompt(shared, imported):
    assert "s" not in set(imported((shared / "faults/short-prompt.md").read_text(), name="a.md").host)


def test_two_header_rows_are_named(attempt):
    status, errors, _ = attempt("Model,Pi,\n,1 thread,4 threads\nalexnet,20,8\n", name="a.csv")
    assert status == 2 and "header" in errors


@pytest.mark.parametrize("space", [" ", "\xa0"])
def test_a_models_name_may_have_a_space(shared, imported, space):
    text = (shared / "faults/mnn.log").read_text().replace("alpha.mnn", f"my{space}net.mnn")
    assert imported(text).model.tolist() == ["my net", "beta"]
    text = re.sub(r"--onnx=\S+", '--onnx="my models/a b.onnx"', (shared / "faults/trtexec.log").read_text())
    assert imported(text).model.tolist() == ["a b"]
