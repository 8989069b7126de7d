"""Whole sweeps on devices without Python: over OpenSSH, and over a real adbd."""

import os
import shutil
import subprocess

import pytest

import netlap
from netlap.measure.driver.site import Unreachable
from netlap.results.reader import read_records
from netlap.standalone.connections import Adb
from tests.bench.harness import netlap as command
from tests.bench.harness import start, two_cpus, wait_until
from tests.fleet.lab import PATIENCE_S, Lab, finish, lines, write_model
from tests.manual import stand_ins
from tests.standalone.cores import CORES, require_linker
from tests.standalone.phones import SERIAL, Phone, script, toybox_folder

pytestmark = pytest.mark.arm  # with the other tests of cross-compiling
QUICK = ["--threads", 1, "--loops", 3]
DENSE = "[net]\nwidth=32\nheight=32\nchannels=1\n[connected]\noutput={}\nactivation=linear\n"


@pytest.fixture
def lab(tmp_path):
    require_linker()
    with Lab(tmp_path) as lab:
        (tmp_path / "pc").mkdir()
        script(tmp_path / "pc/ssh", f'exec {shutil.which("ssh")} -F {tmp_path / "ssh_config"} "$@"')
        lab.environment["PATH"] = f"{tmp_path / 'pc'}:{os.environ['PATH']}"
        yield lab


@pytest.fixture
def phone(tmp_path, monkeypatch):
    require_linker()
    (tmp_path / "phone").mkdir()
    with Phone(tmp_path / "phone", disk="9m") as phone:
        monkeypatch.setenv("PATH", str(phone.folder), prepend=os.pathsep)
        monkeypatch.chdir(tmp_path)
        yield phone


def armv7_board(lab, name):
    """Its `uname` says so, and its `chmod` makes a program one that starts under qemu."""
    commands, (qemu, *options) = toybox_folder(lab.folder / name), CORES["cortex-a9"].command
    starter = " ".join([shutil.which(qemu), *options, "$PWD/.$2.arm"])
    for each, text in {
        "uname": "echo Linux armv7l",
        "chmod": f"""head -c 4 $2 | grep -q ELF || exit 0
            mv $2 .$2.arm && printf '#!/bin/sh\\nexec %s "$@"\\n' "{starter}" >$2
            {shutil.which("chmod")} $1 $2 .$2.arm""",
    }.items():
        (commands / each).unlink()
        script(commands / each, text)
    return lab.board(name, home=f"{name}-home", environment={"PATH": commands})


def test_a_32_bit_board_and_a_phone_share_a_report_with_a_log(lab, phone, capsys):
    armv7_board(lab, "imx6")
    for name in ("my.tflite", "rk3399.log"):
        stand_ins.provide(name)
    hosts, path = f"adb:{SERIAL},imx6", f"{phone.folder}:{lab.environment['PATH']}"
    options = "--standalone", "--rounds", 1, "--out", "a.jsonl"
    status, _, errors = lab.run("my.tflite", "--on", hosts, *QUICK, *options, PATH=path)
    assert status == 0, errors
    board = netlap.read_results("a.jsonl").set_index("host").loc["imx6"]
    assert (board.check, board.emulated, board.loops) == ("right", True, 3)
    assert command(capsys, "import", "rk3399.log", "--out", "b.jsonl")[0] == 0
    status, table, _ = command(capsys, "report", "a.jsonl", "b.jsonl")
    assert status == 0 and all(words in table for words in ("imx6 cpu (emulated)", SERIAL, "rk3399"))


def test_a_sweep_over_ssh_is_resumed_without_copying_again(lab):
    cpu = two_cpus()[1]
    board = lab.board("bare", [cpu], environment={"PATH": toybox_folder(lab.folder / "system")})
    lab.dead_host("gone")
    model, out = write_model(lab.folder, "my $(net)"), lab.folder / "a.jsonl"
    options = (
        "--standalone",
        "--precision",
        "fp32,int8",
        "--rounds",
        1,
        "--layers",
        "--cool",
        0.1,
        "--out",
        out,
    )
    status, table, errors = lab.run(model, "--on", "bare,gone", *QUICK, *options)
    assert status == 1 and "gone: unreachable: ssh: connect to host" in errors and "my $(net)" in table, (
        errors
    )
    copied = {path: path.stat().st_mtime_ns for path in board.netlap.glob("standalone/*")}
    assert lab.run("--resume", "--on", "bare", "--rounds", 2, "--out", out)[0] == 0
    assert copied and copied == {path: path.stat().st_mtime_ns for path in board.netlap.glob("standalone/*")}
    rows = netlap.read_results(out)
    assert rows[["host", "cpus", "precision", "check", "rounds", "loops", "timing_only"]].values.tolist() == [
        ["bare", str(cpu), "fp32", "right", 2, 6, False],
        ["bare", str(cpu), "int8", "right", 2, 6, True],
    ]
    layers = netlap.read_layers(out)
    assert (layers.ms > 0).all() and layers.kernel.str.contains("int8").any()
    assert all(each.conditions.cooled_s >= 0.1 for each in read_records(out).rounds)


