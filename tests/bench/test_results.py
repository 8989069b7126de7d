"""The result format, and the tables made from it."""

import math
import re

import pytest

import netlap
from netlap.results.reader import read_records
from netlap.results.records import Cell, Check, Effective, Round, Session, Totals
from netlap.results.writer import ResultWriter
from netlap_engine import NetlapWarning, UsageError
from tests.bench.harness import cell, save, sweep_records

TWO_CELLS = {cell("a"): [[1.0, 2.0, 9.0], [3.0, 4.0, 5.0]], cell("b"): [[1.0], "timeout"]}


@pytest.fixture
def file(tmp_path):
    return save(tmp_path / "r.jsonl", sweep_records(TWO_CELLS))


def test_a_row_pools_its_rounds_and_keeps_those_before_a_mishap(file):
    a, b = netlap.read_results(file).itertuples()
    assert (a.loops, a.rounds, a.min_ms, a.max_ms, a.avg_ms, a.median_ms) == (6, 2, 1, 9, 4, 3.5)
    assert [a.high_ms / 8**0.5, 8**0.5 / a.low_ms] == pytest.approx([2 ** (12.706 / 2)] * 2, rel=1e-3)
    assert a.warnings == "noise"
    assert (b.status, b.loops, b.warnings) == ("timeout", 1, "unfinished")


def test_sweeps_share_a_row_only_with_the_same_set_up(tmp_path):
    def rows(**second):
        one = save(tmp_path / "1.jsonl", sweep_records({cell(): [1.0]}, "s1"))
        two = save(tmp_path / "2.jsonl", sweep_records({cell(): [2.0]}, "s2", **second))
        return netlap.read_results([one, two, one]).rounds.tolist()

    assert rows() == rows(sweep="s1", versions={"netlap": "2"}) == [2]
    assert rows(host="rock5") == rows(versions={"netlap": "2"}) == rows(method={"soak": 60}) == [1, 1]


def test_an_imported_row_keeps_only_what_its_log_says(tmp_path):
    session = Session("s", "s", "firefly", origin="imported", source="a.log")
    record = Round("s", Cell("cifar", threads=2), 0, "ok", totals=Totals(10, 85.09, 89.15, 85.81))
    (row,) = netlap.read_results(save(tmp_path / "r.jsonl", [session, record])).itertuples()
    assert (row.imported, row.loops, row.avg_ms, row.cpus, row.check) == (True, 10, 85.81, None, "unchecked")
    assert math.isnan(row.median_ms)


def test_an_empty_file_gives_empty_tables_with_their_columns(tmp_path):
    (tmp_path / "r.jsonl").touch()
    for read, column in [(netlap.read_results, "median_ms"), (netlap.read_layers, "ms")]:
        assert read(tmp_path / "r.jsonl")[column].empty


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: text.rstrip().encode(),
        lambda text: ("# a note\n\n" + text.replace("\n", "\t # more\n\n")).encode(),
        lambda text: text.encode() + bytes(500),
        lambda text: (
            (text + '{"schema":1,"type":"later"}\n').replace('"status"', '"new":1,"status"').encode()
        ),
    ],
)
def test_a_file_reads_alike_however_it_was_saved(file, resave):
    clean = netlap.read_results(file)
    file.write_bytes(resave(file.read_text()))
    assert netlap.read_results(str(file)).equals(clean)


@pytest.mark.filterwarnings("ignore::netlap_engine.NetlapWarning")
def test_a_file_cut_at_any_byte_keeps_its_whole_records_and_can_be_added_to(file):
    data = file.read_bytes()
    ends = [match.start() for match in re.finditer(b"\n", data)]
    for size in [*range(0, len(data), 97), *(end + offset for end in ends for offset in (-1, 0, 1, 2))]:
        file.write_bytes(data[:size])
        kept = max(0, sum(end <= size for end in ends) - 1)
        assert len(read_records(file).rounds) == kept
        with ResultWriter(file, append=True) as writer:
            for record in sweep_records({cell(): [1.0]}, "resumed"):
                writer.write(record)
        assert len(read_records(file).rounds) == kept + 1


