"""A check that does not cry wolf, and still catches what is injected."""

from dataclasses import replace

import numpy as np
import pytest

from netlap import models, run_sweep
from netlap.measure.check.checking import check, is_borderline
from netlap.measure.check.expected import Expected
from netlap.measure.driver import reference
from netlap.measure.planning.subjects import for_our_engine
from netlap.measure.protocol.orders import ReferenceOrder
from netlap.measure.worker.judging import judge
from netlap.results.reader import read_records
from tests.bench.harness import QUICK
from tests.onnx_files.models import parsed

VALUES = np.random.default_rng(0).random(5000, np.float32)


def verdict(got, expected, precision="fp32"):
    return check(got, Expected.by("a judge", expected), precision)


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_an_output_near_zero_is_unchecked_unless_it_is_far_off(precision):
    tiny = VALUES * 2e-5
    noise = np.float32(1.3e-7 if precision == "fp32" else 2e-5) * VALUES[::-1]
    result = verdict({"y": tiny + noise}, {"y": tiny}, precision)
    assert result.verdict == "unchecked" and "--input" in result.message
    assert verdict({"y": tiny}, {"y": tiny}, precision).verdict == "right"
    assert verdict({"y": VALUES[::-1]}, {"y": tiny}, precision).verdict == "wrong"


@pytest.mark.parametrize("value", [0, 1])
def test_a_saturated_output_proves_nothing_but_can_be_wrong(value):
    flat = np.full(100, value, np.float32)
    assert verdict({"y": flat}, {"y": flat}).verdict == "unchecked"
    assert verdict({"y": 1 - flat}, {"y": flat}).verdict == "wrong"


def test_each_output_is_held_to_its_own_scale_and_one_that_can_tell_is_enough():
    expected = {"boxes": 640 * VALUES, "scores": VALUES / 50, "idle": VALUES * 1e-9}
    assert verdict({**expected, "idle": VALUES * 2e-9}, expected).verdict == "right"
    result = verdict({**expected, "scores": VALUES / 49}, expected)
    assert result.verdict == "wrong" and "'scores'" in result.message


def test_places_may_differ_among_ties_and_nowhere_else(desk):
    text = "(float[1,6] x) => (int64[1,3] places) { s = Round(x) v, places = TopK(s, k) }"
    (desk.folder / "top.onnx").write_bytes(parsed(text, k=[3]))
    workload = for_our_engine(models.one("top.onnx")).workload
    expected = judge(ReferenceOrder(replace(workload, given={"x": np.float32([[5, 9, 5, 1, 9, 5]])})))
    verdicts = {
        (1, 4, 0): "right",
        (4, 1, 5): "right",
        (1, 4, 3): "wrong",
        (1, 1, 0): "wrong",
        (1, 4, 6): "wrong",
    }
    assert {
        each: check({"places": np.array(each)}, expected, "fp32").verdict for each in verdicts
    } == verdicts


def test_without_a_graph_labels_must_be_equal_unless_their_scores_are_tied():
    scores, labels = np.float32([9, 9, 5, 1]), np.array([3, 7, 2, 0])
    expected = {"scores": scores, "labels": labels}
    assert verdict({"scores": scores, "labels": labels[[1, 0, 2, 3]]}, expected).verdict != "wrong"
    assert verdict({"scores": scores, "labels": labels[[0, 1, 3, 2]]}, expected).verdict == "wrong"


def test_a_model_that_magnifies_rounding_gets_the_limit_that_its_noise_calls_for(desk):
    text = "(float[1,50] x) => (float[1,50] y) { a = Mul(x, gain) y = Sin(a) }"
    (desk.folder / "chaos.onnx").write_bytes(parsed(text, gain=np.float32(1000)))
    workload = for_our_engine(models.one("chaos.onnx")).workload
    plain, noisy = (judge(ReferenceOrder(workload, noise_of=each)) for each in (None, "fp32"))
    values = plain.outputs[0].values
    assert [check({"y": values + 5e-4}, each, "fp32").verdict for each in (plain, noisy)] == [
        "wrong",
        "right",
    ]
    assert check({"y": values + 0.02}, noisy, "fp32").verdict == "wrong"