def test_a_host_without_python_runs_standalone_by_itself_and_says_so(lab):
    lab.board("bare", environment={"PATH": toybox_folder(lab.folder / "system")})
    (lab.folder / "hosts").write_text("board ansible_host=bare ansible_python_interpreter=/nowhere/python3\n")
    options = write_model(lab.folder, "net"), "--inventory", "hosts", *QUICK, "--rounds", 1
    status, _, errors = lab.run(*options, "--out", "a.jsonl")
    assert status == 0 and "board: no usable Python, so it will run standalone" in errors, errors
    (row,) = netlap.read_results(lab.folder / "a.jsonl").itertuples()
    assert (row.host, row.check) == ("board", "right") and "runner=netlap-run" in row.details


def test_a_phone_with_a_small_disk_gets_one_model_at_a_time(phone, tmp_path, capsys):
    for name, outputs in {"a": 1000, "b": 1001, "huge": 3000}.items():
        (tmp_path / f"{name}.cfg").write_text(DENSE.format(outputs))
    options = "--on", f"adb:{SERIAL}", *QUICK, "--rounds", 1, "--out", "a.jsonl"
    status, _, errors = command(capsys, "run", "a.cfg", "huge.cfg", "b.cfg", *options)
    a, huge, b = netlap.read_results("a.jsonl").itertuples()
    assert (status, a.check, b.check) == (1, "right", "right") and "disk is full" in huge.message, errors
    records = read_records("a.jsonl")
    (session,), conditions = records.sessions.values(), records.rounds[0].conditions
    assert [session.machine[key] for key in ("board", "soc", "os")] == ["Phone 9", "SM8650", "Android 15"]
    assert (conditions.battery_percent, conditions.charging, conditions.thermal_status) == (
        80,
        True,
        2,
    ) and a.throttled


def test_a_comparison_on_a_phone_alternates_whole_rounds(phone, tmp_path, capsys):
    for name, outputs in {"a": 8, "b": 1000}.items():
        (tmp_path / f"{name}.cfg").write_text(DENSE.format(outputs))
    status, table, errors = command(
        capsys, "ab", "a.cfg", "b.cfg", "--on", f"adb:{SERIAL}", "--loops", 20, "--rounds", 12
    )
    assert (status, "slower" in table, "netlap-run takes no turns" in errors) == (1, True, True), errors


def test_an_unplugged_phone_loses_no_finished_round(phone, tmp_path):
    out = tmp_path / "a.jsonl"
    options = "--on", f"adb:{SERIAL}", "--threads", 1, "--seconds", 1, "--rounds", 50, "--out", out
    process = start("main", "run", write_model(tmp_path, "net"), *options)
    wait_until(lambda: process.poll() is not None or (out.exists() and lines(out, "round")), PATIENCE_S)
    phone.unplug()
    status, _, errors = finish(process)
    assert status == 1 and "connection lost: adb does not see it" in errors and "--resume" in errors, errors
    assert {each["status"] for each in lines(out, "round")} == {"ok"}
    assert lines(out, "attempt")[-1]["interrupted"]


def test_an_unauthorised_phone_is_told_what_to_do(tmp_path, monkeypatch):
    script(tmp_path / "adb", "echo 'adb: device unauthorized.' >&2; exit 1")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with pytest.raises(Unreachable, match="allow USB debugging"):
        Adb("adb:1234").ask("uname")


@pytest.mark.parametrize("option", ["--device vulkan", "--engine ncnn", "--until 2%"])
def test_what_needs_python_is_refused_before_any_device_is_reached(option, desk, capsys, monkeypatch):
    monkeypatch.setattr(subprocess, "run", None)
    status, _, errors = command(capsys, "run", desk.model(), "--on", "adb:1234", *option.split())
    assert status == 2 and "needs Python on the device" in errors and not list(desk.folder.glob("*.jsonl"))
