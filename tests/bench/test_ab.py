"""`netlap ab`, with scripted engines whose differences are far beyond any noise."""

import json
import sys
from pathlib import Path

import psutil
import pytest

import netlap as library
from netlap.measure.driver import contest
from netlap.results.reader import read_records
from tests.bench.harness import netlap

BRIEF = ("--engine", "fake", "--loops", "4")


def ab(capsys, *arguments):
    status, out, err = netlap(capsys, "ab", *arguments, "--json", "ab.json")
    return status, json.loads(Path("ab.json").read_text())["cells"], out + err


def test_a_slower_model_fails_whatever_its_name_and_the_rounds_stop_early(desk, capsys):
    models = desk.model("before", "steady"), desk.model("after", "slow")
    status, (cell,), text = ab(capsys, *models, *BRIEF, "--rounds", 30, "--out", desk.out)
    assert (status, cell["verdict"], cell["old"]["model"], cell["new"]["check"]) == (
        1,
        "slower",
        "before",
        "right",
    )
    assert 1.03 < cell["low"] < cell["ratio"] < cell["high"]
    assert "before -> after" in text
    rounds = read_records(desk.out).rounds
    assert (
        len({each.effective.details["pid"] for each in rounds})
        == len(rounds)
        == 2 * cell["new"]["rounds"]
        < 60
    )
    assert all(sum(each.pairing.turns) == len(each.samples_ms) for each in rounds)
    assert library.read_results(desk.out).model.tolist() == ["before", "after"]
    assert "made in one go" in netlap(capsys, "run", "--resume", "--out", desk.out)[2]
    assert psutil.Process().children() == []


def test_a_faster_model_passes(desk, capsys):
    status, (cell,), _ = ab(
        capsys, desk.model("a", "slow"), desk.model("b", "steady"), *BRIEF, "--rounds", 30
    )
    assert (status, cell["verdict"], cell["limit"]) == (0, "within the limit", 0.03)


@pytest.mark.parametrize("limit", [("--rounds", 1), ("--time-limit", 0.001)])
def test_it_never_passes_for_lack_of_evidence(desk, capsys, limit):
    model = desk.model()
    status, (cell,), text = ab(
        capsys, model, model, *BRIEF, *limit, "--fail-above", "900%", "--junit", "j.xml"
    )
    assert (status, cell["verdict"], cell["low"], cell["new"]["rounds"]) == (3, "inconclusive", None, 1)
    assert "time ran out" in text
    assert "<error " in Path("j.xml").read_text()


@pytest.mark.parametrize(
    ("old", "new", "status", "verdict", "cause"),
    [
        (None, "wrong", 1, "broke", "wrong output"),
        (None, "wrong later", 1, "broke", "wrong output"),
        (None, "segfault", 1, "broke", "SIGSEGV"),
        ("wrong", None, 2, "old failed", "wrong output"),
    ],
)
def test_both_outputs_are_checked(desk, capsys, old, new, status, verdict, cause):
    found, (cell,), text = ab(capsys, desk.model("a", old), desk.model("b", new), *BRIEF)
    assert (found, cell["verdict"], cell["ratio"]) == (status, verdict, None)
    assert cause in text
    assert psutil.Process().children() == []


def test_the_side_that_waits_is_stopped(desk, capsys):
    model = desk.model(fault="spins")
    ab(capsys, model, model, *BRIEF, "--rounds", 1)
    states = (desk.folder / "pids.states").read_text().split()
    assert states.count("stopped") > 0.8 * len(states) > 10  # a signal takes a moment to arrive


@pytest.mark.parametrize(
    ("fault", "metric", "verdict"),
    [("stutters", "p95", "slower"), pytest.param("hoards", "memory", "larger", marks=pytest.mark.slow)],
)
def test_tails_and_memory_are_gated(desk, capsys, fault, metric, verdict):
    models = desk.model("a", "steady"), desk.model("b", fault)
    options = "--engine", "fake", "--loops", 45, "--rounds", 12, "--fail-above", f"{metric}=50%"
    status, (cell,), _ = ab(capsys, *models, *options)
    assert (status, cell["metric"], cell["verdict"]) == (1, metric, verdict)


@pytest.mark.parametrize(
    ("fault", "free", "reason"), [("slow", 10**12, "one run takes"), (None, 1, "do not fit")]
)
def test_where_turns_cannot_be_fair_it_alternates_rounds_and_says_so(
    desk, capsys, monkeypatch, fault, free, reason
):
    monkeypatch.setattr(contest, "_LONGEST_RUN_MS", 15 if fault else 1000)
    monkeypatch.setattr(contest, "available_memory", lambda: free)
    _, (cell,), text = ab(
        capsys, desk.model("a"), desk.model("b", fault), *BRIEF, "--rounds", 1, "--out", desk.out
    )
    assert reason in text
    assert "whole rounds" in text
    assert cell["ratio"] > 0
    assert [each.pairing.turns for each in read_records(desk.out).rounds] == [(), ()]