def test_tolerance_overrides_the_limit_and_is_recorded(desk):
    model = desk.model(fault="slightly off")
    assert run_sweep(model, out="strict.jsonl", **QUICK).status.tolist() == ["wrong output"]
    table = run_sweep(model, out=desk.out, tolerance=0.05, **QUICK)
    assert table[["check", "tolerance"]].values.tolist() == [["right", 0.05]]
    assert [each.method["tolerance"] for each in read_records(desk.out).sessions.values()] == [0.05]


def test_a_wrong_engine_is_tried_with_its_safer_setting_which_is_recorded(desk):
    options = {**QUICK, "engine": "careful", "rounds": 2}
    cured, hopeless = run_sweep(
        [desk.model("a", "slightly off"), desk.model("b", "wrong")], **options
    ).itertuples()
    assert (cured.check, cured.rounds) == ("right", 2) and "safer_options=careful=1" in cured.details
    assert "safer setting" in cured.warnings and hopeless.status == "wrong output"


def test_samples_never_decide_for_a_peer_or_near_the_limit(desk):
    assert run_sweep("cifar", **QUICK).judge.tolist() == ["reference"]
    subject = for_our_engine(models.one("yolov3-tiny"))
    samples, whole = reference.shipped(subject), reference.whole_outputs(subject, "fp32")
    outputs = {each.name: each.values.copy() for each in whole.outputs}
    assert not is_borderline(check(outputs, samples, "fp32"))
    for each in whole.outputs:
        errors = np.random.default_rng(0).laplace(size=each.size)  # few are large, as with Winograd
        outputs[each.name] += 1.5e-4 * each.scale * errors / np.abs(errors).max()
    by_samples = check(outputs, samples, "fp32")
    assert check(outputs, whole, "fp32").verdict == "wrong"
    assert by_samples.verdict == "wrong" or is_borderline(by_samples)


def test_cold_and_warm_starts_are_kept_apart(desk, monkeypatch):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(desk.folder / "cache"))
    (row,) = run_sweep(desk.model(), out=desk.out, **{**QUICK, "engine": "netlap", "rounds": 2}).itertuples()
    cold, warm = read_records(desk.out).rounds
    assert [each.effective.details["code_cache"] for each in (cold, warm)] == ["cold", "warm"]
    assert row.compile_ms == warm.compile_ms
    assert row.cold_ready_ms == pytest.approx(cold.load_ms + cold.compile_ms + cold.first_ms)


def test_a_variance_that_cancels_is_no_fault_even_where_the_inputs_are_integers(desk):
    text = """(int32[1,512,8] ids) => (float[1,512,8] y) {
        f = Cast<to=1>(ids) x = Mul(f, small) near = Add(x, offset) squares = Mul(near, near)
        m = ReduceMean<axes=[1]>(near) q = ReduceMean<axes=[1]>(squares) mm = Mul(m, m) v = Sub(q, mm)
        d = Sub(near, m) w = Add(v, tiny) y = Div(d, w) }"""
    constants = {"small": np.float32(4e-3), "offset": np.float32(0.7), "tiny": np.float32(1e-6)}
    (desk.folder / "norm.onnx").write_bytes(parsed(text, **constants))
    (row,) = run_sweep("norm.onnx", **{**QUICK, "engine": "netlap"}).itertuples()
    assert (row.status, row.check) == ("ok", "unchecked") and row.error > 1e-3


def test_a_float16_model_may_be_rounded_to_halves(desk):
    text = "(float[1,64] x) => (float[1,64] y) { h = Cast<to=10>(x) t = Tanh(h) y = Cast<to=1>(t) }"
    (desk.folder / "half.onnx").write_bytes(parsed(text))
    expected = reference.whole_outputs(for_our_engine(models.one("half.onnx")), "fp32")
    (exact,) = (each.values for each in expected.outputs)
    assert check({"y": exact.astype(np.float16)}, expected, "fp32").verdict == "right"
    assert check({"y": exact * 1.1}, expected, "fp32").verdict == "wrong"
