"""The controller's parts, with no host: Ansible is replaced by a script of events."""

import ast
import importlib.util
import json
import zipfile
from dataclasses import asdict, replace
from pathlib import Path

import pytest

from netlap.fleet import driver, on_host
from netlap.fleet.cargo import load_cargo
from netlap.fleet.driver import Event
from netlap.fleet.hosts import find_hosts
from netlap.fleet.own_wheel import write_own_wheel
from netlap.measure.driver import site
from netlap.measure.planning.sweep import make_sweep
from netlap.results.reader import read_records
from netlap.results.records import Attempt
from netlap_engine import UsageError
from netlap_engine.internal import read_topology
from tests import boards
from tests.bench.harness import cell, netlap, save, sweep_records
from tests.fleet.lab import lines, phases, write_model


class ScriptedFleet:
    """Each host hands over the records, or the bytes, in `files`. One that has none says nothing."""

    def __init__(self):
        self.files, self.orders = {}, {}

    def __call__(self, inventory, jobs, work, tell):
        self.orders = {}
        for alias, job in jobs.items():
            options = driver.unpack(job["base64"])["order"]["options"]
            self.orders[options["host"]] = options
            if (contents := self.files.get(options["host"])) is not None:
                fetched = work / f"{job['key']}.jsonl"
                fetched.write_bytes(contents) if isinstance(contents, bytes) else save(fetched, contents)
                tell(Event(alias, "measured", driver.pack({"has_results": True})))
                tell(Event(alias, "collected"))
        return "its last words"


@pytest.fixture
def fleet(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(driver, "run_playbook", scripted := ScriptedFleet())
    return scripted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("pi5", {"host": "pi5"}),
        ("me@rock-5.local:2222", {"host": "rock-5.local", "user": "me", "port": 2222}),
        ("fe80::1%eth0", {"host": "fe80::1%eth0"}),
        ("me@[::1]:22", {"host": "::1", "user": "me", "port": 22}),
    ],
)
def test_a_destination_sets_only_what_it_spells_out(text, expected):
    hosts = find_hosts([text], None)
    assert list(hosts.names.values()) == [text]
    assert [*hosts.inventory["all"]["hosts"].values()] == [{f"ansible_{k}": v for k, v in expected.items()}]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(
            ([f"--on={name}"], "bad host")
            for name in ("-oProxyCommand=x", "-l@pi", "{{ 7*7 }}", "$(id)", "`id`", "a b", "a,", "", "pi:0")
        ),
        (["--on=pi", "--host=x"], "--host does not go with"),
        (["--on=pi", "--cpus=bigg"], "bad CPU mask"),
        (["--on=pi", "--engine=ncn"], "unknown engine"),
        (["--on=pi", "absent.cfg"], "there is no file"),
        (["--on=pi", "--resume"], "needs --out"),
        (["--inventory=absent.ini"], "absent.ini: No such file"),
    ],
)
def test_bad_input_is_refused_before_any_host_is_contacted(fleet, capsys, arguments, cause):
    status, _, err = netlap(capsys, "run", "cifar", *arguments)
    assert (status, cause in err) == (2, True), err
    assert not fleet.orders
    assert not [*Path().iterdir()]