def test_a_cell_that_is_in_two_pairs_is_judged_in_both(desk, capfd, gpu):
    options = "--device", f"cpu,{gpu}", "--threads", "1,2", "--rounds", 1
    _, cells, _ = ab(capfd, desk.model(), *BRIEF, *options)
    assert [(cell["old"]["threads"], cell["new"]["rounds"]) for cell in cells] == [(1, 1), (2, 1)]


@pytest.mark.slow
def test_it_names_the_layer_that_changed(desk, capsys):
    layer = "[convolutional]\nfilters={}\nsize={}\npad=1\nactivation=leaky\n"
    for name, size in (("a", 1), ("b", 5)):
        layers = layer.format(16, 1) + layer.format(32, size) + layer.format(8, 1)
        Path(f"{name}.cfg").write_text(f"[net]\nwidth=48\nheight=48\nchannels=16\n{layers}")
    _, (cell,), text = ab(capsys, "a.cfg", "b.cfg", "--layers", "--rounds", 2, "--loops", 10)
    assert cell["layers"][0]["name"].endswith("layer_1")
    assert "Layers that changed" in text


def test_another_installation_runs_its_own_software(desk, capsys):
    info = desk.folder / "other" / "pytest-99.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: pytest\nVersion: 99\n")
    python = desk.folder / "other" / "python"
    setting = f"""FAKE_SCRIPT='{{"tiny": "slow"}}' PYTHONPATH={info.parent}:$PYTHONPATH"""
    python.write_text(f'#!/bin/sh\n{setting} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    _, (cell,), text = ab(
        capsys,
        desk.model(),
        *BRIEF,
        "--rounds",
        1,
        "--out",
        desk.out,
        "--python",
        f"{sys.executable},{python}",
    )
    assert cell["new"]["value"] > 19 > cell["old"]["value"]
    assert len(library.read_results(desk.out)) == 2
    assert f"pytest: {pytest.__version__} -> 99" in text

    python.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S "$@"\n')
    status, _, err = netlap(capsys, "ab", "tiny.cfg", "--python", f"{sys.executable},{python}")
    assert (status, "No module named 'netlap'" in err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "pairs"),
    [
        ("a.cfg b.cfg --threads 1,2", [("a 1 thread", "b 1 thread"), ("a 2 threads", "b 2 threads")]),
        (
            "a.cfg --engine fake,netlap --precision fp32,fp16",
            [("fake fp32", "netlap fp32"), ("fake fp16", "netlap fp16")],
        ),
        ("a.cfg --precision int8,fp32", [("int8", "fp32")]),
        ("a.cfg --device cpu,reference", [("cpu", "reference")]),
        ("a.cfg --engine fake,fake", [("fake", "fake")]),
        ("a.cfg --size 16,32", [("3x16x16", "3x32x32")]),
        ("a.cfg sub/a.cfg", [("a", "sub/a")]),
    ],
)
def test_the_sides_are_two_models_or_two_values(desk, capsys, arguments, pairs):
    (desk.folder / "sub").mkdir()
    desk.model("a"), desk.model("b"), desk.model("sub/a")
    status, out, _ = netlap(capsys, "ab", *arguments.split(), "--dry-run")
    assert status == 0
    for line, pair in zip(out.splitlines(), pairs, strict=True):
        for found, words in zip(line.split(" -> "), pair, strict=True):
            assert all(word in found for word in words.split())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("a.cfg", "nothing to compare"),
        ("a.cfg a.cfg a.cfg", "not 3"),
        ("a.cfg --device vulkan --threads 1,2", "the same cell"),
        ("a.cfg ncnn", "one model each"),
        ("a.cfg gone.cfg", "gone.cfg"),
        ("a.cfg --python only", "two interpreters"),
        ("a.cfg --python no,such", "--python no"),
        ("a.cfg a.cfg --fail-above p98=1%", "no metric 'p98'"),
        ("a.cfg a.cfg --fail-above p99=1% --loops 10", "100 runs"),
        ("a.cfg a.cfg --time-limit 0", "positive"),
        ("a.cfg a.cfg --out a.cfg", "exists"),
        ("a.cfg a.cfg --json a.cfg", "also a file to be read"),
        ("a.cfg a.cfg --json x --junit x", "named twice"),
        ("a.cfg a.cfg --json x --out x", "named twice"),
    ],
)
def test_bad_usage_is_refused_before_any_work(desk, capsys, arguments, words):
    desk.model("a")
    status, _, err = netlap(capsys, "ab", *arguments.split())
    assert (status, words in err) == (2, True), err
