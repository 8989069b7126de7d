"""What docs/limits.md promises: quick refusals, memory estimated first, any depth, and no need of a home."""

import os
import re
import sys
import tracemalloc

import numpy as np
import pytest

import netlap_engine
from netlap.measure.driver import reference
from netlap_engine import ModelError
from netlap_engine.backends import reference as reference_backend
from netlap_engine.formats.darknet import cfg
from netlap_engine.passes.memory import Lifetime, plan_arena
from netlap_engine.synthetic import make_input
from netlap_engine.topology import free_memory
from tests.bench.harness import TINY, netlap, start
from tests.engine.cpu.guarded import check_on_cpu

NET = "[net]\nchannels=4\nheight=4\nwidth=4\n"
CONV = "[convolutional]\nfilters=4\nactivation=linear\n"
WIDE = "[net]\ninputs=40000\n" + "[connected]\noutput=40000\n" * 1000  # 6 TB of weights


@pytest.fixture
def model(tmp_path):
    def model(text, name="a.cfg"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return model


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ("[upsample]\nstride=30000\n", r":5: .*the shape 4x120000x120000 is over the limit"),
        ("[connected]\noutput=40000000\n", r":5: .*the weights' shape 40000000x64 is over the limit"),
        ("[connected]\noutput=9000\n[normalization]\nsize=9000\n", r":8: .*size is 9000, over the limit"),
        ("[dropout]\n" * (cfg.MAX_LAYERS + 1), "over the limit of 100,000 layers"),
    ],
    ids=["tensor", "weights", "normalization", "layers"],
)
def test_a_model_over_a_limit_is_refused_as_it_loads(model, layers, message):
    with pytest.raises(ModelError, match=message):
        netlap_engine.load(model(NET + layers))


def test_a_network_too_large_for_memory_is_one_line(model, capsys):
    status, _, errors = netlap(capsys, "profile", model(WIDE), "--threads", "1")
    assert status == 2
    assert re.fullmatch(r"error: out of memory: the network needs at least [\d,]+ MiB, .*\n", errors)


def test_a_cell_too_large_for_memory_fails_without_running_the_reference(
    model, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(reference, "whole_outputs", lambda *_: pytest.fail("the reference was run"))
    arguments = "--threads", "1", "--rounds", "1", "--out", tmp_path / "a.jsonl"
    status, table, _ = netlap(capsys, "run", model(WIDE), *arguments)
    assert status == 1 and "out of memory" in table


def test_the_reference_knows_its_memory_before_taking_it(model, monkeypatch):
    network = netlap_engine.load(
        model("[net]\nchannels=4\nheight=300\nwidth=300\n" + f"{CONV}size=5\npad=1\n" * 3)
    )
    asked = []
    with monkeypatch.context() as patch:
        patch.setattr(reference_backend, "require_memory", lambda needed, what: asked.append(needed))
        runner = network.compile("reference")
    tracemalloc.start()
    try:
        runner.run(np.ones((4, 300, 300), np.float32))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.9 * peak < asked[0] <= peak
    monkeypatch.setattr(free_memory, "available_memory", lambda: 30 << 20)
    with pytest.raises(MemoryError, match=r"reference needs at least \d+ MiB, and 30 MiB are available"):
        network.compile("reference")
    with pytest.raises(MemoryError, match="an input of 3x2000x2000"):
        make_input((3, 2000, 2000))


def test_a_chain_of_foldable_layers_may_be_deeper_than_pythons_stack(model):
    check_on_cpu(netlap_engine.load(model(NET + CONV + "[batchnorm]\n" * 1100)).graph(), tolerance=1e-3)


def test_planning_buffers_that_all_live_long_is_not_quadratic():
    def lines_run(count):
        nested = {index: Lifetime(64, index, 2 * count - index) for index in range(count)}  # as in a U-Net
        events, earlier = [], sys.gettrace()

        def trace(frame, event, argument):
            events.append(event)
            return trace

        sys.settrace(trace)
        try:
            assert plan_arena(nested, 64)[1] == 64 * count
        finally:
            sys.settrace(earlier)
        return len(events)

    assert lines_run(1000) < 25 * lines_run(100)


def test_a_home_that_cannot_be_written_stops_neither_a_run_nor_its_report(model, tmp_path):
    """Root may write anywhere, so this home is a file, and the current folder is the kernel's."""
    names = [name for name in os.environ if not name.startswith(("XDG_", "NETLAP_CACHE", "MPL"))]
    options = {"env": {**{name: os.environ[name] for name in names}, "HOME": str(model("", "home"))}}
    options["env"]["TMPDIR"], options["cwd"] = str(tmp_path), "/proc"
    quick = "--threads", 1, "--rounds", 1, "--loops", 2, "--warmup", 0
    run = start("main", "run", model(TINY, "我的 模型.cfg"), *quick, **options)
    errors = run.communicate()[1]
    assert run.returncode == 0 and "cannot write the cache" in errors, errors
    (out,) = tmp_path.glob("netlap-*/*.jsonl")
    assert f"so the results go to {out.parent}" in errors
    report = start("main", "report", out, "--out", tmp_path / "a.svg", **options)
    errors = report.communicate()[1]
    assert report.returncode == 0 and (tmp_path / "a.svg").stat().st_size, errors
