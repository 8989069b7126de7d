import csv
import json
import re
from dataclasses import replace

import pytest

from netlap.profiling import export
from netlap.profiling.breakdown import Breakdown
from netlap_engine import Runner, Settings, Step, Timing, UsageError
from netlap_engine.internal import affinity
from tests.bench.harness import TINY, netlap


@pytest.fixture(autouse=True)
def tiny(tmp_path, monkeypatch):
    (tmp_path / "tiny.cfg").write_text(TINY)
    monkeypatch.chdir(tmp_path)


def scripted():
    steps = [
        Step("=first", "Conv", ("=cmd()", "激活"), "tiled", (8, 4, 4), 4_000_000, 1_000_000),
        Step("second", "Pool", ("pool",), "pool", (8, 2, 2), 0, 2_000_000),
        Step("third", "Conv", ("last",), "tiled", (8, 2, 2), 2_000_000, 500_000),
    ]
    timings = [Timing(wall, (first, 1.0, 1.0), 0.5, 0.25) for wall, first in ((6, 1.0), (7, 2.0), (30, 20.0))]
    return Breakdown(Settings("vulkan:0", "fp16", "a GPU"), steps, [5.0, 4.0, 9.0], timings)


def test_the_figures_follow_from_the_samples():
    result = scripted()
    first, second, _ = result.costs()
    assert (first.min_ms, first.median_ms, first.share, first.gflops) == (1, 2, 0.5, 2)
    assert first.gbytes_per_s == 0.5
    assert second.gflops is None
    totals = [(kind, count, cost.median_ms, cost.gflops) for kind, count, cost in result.by_type()]
    assert totals == [("Conv", 2, 3.0, 2.0), ("Pool", 1, 1.0, None)]
    assert [step.name for step, _ in replace(result, steps=result.steps[::-1]).slowest(1)] == ["third"]
    assert (result.latency_ms, result.typical().wall_ms, result.typical().unattributed_ms) == (5, 7, 2.25)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    export.write(tmp_path / "steps.csv", "model", scripted())
    text = (tmp_path / "steps.csv").read_text("utf-8")
    assert text.startswith("\ufeff")  # or Excel takes it for the local code page
    first, *_, last = csv.DictReader(text[1:].splitlines())
    assert (first["name"], first["sources"], first["median_ms"]) == ("'=first", "'=cmd(), 激活", "2.0")
    assert (last["step"], last["gflops"], last["gbytes_per_s"]) == ("2", "2.0", "0.5")


def test_a_trace_lays_the_parts_end_to_end(tmp_path):
    export.write(tmp_path / "trace.json", "model", scripted())
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [(event["name"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"] == [
        ("upload", 0, 500),
        ("=first", 500, 2000),
        ("second", 2500, 1000),
        ("third", 3500, 1000),
        ("download", 4500, 250),
        ("unattributed", 4750, 2250),
    ]


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_every_layer_is_timed_and_the_parts_add_up(request, capfd, tmp_path, kind):
    device = request.getfixturevalue("gpu") if kind == "gpu" else "cpu"
    status, text, errors = netlap(
        capfd, "profile", "tiny.cfg", "--device", device, "--loops", 3, "--out", "o.csv"
    )
    assert status == 0, errors
    assert "output right" in text and "3 runs without profiling" in text and "overhead" in text
    assert "Validation" not in text
    assert f"compiling tiny for {device}\n" * (kind == "gpu") + "checking the output\ntiming\n" in errors
    *parts, wall = map(float, re.findall(r"-?\d+\.\d+", re.search(r"^profiled .*", text, re.MULTILINE)[0]))
    assert len(parts) == 4 and sum(parts) == pytest.approx(wall, abs=0.003)
    rows = list(csv.DictReader((tmp_path / "o.csv").read_text().splitlines()))
    assert {layer for row in rows for layer in row["sources"].split(", ")} == {f"layer_{i}" for i in range(4)}
    assert all(0 < float(row["min_ms"]) <= float(row["median_ms"]) for row in rows)
    assert sum(float(row["share"]) for row in rows) == pytest.approx(1)
    slowest = max(rows, key=lambda row: float(row["share"]))
    assert f"slowest   {slowest['sources']} ({slowest['type']}): " in text


def test_a_queue_without_timestamps_says_so_and_shows_no_zeros(gpu, monkeypatch, capfd, tmp_path):
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", "timestamp_bits=0")
    arguments = "profile", "tiny.cfg", "--device", gpu, "--loops", 1, "--out"
    status, text, _ = netlap(capfd, *arguments, "o.csv")
    assert status == 0 and "has no timestamps" in text and "latency" in text and "median ms" not in text
    assert "slowest" not in text
    assert {row["median_ms"] for row in csv.DictReader((tmp_path / "o.csv").read_text().splitlines())} == {""}
    status, _, errors = netlap(capfd, *arguments, "o.json")
    assert status == 2 and "no trace was written" in errors and not (tmp_path / "o.json").exists()


def test_where_nothing_can_be_pinned_it_says_so_and_runs_unpinned(monkeypatch, capfd):
    monkeypatch.setattr(affinity, "available", lambda: False)
    status, text, errors = netlap(capfd, "profile", "tiny.cfg", "--threads", 1, "--loops", 1)
    assert (status, "fp32, 1 thread\n" in text, "unpinned" in errors) == (0, True, True)


def test_a_write_that_fails_leaves_the_earlier_file(tmp_path):
    resource = pytest.importorskip("resource")
    (path := tmp_path / "steps.csv").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(UsageError, match="File too large"):
            export.write(path, "model", scripted())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "steps.csv": "earlier",
        "tiny.cfg": TINY,
    }


def test_a_wrong_output_is_not_timed(monkeypatch, capfd):
    right = Runner.run
    monkeypatch.setattr(Runner, "run", lambda *given: {k: v[::-1] for k, v in right(*given).items()})
    status, text, errors = netlap(capfd, "profile", "tiny.cfg")
    assert (status, text) == (1, "") and "the output is wrong" in errors


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--out", "steps.xlsx"), "must end in .csv or .json"),
        (("--out", "absent/steps.csv"), "there is no folder absent"),
        (("--device", "vulkan", "--threads", 2), "go with --device cpu"),
        (("--threads", 100_000), "CPUs may be used"),
        (("--loops", 0), "--loops"),
        (("--device", "vulcan"), "did you mean 'vulkan'"),
    ],
)
def test_bad_options_are_refused_before_measuring(capfd, arguments, message):
    status, text, errors = netlap(capfd, "profile", "tiny.cfg", *arguments)
    assert (status, text) == (2, "") and message in errors
