"""Judging outputs, and the zoo's shipped samples."""

from dataclasses import replace

import numpy as np
import pytest

from netlap import zoo
from netlap.measure.check.checking import check, with_int8_cosines
from netlap.measure.check.expected import Expected, Output
from netlap.measure.driver import reference
from netlap.measure.planning import subjects
from netlap.measure.protocol.orders import ReferenceOrder
from netlap.measure.worker import judging

ZOO = zoo.resolve(zoo.groups())
REGENERATE = "run scripts/make_zoo_outputs.py"
VALUES = np.random.default_rng(0).uniform(-10, 10, 50_000).astype(np.float32)
WHOLE = Expected((Output("out", VALUES.size, 10.0, False, VALUES),))


def softmax(logits):
    powers = np.exp(logits - logits.max())
    return (powers / powers.sum()).astype(np.float32)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 3e-2), ("bf16", 1e-1)])
@pytest.mark.parametrize("expected", [WHOLE, WHOLE.sampled([])], ids=["whole", "sampled"])
def test_each_precision_has_its_tolerance(expected, precision, tolerance):
    near, far = (check({"y": VALUES + 10 * tolerance * share}, expected, precision) for share in (0.9, 1.1))
    assert (near.verdict, far.verdict) == ("right", "wrong")
    assert far.error == pytest.approx(1.1 * tolerance, rel=0.02)


def test_samples_notice_one_wrong_value_anywhere_and_never_overstate_an_error():
    sampled = Expected.from_bytes(WHOLE.sampled([1.5]).to_bytes())
    assert sampled.outputs[0].values.size == 1024
    for index in (0, 1, 12_345, VALUES.size - 1):
        values = VALUES.copy()
        values[index] += 1
        result = check({"y": values}, sampled, "fp32")
        assert (result.verdict, result.against) == ("wrong", "samples")
        assert result.error <= check({"y": values}, WHOLE, "fp32").error


def test_the_error_is_taken_before_a_final_softmax():
    logits = VALUES[:1000].astype(np.float64)
    expected = Expected((Output("prob", 1000, 10.0, True, softmax(logits)),))
    hidden = logits.copy()
    hidden[logits.argmin()] += 0.01  # it changes a probability by 1e-12
    assert check({"p": softmax(hidden)}, expected, "fp32").error == pytest.approx(1e-3, rel=0.01)
    assert check({"p": softmax(logits + 1e-5 * np.sin(logits))}, expected, "fp32").verdict == "right"
    assert check({"p": 2 * softmax(logits)}, expected, "fp32").verdict == "wrong"


def test_a_peers_int8_is_judged_by_cosine_similarity():
    assert check({"y": np.round(VALUES)}, WHOLE, "int8").verdict == "right"
    assert check({"y": np.sign(VALUES)}, WHOLE, "int8").verdict == "wrong"


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"), [(0.3, 0.4, "right"), (0.3, 0.6, "wrong"), (9, 2.5, "wrong")]
)
def test_a_peer_may_lose_twice_what_the_int8_reference_does(ours, theirs, verdict):
    first, second = VALUES.std() * np.random.default_rng(1).standard_normal((2, VALUES.size), np.float32)
    int8 = Expected((replace(WHOLE.outputs[0], values=VALUES + ours * first),))
    assert check({"y": VALUES + theirs * second}, with_int8_cosines(WHOLE, int8), "int8").verdict == verdict


@pytest.mark.parametrize("squash", [softmax, lambda x: 1 / (1 + np.exp(-x))])
def test_the_cosine_fails_outputs_that_are_alike_only_in_being_positive(squash):
    logits = VALUES[:1000] / 50
    expected = Expected((Output("p", 1000, 0.2, squash is softmax, squash(logits)),))
    assert check({"p": squash(np.round(logits, 2))}, expected, "int8").verdict == "right"
    for wrong in (logits[::-1], 0 * logits):
        assert check({"p": squash(wrong)}, expected, "int8").verdict == "wrong"