def test_a_missing_extra_is_named(fleet, capsys, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ansible" else find(name))
    status, _, err = netlap(capsys, "run", "--on", "pi")
    assert (status, "pip install 'netlap[fleet]'" in err) == (2, True)


def test_an_inventorys_groups_are_chosen_and_its_names_checked(tmp_path):
    path = tmp_path / "hosts, $HOME {{ x }}.yml"
    groups = {"pis": {"children": {"new": {"hosts": {"pi5": None}}}}, "odd": {"hosts": {"{{ 7*7 }}": None}}}
    path.write_text(json.dumps({"all": {"hosts": {"rock": None, "orin": None}, "children": groups}}))
    assert list(find_hosts(["pis", "rock"], path).names) == ["pi5", "rock"]
    with pytest.raises(UsageError, match=r"bad host '\{\{ 7\*7 \}\}'"):
        find_hosts([], path)


def test_collecting_again_adds_each_record_once_even_after_a_torn_line(fleet, capsys):
    session, first, second = sweep_records({cell(): [1.0, 2.0]})
    died = Attempt(session.id, cell(), 1)
    fleet.files["pi"] = [session, first, died]
    Path("out.html").write_text("my own page")
    assert netlap(capsys, "run", "cifar", "--on", "pi", "--out", "out.jsonl")[0] == 0
    with Path("out.jsonl").open("a") as file:
        file.write('{"schema":1,"type":"rou')

    fleet.files["pi"] += [died, second]
    for _ in range(2):
        assert netlap(capsys, "run", "--resume", "--out", "out.jsonl")[0] == 0
    text = Path("out.jsonl").read_text()
    assert [text.count(f'"type":"{kind}"') for kind in ("session", "attempt", "round")] == [1, 2, 2]
    assert read_records("out.jsonl").rounds == [first, second]
    assert Path("out.html").read_text() == "my own page"
    assert sorted(path.name for path in Path().glob("*.html")) == ["out-2.html", "out.html"]


def test_resuming_keeps_the_hosts_and_options_that_are_not_given(fleet, capsys):
    start = ["cifar", "--on", "pi,rock", "--seed", 7, "--loops", 5, "--cpus", "big"]
    status, _, err = netlap(capsys, "run", *start, "--out", "out.jsonl")
    assert (status, "rock: failed: Ansible stopped early: its last words" in err) == (1, True)
    resume = ["run", "--resume", "--out", "out.jsonl"]
    netlap(capsys, *resume, "--seed", 0)
    assert list(fleet.orders) == ["pi", "rock"]
    sweep = make_sweep({"models": "cifar", "loops": 5, "cpus": "big", "host": "pi"})
    assert make_sweep({"seed": 7, **fleet.orders["pi"]}) == sweep  # over its own earlier session

    assert "this leaves out pi;" in netlap(capsys, *resume, "--on", "rock,orin")[2]
    assert list(fleet.orders) == ["rock", "orin"]
    status, _, err = netlap(capsys, *resume, "--loops", 6)
    assert (status, "loops was 5, and is now 6" in err) == (2, True)
    assert len(lines(Path("out.jsonl"), "fleet")) == 3


def test_a_dry_run_lists_each_hosts_cells(fleet, capsys, monkeypatch):
    def plan(inventory, jobs, work, tell):
        for threads, alias in enumerate(jobs, 1):
            outcome = {"has_results": False, "rounds": 3, "cells": [(asdict(cell(threads=threads)), "big")]}
            tell(Event(alias, "measured", driver.pack(outcome)))

    monkeypatch.setattr(driver, "run_playbook", plan)
    status, table, err = netlap(capsys, "run", "cifar", "--on", "pi,rock", "--dry-run")
    assert [line.split() for line in table.splitlines()] == [
        ["host", "model", "input", "device", "threads", "cpus", "cores"],
        ["pi", "net", "3x8x8", "cpu", "1", "0", "big"],
        ["rock", "net", "3x8x8", "cpu", "2", "0", "big"],
    ]
    assert (status, err.splitlines()[-1]) == (0, "cells: 2; rounds to measure: 6")
    assert not [*Path().iterdir()]


def test_a_damaged_file_or_a_failed_cell_fails_the_run_but_not_the_other_hosts(fleet, capsys):
    fleet.files = {"pi": b"rubbish\n", "rock": sweep_records({cell(): [1.0]}, host="rock")}
    status, _, err = netlap(capsys, "run", "cifar", "--on", "pi,rock", "--out", "a.jsonl")
    assert (status, phases(err, "pi")[-1], phases(err, "rock")[-1]) == (1, "failed", "done")
    assert "its results cannot be read: results.jsonl:1" in err
    assert len(read_records("a.jsonl").rounds) == 1

    fleet.files["rock"][1] = replace(fleet.files["rock"][1], status="crashed", samples_ms=())
    assert netlap(capsys, "run", "cifar", "--on", "rock", "--out", "b.jsonl")[0] == 1


def test_files_keep_their_names_and_weights_and_stay_inside_the_sweeps_folder(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        write_model(tmp_path / name)
    monkeypatch.chdir(tmp_path / "a")
    climbing = "../" * 30 + str(tmp_path / "b/tiny.cfg")
    cargo = load_cargo(make_sweep({"models": ["tiny.cfg", climbing, "cifar"], "engine": "mnn"}))
    there = f"files{tmp_path.resolve()}"
    assert cargo.options["models"] == [f"{there}/a/tiny.cfg", f"{there}/b/tiny.cfg", "cifar"]
    assert set(cargo.files) == {f"{there}/{n}/tiny.{suffix}" for n in "ab" for suffix in ("cfg", "weights")}
    assert cargo.packages == {"MNN", "onnx"}


@pytest.mark.parametrize(
    ("board", "cells", "notes"),
    [(boards.RK3588_UNEVEN, [(4, "4-7"), (4, "0-3")], 0), (boards.PI5, [(4, "0-3")], 1)],
)
def test_a_host_leaves_out_a_kind_of_core_that_it_lacks_and_says_so(
    tmp_path, monkeypatch, board, cells, notes
):
    topology = read_topology(boards.build(tmp_path / "root", board))
    monkeypatch.setattr(site, "read_topology", lambda: topology)

    def plan(*masks):
        return on_host.carry_out({"models": ["cifar"], "cpus": masks}, str(tmp_path / "out"), dry_run=True)

    outcome = plan("big", "little")
    assert [(each["threads"], each["cpus"]) for each, _ in outcome["cells"]] == cells
    assert sum("no little cores" in note for note in outcome["notes"]) == notes
    assert "no prime cores" in plan("prime")["error"]


def test_the_own_wheel_is_reproducible_and_whole(tmp_path):
    first = write_own_wheel(tmp_path).read_bytes()
    wheel = write_own_wheel(tmp_path)
    assert wheel.read_bytes() == first
    names = zipfile.ZipFile(wheel).namelist()
    assert {"netlap/zoo_configs/index.json", "netlap/fleet/on_host.py", "netlap_engine/graph.py"} <= {*names}
    assert any(name.endswith(".spv") for name in names)
    assert not any(name.endswith(".pyc") for name in names)


def test_the_hosts_module_can_be_read_by_a_python_that_it_must_call_too_old():
    ast.parse((driver.PLAYBOOK.parent / "library/netlap_host.py").read_text(), feature_version=(3, 7))
