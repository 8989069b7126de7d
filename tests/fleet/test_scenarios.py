"""Longer stories of a fleet. Each installs netlap on a host at least once."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
import time
import venv
import zipfile

import onnx
import psutil
import pytest

import netlap
from tests.bench.harness import CHECKOUT, is_gone, wait_until
from tests.fleet.lab import PATIENCE_S, count_rounds, finish, lines, phases, write_model
from tests.onnx_files.models import make_model

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("index")]

QUICK = ["--threads", 1, "--rounds", 1, "--loops", 3]


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stderr.readline()
        assert line, seen
        seen += line
    return seen


def test_a_killed_or_interrupted_controller_leaves_the_host_measuring_undisturbed(lab):
    board, out = lab.board("pi"), lab.folder / "out.jsonl"
    options = ["--threads", 1, "--rounds", 4, "--loops", 3, "--cool", 0.5, "--out", out]
    controller = lab.start(write_model(lab.folder), "--on", "pi", *options)
    wait_until(board.rounds, PATIENCE_S)
    (sweep := board.sweep()).suspend()

    present = set(board.processes())
    sessions = board.sessions()
    time.sleep(3)
    assert set(board.processes()) <= present  # nothing polls
    assert board.sessions() == sessions > 0

    helpers = psutil.Process(controller.pid).children(recursive=True)
    controller.kill()
    wait_until(lambda: all(is_gone(helper.pid) for helper in helpers))
    assert not lines(out, "round")

    controller = lab.start("--resume", "--out", out)
    read_until(controller, "pi: still measuring")
    helpers = psutil.Process(controller.pid).children(recursive=True)
    controller.send_signal(signal.SIGINT)
    status, _, err = finish(controller)
    assert status == 130
    assert f"netlap run --resume --out {out}" in err
    wait_until(lambda: all(is_gone(helper.pid) for helper in helpers))

    controller = lab.start("--resume", "--out", out)
    read_until(controller, "pi: still measuring")
    status, _, err = lab.run("--resume", "--out", out)
    assert (status, "another netlap is writing it" in err) == (2, True)
    sweep.resume()
    assert finish(controller)[0] == 0
    assert len(lines(out, "session")) == 1  # the first process measured them all
    assert list(count_rounds(out).values()) == [1] * 4


def test_later_runs_send_only_what_is_missing_and_a_wiped_host_repeats_nothing(lab):
    board, model, out = lab.board("pi"), write_model(lab.folder), lab.folder / "out.jsonl"
    settings = ["no_log=true", "task_timeout=2", "display_ok_hosts=false", "stdout_callback=minimal"]
    (lab.folder / "ansible.cfg").write_text("\n".join(["[defaults]", *settings]))
    status, table, err = lab.run(model, "--on", "pi", *QUICK, "--dry-run")
    assert (status, phases(err, "pi")) == (0, ["connecting", "installing", "planning", "done"])
    assert table.splitlines()[1].split()[:2] == ["pi", "tiny"]
    assert not [*lab.folder.glob("*.jsonl"), *board.rounds()]

    with (board.netlap / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        controller = lab.start(model, "--on", "pi", *QUICK, "--layers", "--out", out)
        read_until(controller, "pi: waiting for another sweep to end")
        time.sleep(2)
        assert not board.rounds()
    status, _, err = finish(controller)
    assert (status, phases(err, "pi")) == (0, ["measuring", "collecting", "done"])
    assert len(netlap.read_layers(out)) > 0

    by_hand = [board.netlap / "venv/bin/netlap", "run", model, "--rounds", "2", "--until", "50%"]
    subprocess.run(by_hand, cwd=lab.folder, check=True)  # without the libraries for reports

    weights = (lab.folder / "tiny.weights").read_bytes()
    (stored,) = [path for path in board.netlap.glob("store/*") if path.read_bytes() == weights]
    stored.write_bytes(bytes(len(weights)))
    status, _, err = lab.run("--resume", "--out", out, "--rounds", 2)
    assert (status, stored.read_bytes()) == (0, weights)
    assert phases(err, "pi")[1:4] == ["collecting", "copying files", "measuring"]

    shutil.rmtree(board.netlap)
    status, _, err = lab.run("--resume", "--out", out, "--rounds", 3, PIP_NO_INDEX="1")  # wheels are cached
    assert (status, phases(err, "pi")[1]) == (0, "installing")
    assert list(count_rounds(out).values()) == [1] * 3

    status, _, err = lab.run(model, "--on", "pi", "--cpus", "1000", "--out", "other.jsonl")
    assert status == 1
    assert "pi: failed: CPU mask '1000' asks for CPUs 1000" in err


def test_an_inventory_takes_a_peer_and_onnx_external_data_to_two_names_of_one_machine(lab):
    lab.board("pi")
    lab.dead_host("gone")
    inventory = lab.folder / "my {{ hosts }}, $(all).ini"
    inventory.write_text("gone\n[boards]\none\ntwo\n[boards:vars]\nansible_host=pi\nansible_become=true\n")
    (lab.folder / "group_vars").mkdir()
    (lab.folder / "group_vars/boards.yml").write_text("netlap_home: else where")
    model = make_model("y = Conv(x, w)", w=(5, 4, 3, 3))
    (lab.folder / "data").mkdir()
    onnx.save(model, lab.folder / "n.onnx", save_as_external_data=True, location="data/w", size_threshold=0)

    hosts = ["--inventory", inventory.name, "--on", "boards"]
    status, _, err = lab.run("n.onnx", *hosts, *QUICK, "--engine", "netlap,onnxruntime", "--out", "o.jsonl")
    assert status == 0, err
    rows = netlap.read_results(lab.folder / "o.jsonl")
    assert sorted(zip(rows.host, rows.engine, rows.check, strict=True)) == [
        (host, engine, "right") for host in ("one", "two") for engine in ("netlap", "onnxruntime")
    ]
    assert (lab.folder / "pi/else where/venv").is_dir()
    times = sorted((each["time"], each["session"]) for each in lines(lab.folder / "o.jsonl", "round"))
    assert times[0][1] == times[1][1] != times[2][1] == times[3][1]  # one after the other


def test_a_controller_installed_from_the_wheel_can_run_a_fleet(lab):
    lab.board("pi")
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", lab.folder / "dist", CHECKOUT], check=True)
    (wheel,) = (lab.folder / "dist").glob("*.whl")
    assert "netlap/fleet/playbook/sweep.yml" in zipfile.ZipFile(wheel).namelist()
    home = lab.folder / "my venv"
    venv.create(home)
    environment = {key: value for key, value in lab.environment.items() if key != "PYTHONPATH"}
    install = ["--python", home / "bin/python", "install", "--no-compile", f"{wheel}[fleet]"]
    subprocess.run([*pip, *install], env=environment, check=True)
    wheel.unlink()

    command = [home / "bin/netlap", "run", "cifar", "--on", "pi", *map(str, QUICK), "--out", "out.jsonl"]
    subprocess.run(command, cwd=lab.folder, env=environment, check=True, timeout=PATIENCE_S)
    (row,) = netlap.read_results(lab.folder / "out.jsonl").itertuples()
    assert (row.host, row.model, row.check) == ("pi", "cifar", "right")


def test_host_key_checking_that_the_user_has_relaxed_stays_so(lab):
    lab.board("stranger", trusted=False)
    (lab.folder / "ansible.cfg").write_text("[defaults]\nhost_key_checking = false\n")
    read_until(lab.start("cifar", "--on", "stranger"), "stranger: installing")
    assert "ssh-ed25519" in (lab.folder / "known_hosts").read_text()


def test_hosts_that_lack_python_or_venv_are_told_what_to_install(lab):
    (lab.folder / "bare").mkdir()
    (lab.folder / "bare/venv.py").write_text("raise ImportError")
    lab.board("minimal", environment={"PYTHONPATH": lab.folder / "bare"})
    (lab.folder / "hosts").write_text(
        "minimal\nempty ansible_host=minimal ansible_python_interpreter=/nowhere/python3\n"
    )
    status, _, err = lab.run("cifar", "--inventory", "hosts", "--until", "2%")
    assert status == 1 and "It cannot run standalone: --until needs Python" in err
    assert "has no venv module; run there: sudo apt install python3." in err
    assert "empty: failed: Ansible finds no Python there; run there: sudo apt install python3" in err


def test_a_shim_that_fails_is_passed_over_and_an_added_engine_travels(lab):
    (lab.folder / "shims").mkdir()
    for name in ("python3.14", "python3.13", "python3.12"):
        (lab.folder / "shims" / name).write_text("#!/bin/sh\nexit 127\n")
        (lab.folder / "shims" / name).chmod(0o755)
    lab.board("pyenv", environment={"PATH": f"{lab.folder / 'shims'}:{os.environ['PATH']}"})
    info = lab.folder / "site/mine-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[netlap.engines]\nmine = mine:NetlapEngine\n")
    (info.parent / "mine.py").write_text("from netlap.measure.engines.own import NetlapEngine\n")
    model = write_model(lab.folder, "net")
    options = [model, "--on", "pyenv", "--engine", "mine", *QUICK, "--out", "a.jsonl"]
    status, _, err = lab.run(*options, PYTHONPATH=str(info.parent))
    assert status == 0, err
    assert netlap.read_results(lab.folder / "a.jsonl")[["engine", "check"]].values.tolist() == [
        ["mine", "right"]
    ]


def test_a_dry_run_of_thousands_of_cells(lab):
    lab.board("pi")
    paces = ",".join(map(str, range(1, 4001)))
    status, table, err = lab.run(
        write_model(lab.folder, "net"), "--on", "pi", *QUICK, "--pace", paces, "--dry-run"
    )
    assert status == 0 and len(table.splitlines()) == 4001, err
