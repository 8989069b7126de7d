"""Limits on tails, memory and load time, and what a CI system gets."""

import json
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from netlap.cli.tables import print_best
from netlap.report.markdown import as_paragraph
from netlap.results.limits import read_budgets
from netlap.results.reader import read_records
from netlap.results.records import Advice
from netlap.results.summary import summarise
from netlap_engine import UsageError
from tests.bench.harness import QUICK, cell, flags, netlap, save, sweep_records

STEADY, STUTTERING = [2.0] * 50, ([2.0] * 9 + [40.0]) * 5


def saved(name, rounds_by_cell, host="pi", **fields):
    session, *rounds = sweep_records(rounds_by_cell, name, host)
    usual = {"peak_memory_bytes": 10**8, "load_ms": 10.0}
    return save(Path(f"{name}.jsonl"), [session, *(replace(each, **usual | fields) for each in rounds)])


@pytest.mark.parametrize(
    ("limit", "status"),
    [("5%", 0), ("p95=5%", 1), ("p99=5%", 1), ("memory=5%", 1), ("load=5%", 1), ("load=150%", 0)],
)
def test_compare_gates_each_metric(desk, capsys, limit, status):
    old = saved("old", {cell(): [STEADY] * 10})
    new = saved("new", {cell(): [STUTTERING] * 10}, peak_memory_bytes=10**9, load_ms=20.0)
    assert netlap(capsys, "compare", old, new, "--fail-above", limit)[0] == status


def test_a_tail_without_the_runs_for_it_does_not_pass(desk, capsys):
    old = saved("old", {cell(): [STEADY] * 4})
    status, _, err = netlap(capsys, "compare", old, old, "--fail-above", "5%", "--fail-above", "p99=5%")
    assert (status, "100 runs for p99" in err) == (2, True)


def test_a_verdict_beside_other_load_is_doubtful_and_still_trips(desk, capsys):
    old = saved("old", {cell(): [2.0] * 3}, warnings=(Advice("steal", "the hypervisor took 9%"),))
    new = saved("new", {cell(): [4.6] * 3}, warnings=(Advice("load", "other processes took 53%"),))
    status, out, err = netlap(capsys, "compare", old, new, "--fail-above", "5%")
    assert (status, "slower (doubtful)" in out, "netlap ab" in out) == (1, True, True)
    assert all(words in err for words in ("old: net", "hypervisor", "new: net", "took 53%"))


def test_names_stay_text_in_every_file(desk, capsys):
    name, host = '<b>|*x* ]]> "&\x1b[2J\n# é', "[pi](http://x)<"
    old = saved("old", {cell(name): [1.0] * 3, cell("fine"): [1.0] * 3}, host)
    new = saved("new", {cell(name): [2.0] * 3, cell("fine"): [1.0] * 3, cell("extra"): [1.0]}, host)
    files = flags(json="a.json", junit="a.xml", markdown="a.md")
    assert netlap(capsys, "compare", old, new, "--fail-above", "5%", *files)[0] == 1

    first = json.loads(Path("a.json").read_text())["cells"][0]
    assert [first[key] for key in ("host", "ratio", "low", "verdict")] == [
        host,
        2,
        pytest.approx(2),
        "slower",
    ]
    assert first["new"]["model"] == name
    suite = ElementTree.parse("a.xml").find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite[0].get("name").startswith('<b>|*x* ]]> "&')
    assert (suite[0].get("classname"), suite[0][0].get("message")) == (host, "slower by 100.0%")
    (row,) = (line for line in Path("a.md").read_text("utf-8").splitlines() if "é" in line)
    assert row.startswith(r"| \[pi\](http\://x)\< | \<b\>\|\*x\* \]\]\>")


def test_a_name_starts_no_list_or_heading():
    assert [as_paragraph(name) for name in ("# big", "1. net", "- x", "1.5x")] == [
        r"\# big",
        r"1\. net",
        r"\- x",
        "1.5x",
    ]


def test_budgets_take_units():
    found = read_budgets(["0.5s", "p99=250 µs,memory=1GiB", "LOAD=33MS"])
    assert list(map(str, found)) == ["median 500 ms", "p99 0.25 ms", "memory 1073.74 MB", "load 33 ms"]


@pytest.mark.parametrize("text", ["33", "p99=33MB", "memory=2ms", "p99=-1ms", "p99=nanms", "speed=3ms", ""])
def test_a_bad_budget_is_refused(text):
    with pytest.raises(UsageError, match="budget"):
        read_budgets([text])


def test_run_fails_over_a_budget_and_takes_the_runs_that_a_tail_needs(desk, capsys):
    model, options = desk.model(fault="steady"), flags(engine="fake", threads=1, rounds=1, seconds=0.01)
    assert netlap(capsys, "run", model, *options, "--budget", "p99=100s", "--out", desk.out)[0] == 0
    assert len(read_records(desk.out).rounds[0].samples_ms) == 100
    status, out, err = netlap(capsys, "run", "--resume", "--out", desk.out, "--budget", "p99=1ms")
    assert (status, "p99 ms" in out, "over budget: tiny" in err) == (1, True, True)
    assert "100 timed runs" in netlap(capsys, "run", model, *flags(**QUICK), "--budget", "p99=1s")[2]


def test_the_best_setting_respects_the_budgets(desk, capsys):
    path = saved("a", {cell(threads=1): [[3.0] * 100], cell(threads=2): [STUTTERING * 2]})
    for budget, words in (
        ("p99=50ms", "2 threads"),
        ("p99=5ms", "1 thread on"),
        ("p99=1ms", "no setting is"),
    ):
        print_best(summarise(read_records(path)), read_budgets([budget]))
        assert words in capsys.readouterr().out.splitlines()[-1]
    assert "1 thread on" in netlap(capsys, "report", path, "--budget", "p99=5ms")[1]
    assert "over budget" in netlap(capsys, "report", path, "--budget", "p99=1ms")[1]


@pytest.mark.parametrize(
    ("rounds", "remark"),
    [([1.0], "noise unknown"), ([0.8, 1.25], "within the noise"), ([1.0, 1.0], "1.10x\n")],
)
def test_a_lead_from_one_round_looks_no_surer_than_one_from_two(desk, capsys, rounds, remark):
    paths = [
        saved(host, {cell(): [scale * ms for ms in rounds]}, host) for host, scale in (("a", 1), ("b", 1.1))
    ]
    assert remark in netlap(capsys, "report", *paths)[1].partition("runner-up")[2]
