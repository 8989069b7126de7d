"""Each model's best choice, and the figures behind its bars, its tail and its memory plot."""

import pytest

from netlap.report.cards import card
from netlap.report.choices import choices
from netlap.report.comparison import Comparison
from netlap.report.plots import memory, tails
from netlap.results import records as r
from netlap.results.limits import read_budgets
from netlap.results.reader import read_records
from netlap.results.summary import summarise
from tests.bench.fleets import host, timed
from tests.bench.harness import save


@pytest.fixture
def choices_of(tmp_path):
    def read(records, *budgets):
        results = summarise(read_records(save(tmp_path / "in.jsonl", records)))
        return choices(Comparison(results, budgets=read_budgets(budgets)))

    return read


def rounds(times, megabytes, **cell):
    fields = {"cell": cell, "peak_memory_bytes": megabytes * 10**6, "check": r.Check(error=0.02)}
    return [timed("pc", ms=ms, index=index, **fields) for index, ms in enumerate(times)]


@pytest.fixture
def encoder():
    return [
        r.Session("pc", "pc", "pc"),
        *rounds([10.0, 10.1, 9.9], 100),
        *rounds([6.0, 6.1, 5.9], 300, threads=2),
        *rounds([4.0, 4.1, 3.9], 400, engine="openvino", precision="int8"),
        *rounds([10.1, 10.2, 10.0], 150, engine="openvino"),
    ]


def test_engines_precisions_and_threads_compete_for_one_model(choices_of, encoder):
    (choice,) = choices_of(encoder)
    assert choice.sentence == (
        "The best choice is pc cpu openvino in int8, 1 thread: 4.00 ms (error 2.0e-02), "
        "1.50x the speed of pc cpu netlap in fp32."
    )


def test_what_is_over_budget_is_shown_and_never_chosen(choices_of, encoder):
    (choice,) = choices_of(encoder, "memory=200MB")
    assert choice.sentence == (
        "The best choice within memory 200 MB is pc cpu netlap in fp32, 1 thread: 10.0 ms, "
        "1.01x the speed of pc cpu openvino in fp32 (within the noise)."
    )
    last = card(choice).bars[-1]
    assert (last.figure, last.is_ranked, last.remarks) == ("4.00 ms", False, "error 2.0e-02, over budget")
    (choice,) = choices_of(encoder, "memory=50MB")
    assert choice.sentence == "No choice can be named: no time within memory 50 MB can be ranked."
    (choice,) = choices_of(encoder, "p99=1s")
    assert card(choice).bars[-1].remarks == "p99 unknown"


def test_another_size_is_another_model_and_a_failure_has_no_bar(choices_of):
    larger = timed("pc", status="out of memory", cell={"input_shape": "3x9x9"})
    small, large = map(card, choices_of([*host("pc", {"net": 5.0}), larger]))
    assert (small.model, large.model) == ("net 3x8x8", "net 3x9x9")
    assert small.sentence == "The best choice is pc cpu, 1 thread: 5.00 ms."
    assert [(bar.figure, bar.length) for bar in large.bars] == [("out of memory", None)]


def test_an_interval_is_cut_at_the_end_of_the_axis_but_not_in_words(choices_of):
    (choice,) = choices_of([r.Session("pc", "pc", "pc"), *rounds([10.0, 20.0], 100)])
    (bar,) = card(choice).bars
    assert (bar.interval[1], bar.interval_text) == (1.0, "0.173 to 1156")


def test_a_tail_keeps_its_slowest_runs(choices_of):
    (choice,) = choices_of([r.Session("pc", "pc", "pc"), timed("pc", samples_ms=(*[1.0] * 9998, 50.0, 7.0))])
    curve = tails.curve(choice.slots[0].best)
    assert (curve[0], curve[-3:]) == ((1.0, 1.0), [(1.0, 3e-4), (7.0, 2e-4), (50.0, 1e-4)])


def test_the_frontier_has_what_nothing_beats_in_both():
    assert memory.frontier([(400, 4), (150, 10.1), (100, 10), (300, 6), (300, 7)]) == [
        (100, 10),
        (300, 6),
        (400, 4),
    ]