@pytest.mark.parametrize(
    ("noise", "departure", "verdict"),
    [(0.1, 0.14, "right"), (0.1, 0.25, "wrong"), (0.01, 0.14, "wrong"), (20, 14, "unchecked")],
)
def test_our_int8_may_leave_the_quantised_reference_by_what_its_noise_explains(noise, departure, verdict):
    first, second = np.random.default_rng(1).standard_normal((2, VALUES.size), np.float32)
    exact = VALUES + noise * first
    expected = replace(WHOLE, quantized=Expected((replace(WHOLE.outputs[0], values=exact),)))
    result = check({"y": exact + departure * second}, expected, "int8")
    assert (result.verdict, result.against) == (verdict, "int8 reference")
    assert result.error == pytest.approx(np.abs(exact + departure * second - VALUES).max() / 10)


@pytest.mark.parametrize(
    "outputs", [{}, {"y": VALUES[1:]}, {"y": VALUES, "z": VALUES}, {"y": VALUES * np.inf}, {"y": VALUES * 0}]
)
def test_missing_misshapen_infinite_and_empty_outputs_are_wrong(outputs):
    assert check(outputs, WHOLE, "fp32").verdict == "wrong"


def test_nothing_is_right_against_a_reference_that_is_not_finite():
    broken = Expected((replace(WHOLE.outputs[0], values=VALUES * np.nan, scale=np.nan),))
    assert check({"y": VALUES}, broken, "fp32").verdict == "unchecked"


def test_every_zoo_model_has_samples_for_its_present_text_and_weights():
    stale = [model.name for model in ZOO if reference.shipped(subjects.for_our_engine(model)) is None]
    assert not stale, REGENERATE
    assert len(list(reference.SHIPPED.glob("*/*.npz"))) == len(ZOO)


def test_samples_are_not_used_for_another_size_seed_or_fork():
    (model,) = zoo.resolve(["cifar"])
    for options in [{"size": "32"}, {"seed": 1}, {"fork": "AlexeyAB"}]:
        assert reference.shipped(subjects.for_our_engine(model, **options)) is None


@pytest.mark.parametrize(
    "model",
    [
        pytest.param(
            m, id=m.name, marks=() if m.name in ("cifar", "resnet18", "yolov3-tiny") else pytest.mark.slow
        )
        for m in ZOO
    ],
)
def test_the_shipped_samples_are_the_references(model):
    subject = subjects.for_our_engine(model)
    fresh, shipped = judging.judge(ReferenceOrder(subject.workload)), reference.shipped(subject)
    assert shipped is not None, REGENERATE
    assert [output.size for output in shipped.outputs] == [o.size for o in fresh.outputs], REGENERATE
    kept = [replace(o, size=o.values.size) if o.boxes else o for o in shipped.outputs]  # only the best boxes
    values = {output.name: output.values for output in fresh.outputs}
    assert check(values, replace(shipped, outputs=tuple(kept)), "fp32").error < 1e-5, REGENERATE
    assert [output.scale for output in shipped.outputs] == pytest.approx(
        [o.scale for o in fresh.outputs], 1e-4
    )


@pytest.mark.parametrize(("precision", "quantized"), [("fp16", False), ("int8", False), ("int8", True)])
def test_detections_are_matched_by_content_since_rounding_reorders_and_drops_them(precision, quantized):
    rows = np.random.default_rng(0).random((40, 6), np.float32)
    rows[:, 0] = np.arange(40) % 3
    expected = Expected.from_bytes(
        Expected((Output("boxes", rows.size, 1.0, False, rows.ravel(), True),)).to_bytes()
    )

    def verdict(found):
        return check(
            {"boxes": found}, replace(expected, quantized=expected if quantized else None), precision
        ).verdict

    assert verdict(rows[::-1][:37] + np.float32([0, 0.01, 0.01, 0, 0, -0.01])) == "right"
    assert verdict(rows + np.float32([0, 0, 0.15, 0, 0, 0])) == "wrong"
    assert verdict(rows + np.float32([1, 0, 0, 0, 0, 0])) == "wrong"
    assert verdict(rows[:20]) == verdict(rows[:0]) == "wrong"
