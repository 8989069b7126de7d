"""The netlap command as it is typed: help, zoo, info and run."""

import contextlib
import csv
import os
import pty
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from netlap.cli import tables
from netlap.results.reader import read_records
from netlap.results.records import Advice
from netlap.results.summary import summarise
from tests.bench.harness import QUICK, cell, flags, netlap, save, sweep_records


def rows(text):
    header, *lines = (re.split(r"\s{2,}", line.strip()) for line in text.partition("\n\n")[0].splitlines())
    return [dict(zip(header, line, strict=False)) for line in lines]


def test_help_imports_nothing_heavy():
    """Beyond the standard library and what typer brings, help may load only the commands' own modules."""
    code = """if True:
        import atexit, sys, typer
        before = set(sys.modules)
        atexit.register(lambda: print(*set(sys.modules) - before, file=sys.stderr))
        import netlap.cli.benchdarknet, netlap.cli.main
        netlap.cli.main.main(["--help"])"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "Commands:" in done.stdout and "netlap.cli.run" in done.stderr
    light = {*sys.stdlib_module_names, "typer", "click"}
    heavy = {name for name in done.stderr.split() if name.partition(".")[0] not in light}
    assert {name for name in heavy if not name.startswith("netlap.cli")} == {"netlap"}


@pytest.mark.parametrize("encoding", ["ascii", "ascii:surrogateescape"])  # the second is the C locale's
def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path, encoding):
    (tmp_path / "模型.cfg").write_text("[net]\ninputs=4\n[softmax]\n")
    command = [sys.executable, "-m", "netlap", "info", tmp_path / "模型.cfg"]
    assert b"\\u6a21\\u578b" in subprocess.check_output(
        command, env={**os.environ, "PYTHONIOENCODING": encoding}
    )


def test_the_zoo_has_darknets_own_figures(capsys, shared):
    status, out, _ = netlap(capsys, "zoo")
    listed = {row["model"]: row for row in rows(out) if row["group"] == "darknet"}
    with (shared / "models/expected/zoo.csv").open() as file:
        expected = [row for row in csv.DictReader(file) if row["benchdarknet"] == "yes"]
    assert (status, list(listed)) == (0, [row["name"] for row in expected])
    for row in expected:
        found = listed[row["name"]]
        assert (found["layers"], found["BFLOPs"]) == (row["layers"], row["bflops"])
        assert found["parameters"].replace(",", "") == row["parameters"]


def test_info_shows_each_layer_at_the_size_asked_for(desk, capsys):
    status, out, _ = netlap(capsys, "info", desk.model(), "--size", "400x200")
    layers = rows(out)
    assert (status, len(layers)) == (0, 4)
    assert list(layers[0].values()) == ["layer_0", "convolutional", "3x200x400", "8x200x400", "248", "0.035"]
    assert re.search(r"^parameters +338$", out, re.MULTILINE)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["info", "resnet-18"], "did you mean 'resnet18'"),
        (["info", "cifar", "--size", "0"], "bad size '0'"),
        (["info", "cifar", "--weights", "none.weights"], "none.weights"),
        (["run", "cifar", "--loops", "0"], "bad loops '0'"),
        (["run", "cifar", "--cpus", "bgi"], "did you mean 'big'"),
        (["run", "cifar", "--device", "gpu"], "did you mean 'vulkan'"),
        (["profile", "cifar", "--device", "cuda:0"], "did you mean 'vulkan'"),
        (["run", "cifar", "--cpus", "8000"], "asks for CPUs 8000, but only"),
        (["run", "cifar", "--engine", "netlpa"], "did you mean 'netlap'"),
        (["run", "cifar", "alexnet", "--weights", "w"], "--weights goes with one model"),
        (["run", "cifar", "--resume"], "--resume needs --out"),
        (["run", "cifar", "--threads", "1", "--out", "no/such.jsonl"], "cannot write no/such.jsonl"),
        (["run", "--resume", "--out", "typo.jsonl"], "there is no such file"),
        (["compare", "a.jsonl", "b.jsonl"], "a.jsonl: No such file"),
    ],
)
def test_bad_input_is_one_line_and_status_2(desk, capsys, arguments, words):
    status, out, errors = netlap(capsys, *arguments)
    assert (status, out, errors.count("\n"), errors[:7]) == (2, "", 1, "error: ")
    assert words in errors
    assert not list(desk.folder.glob("*.jsonl"))


@pytest.mark.filterwarnings("default")
def test_a_warning_is_one_line(desk, capsys):
    path = desk.folder / desk.model()
    path.write_text(path.read_text().replace("filters=8", "filters=8\nfilters=9"))
    status, _, errors = netlap(capsys, "info", path)
    assert (status, errors.count("\n"), errors[:9]) == (0, 1, "warning: ")


def test_a_dry_run_lists_the_cells_and_writes_nothing(desk, capsys):
    status, out, errors = netlap(
        capsys, "run", "cifar", "resnet18", "--threads", "1", "--threads", "3", "--dry-run"
    )
    assert [(row["model"], row["threads"]) for row in rows(out)] == [
        (model, threads) for model in ("cifar", "resnet18") for threads in "13"
    ]
    assert (status, errors) == (0, "cells: 4; rounds to measure: 12\n")
    assert not list(desk.folder.glob("*.jsonl"))


def test_run_prints_a_plain_table_saves_it_and_exits_1_for_a_failed_cell(desk, capsys):
    models = desk.model("[b]\x1b网"), desk.model("bad", "wrong")
    status, out, errors = netlap(capsys, "run", *models, *flags(**QUICK))
    good, bad = rows(out)
    assert (status, good["model"], bad["median ms"], bad["notes"]) == (1, "[b]?网", "-", "wrong output")
    assert float(good["min ms"]) <= float(good["avg ms"]) <= float(good["max ms"])
    assert not set(out + errors) & {"\x1b", "\r"}
    assert re.search(r"^\[1/2\] round 1: .* ms \(0:\d\d left\)$", errors, re.MULTILINE)
    (saved,) = desk.folder.glob("netlap-*.jsonl")
    assert f"results are in {saved.name}" in errors


def test_a_soak_shows_burst_and_sustained_speed_and_a_terminal_gets_a_live_line(desk, capsys):
    master, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream, contextlib.redirect_stderr(stream):
        status, out, _ = netlap(
            capsys, "run", desk.model(fault="slow"), *flags(engine="fake", threads=1, soak=0.2)
        )
        shown = os.read(master, 65536).decode()
    os.close(master)
    (row,) = rows(out)
    assert (status, float(row["burst ms"]) >= 20, float(row["sustained ms"]) >= 20) == (0, True, True)
    assert "\r[0/1]  round 1: tiny" in shown


def test_the_best_setting_leaves_wrong_cells_out_and_does_not_assume_the_gpu(tmp_path, capsys):
    cells = {
        cell(threads=1): [26.0],
        cell(threads=2): [13.0],
        cell(threads=4): [58.0],
        cell(threads=None, device="vulkan:0"): [130.0],
        cell(threads=2, precision="fp16"): [1.0, "wrong output"],
    }
    tables.print_best(summarise(read_records(save(tmp_path / "r.jsonl", sweep_records(cells)))))
    assert capsys.readouterr().out.splitlines()[-1] == (
        "  net 3x8x8 netlap cpu fp32 2 threads on CPUs 0: 13.00 ms (2.00x the speed of 1 thread; "
        "4 threads are slower than 2; vulkan:0 has 0.10x the speed of the best CPU setting)"
    )


@pytest.mark.parametrize("kind", ["unchecked", "partial", "timing only"])
def test_the_best_setting_says_what_its_time_cannot_show(tmp_path, capsys, kind):
    *others, fastest = sweep_records({cell(engine="ncnn"): [26.0], cell(): [13.0]})
    records = [*others, replace(fastest, warnings=(Advice(kind, "why"),))]
    tables.print_best(summarise(read_records(save(tmp_path / "r.jsonl", records))))
    assert capsys.readouterr().out.endswith(f": 13.00 ms ({kind})\n")


def test_every_out_may_start_with_a_tilde(desk, capsys, monkeypatch, tmp_path):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    (tmp_path / "a.csv").write_text("model,pi\ncifar,3.5\n")
    assert netlap(capsys, "import", "a.csv", "--out=~/a.jsonl")[0] == 0
    assert netlap(capsys, "report", home / "a.jsonl", "--out=~/a.md")[0] == 0
    assert netlap(capsys, "run", desk.model(), *flags(**QUICK), "--out=~/b.jsonl")[0] == 0
    assert {"a.jsonl", "a.md", "b.jsonl"} <= {path.name for path in home.iterdir()}


def test_a_latin_1_file_name_is_refused_with_its_cause(desk, capsys):
    status, _, errors = netlap(capsys, "run", desk.model(os.fsdecode(b"caf\xe9")))
    assert status == 2 and "caf\\xe9.cfg is not UTF-8" in errors


def test_a_quoted_number_in_a_cfg_is_named(desk, capsys):
    (desk.folder / "a.cfg").write_text('[net]\nwidth=4\nheight=4\nchannels="3"\n[avgpool]\n')
    status, _, errors = netlap(capsys, "info", "a.cfg")
    assert status == 2 and '"3"' in errors and "is 0" not in errors


@pytest.mark.parametrize("entry", ["main", "benchdarknet"])
def test_ctrl_c_during_the_imports_is_quiet(entry):
    code = f"""
import sys
class Interrupts:
    def find_spec(name, *_):
        if name.startswith(("typer", "numpy", "netlap.cli.")):
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupts)
from netlap.__main__ import {entry}
{entry}()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (130, b"")