def test_a_torn_last_line_is_mentioned(file):
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.warns(NetlapWarning, match=r"r.jsonl:5: the last line is cut short"):
        read_records(file)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('{"schema":1', '{"schema":3', ":1: schema 3, but this netlap reads up to 2"),
        ('{"schema":1', "<html>", ":1: not a netlap result record"),
        ('"id":"s"', '"id":"t"', ":2: no earlier line starts the session 's'"),
        ("[1.0,2.0,9.0]", '[1.0,"fast"]', ":2: samples_ms.1: "),
        ("[1.0,2.0,9.0]", "[1.0,-2.0]", ":2: samples_ms: every time must be above zero"),
        ("[1.0,2.0,9.0]", "[1.0,", ":2: this record is damaged"),
    ],
)
def test_damage_is_named_with_its_line(file, old, new, words):
    file.write_text(file.read_text().replace(old, new, 1))
    with pytest.raises(UsageError, match=re.escape(f"r.jsonl{words}")):
        read_records(file)


def test_each_record_is_strict_json_and_synced(tmp_path, monkeypatch):
    path, synced = tmp_path / "r.jsonl", []
    with ResultWriter(path) as writer:
        monkeypatch.setattr("os.fsync", lambda descriptor: synced.append(path.read_bytes().count(b"\n")))
        writer.write(Session("s", "s", "树莓派\n"))
        writer.write(Round("s", cell(), 0, "wrong output", check=Check("wrong", error=math.inf)))
    assert synced == [1, 2]
    assert b"Infinity" not in path.read_bytes()
    assert netlap.read_results(path).host.tolist() == ["树莓派\n"]


def test_nothing_is_appended_to_a_utf16_file(file):
    file.write_bytes(file.read_text().encode("utf-16"))
    with pytest.raises(UsageError, match="UTF-16"):
        ResultWriter(file, append=True)


def test_rounds_on_another_gpu_never_share_a_row_and_an_early_failure_stays_with_its_own(tmp_path):
    v3d, llvmpipe = Effective(description="V3D"), Effective(description="llvmpipe", software=True)
    found = [
        Session("s", "s", "pi"),
        Round("s", cell(), 0, "ok", samples_ms=(10.0,), effective=v3d),
        Session("resumed", "s", "pi"),
        Round("resumed", cell(), 1, "ok", samples_ms=(900.0,), effective=llvmpipe),
        Round("resumed", cell(), 2, "timeout"),
    ]
    table = netlap.read_results(save(tmp_path / "r.jsonl", found))
    assert table[["status", "rounds"]].to_numpy().tolist() == [["ok", 1], ["timeout", 2]]
    assert table.median_ms[0] == 10
    assert table[["device_name", "software"]].to_numpy().tolist() == [["V3D", False], ["llvmpipe", True]]


def test_an_abandoned_round_costs_its_cell_no_other_rounds_time(tmp_path):
    outcomes = {
        cell("a"): [2.0, 2.0, "abandoned"],
        cell("b"): ["abandoned"],
        cell("c"): [1.0, "abandoned", "wrong output"],
    }
    table = netlap.read_results(save(tmp_path / "r.jsonl", sweep_records(outcomes)))
    assert table.status.tolist() == ["abandoned", "abandoned", "wrong output"]
    assert table.median_ms.fillna(0).tolist() == [2, 0, 0]


@pytest.mark.parametrize("padding", [b"", bytes(9), "\ufeff".encode()])
def test_a_file_cut_at_any_byte_can_be_joined_to_another_with_cat(file, tmp_path, padding):
    data = file.read_bytes()
    good = save(tmp_path / "good", sweep_records({cell(): [1.0]}, "good")).read_bytes()
    ends = [match.start() for match in re.finditer(b"\n", data)]
    for size in [*range(0, len(data), 41), *(end + offset for end in ends for offset in (-1, 0, 1, 2, 5))]:
        file.write_bytes(data[:size] + padding + good)
        assert len(read_records(file).rounds) == max(0, sum(end <= size for end in ends) - 1) + 1


def test_what_only_looks_like_the_start_of_a_record_does_not_cut_a_line(tmp_path):
    path = save(tmp_path / "r.jsonl", [Session("s", "s", '{"schema":', machine={"schema": 1})])
    assert read_records(path).sessions["s"].machine == {"schema": 1}
