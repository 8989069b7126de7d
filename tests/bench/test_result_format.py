"""Files outlive the program: those in data/ and results/ must read the same in every release."""

import dataclasses
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import netlap
from netlap.measure.protocol.orders import Method
from netlap.results import records
from netlap.results.reader import read_records
from netlap.results.writer import ResultWriter, encode
from netlap_engine import UsageError
from tests.bench.harness import CHECKOUT, cell, sweep_records

FIXTURE = Path(__file__).parent / "data" / "schema1.jsonl"
EVERY_FIELD = FIXTURE.with_name("schema1_every_field.jsonl")
SCHEMA_2 = FIXTURE.with_name("schema2.jsonl")
PUBLISHED = [pytest.param(path, marks=pytest.mark.slow) for path in sorted(CHECKOUT.glob("results/*.jsonl"))]


def all_of(read):
    return [*read.sessions.values(), *read.attempts, *read.rounds, *read.fleets]


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


def test_a_file_of_schema_1_reads_as_it_always_has():
    table = netlap.read_results(FIXTURE)
    assert table.columns[:15].tolist() == [
        *("host", "model", "input_shape", "engine", "device", "precision", "threads", "cpus", "pace"),
        *("status", "loops", "min_ms", "max_ms", "avg_ms", "median_ms"),
    ]
    assert table.status.tolist() == ["ok", "ok", "unavailable", "unavailable"]
    row = table.iloc[0]
    assert row["host":"cpus"].tolist() == ["example", "cifar", "3x28x28", "netlap", "cpu", "fp32", 1, "0-1"]
    lines = [json.loads(line) for line in FIXTURE.read_text().splitlines()]
    first = [line for line in lines if line["type"] == "round" and line["cell"] == lines[1]["cell"]]
    samples = [sample for line in first for sample in line["samples_ms"]]
    assert (row.rounds, row.loops, row.min_ms, row.max_ms) == (2, 6, min(samples), max(samples))
    assert (row.check, row.weights, table.pace[1]) == ("right", "synthetic", 20)
    assert netlap.read_layers(FIXTURE).sources[0][0] == "layer_0"


@pytest.mark.parametrize(("read", "name"), [(netlap.read_results, "results"), (netlap.read_layers, "layers")])
def test_every_column_keeps_its_values(read, name):
    frozen = pd.read_csv(EVERY_FIELD.with_suffix(f".{name}.csv"))
    found = pd.read_csv(io.StringIO(read(EVERY_FIELD).to_csv(index=False)))
    pd.testing.assert_frame_equal(found[frozen.columns], frozen)


@pytest.mark.parametrize("path", [FIXTURE, EVERY_FIELD, SCHEMA_2, *PUBLISHED], ids=lambda path: path.name)
def test_no_record_or_field_is_lost_in_reading(path):
    lines = [json.loads(line) for line in path.read_text("utf-8").splitlines() if not line.startswith("#")]
    lines.sort(key=lambda line: list(records.RECORD_TYPES).index(line["type"]))
    assert contains([json.loads(encode(record)) for record in all_of(read_records(path))], lines)


def test_the_samples_give_every_field_a_value():
    def filled(value):
        if isinstance(value, list | tuple):
            for item in value:
                yield from filled(item)
        elif dataclasses.is_dataclass(value):
            for name, item in vars(value).items():
                if item not in (None, (), {}):
                    yield from [(type(value), name), *filled(item)]

    kinds = [kind for kind in vars(records).values() if dataclasses.is_dataclass(kind)]
    fields = {(kind, field.name) for kind in kinds for field in dataclasses.fields(kind)}
    assert fields - set(filled(all_of(read_records(EVERY_FIELD)) + all_of(read_records(SCHEMA_2)))) == set()


def test_what_a_later_release_adds_is_passed_over_and_stays_in_the_file(tmp_path):
    text = EVERY_FIELD.read_text()
    for known in ('"sweep"', '"verdict"', '"readings"', '"kernel":"gemm"', '"gflops"'):
        text = text.replace(known, '"later":{"a":[1]},' + known)
    (path := tmp_path / "later.jsonl").write_text(text := text + '{"schema":1,"type":"later"}\n')
    assert read_records(path) == read_records(EVERY_FIELD)
    with ResultWriter(path, append=True) as writer:
        for record in sweep_records({cell(): [1.0]}):
            writer.write(record)
    assert path.read_text().startswith(text)
    assert len(netlap.read_results(path)) == len(netlap.read_results(EVERY_FIELD)) + 1


def test_cells_that_differ_only_in_their_inputs_or_options_stay_apart():
    assert netlap.read_results(SCHEMA_2).avg_ms.tolist() == [1.0, 2.0, 3.0, 4.2]


def test_a_cell_with_an_unknown_field_is_refused_and_never_merged(tmp_path):
    (path := tmp_path / "later.jsonl").write_text(SCHEMA_2.read_text().replace('"inputs":', '"later":'))
    with pytest.raises(UsageError, match=r"later.jsonl:3: its cell has the field 'later', which is unknown"):
        netlap.read_results(path)


def test_a_record_is_written_in_the_oldest_schema_that_holds_it():
    plain, on_data = (
        json.loads(encode(records.Attempt("s", each, 0))) for each in (cell(), cell(inputs="a"))
    )
    released = json.loads(FIXTURE.read_text().splitlines()[1])["cell"]
    assert (plain["schema"], plain["cell"].keys()) == (1, released.keys())
    assert (on_data["schema"], on_data["cell"]["inputs"]) == (2, "a")


def test_a_newer_schema_is_refused_whatever_its_records_look_like(tmp_path):
    (tmp_path / "r.jsonl").write_text('{"schema":3,"kind":"other"}\n')
    with pytest.raises(
        UsageError, match=r"r.jsonl:1: schema 3, but this netlap reads up to 2; upgrade netlap"
    ):
        netlap.read_results(tmp_path / "r.jsonl")


def test_the_manual_names_every_field_column_and_status():
    named = set(re.findall(r"`([^`\n]+)`", (CHECKOUT / "docs/results.md").read_text()))
    kinds = [kind for kind in vars(records).values() if dataclasses.is_dataclass(kind)]
    fields = {field.name for kind in [*kinds, Method] for field in dataclasses.fields(kind)}
    statuses = {value for name, value in vars(records).items() if name.isupper() and isinstance(value, str)}
    columns = {*netlap.read_results(FIXTURE).columns, *netlap.read_layers(FIXTURE).columns}
    assert (fields | statuses | columns) - named == set()


def test_a_logs_median_and_percentiles_are_columns():
    row = netlap.read_results(SCHEMA_2).iloc[-1]
    (totals,) = (each.totals for each in read_records(SCHEMA_2).rounds if each.totals)
    assert row[["median_ms", "p90_ms", "p95_ms", "p99_ms"]].tolist() == [*vars(totals).values()][4:]


@pytest.mark.parametrize(("count", "known"), [(9, 0), (10, 1), (19, 1), (20, 2), (99, 2), (100, 3)])
def test_a_percentile_needs_a_sample_beyond_it(tmp_path, count, known):
    samples = tuple(np.random.default_rng(0).uniform(1, 2, count).tolist())
    with ResultWriter(path := tmp_path / "r.jsonl", append=False) as writer:
        writer.write(records.Session("s", "s", "host"))
        writer.write(records.Round("s", cell(), 0, records.OK, samples_ms=samples))
    found = netlap.read_results(path).loc[0, ["p90_ms", "p95_ms", "p99_ms"]]
    assert found.dropna().tolist() == pytest.approx(np.percentile(samples, [90, 95, 99])[:known])
