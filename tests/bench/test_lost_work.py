"""What happens to a sweep's finished rounds when something else interferes."""

import os
from pathlib import Path

import numpy as np
import pytest

from netlap import read_results, run_sweep
from netlap.measure.driver.session import SweepRun
from netlap.results.reader import read_records
from netlap_engine import NetlapWarning, UsageError
from tests.bench.harness import QUICK, TINY, flags, netlap

FOUR = {**QUICK, "rounds": 4}


def run_with(desk, interfere, after=1):
    """Interferes once, when that many rounds are in the file."""
    sweep, done = SweepRun({"models": desk.model(), **FOUR}, desk.out), []

    def show(progress):
        if not done and desk.out.exists() and len(read_records(desk.out).rounds) == after:
            done.append(interfere(desk.out))

    sweep.run(show)
    assert done
    return sweep


def replaced(path, change=lambda data: data):
    (copy := path.with_suffix(".new")).write_bytes(change(path.read_bytes()))
    copy.replace(path)


@pytest.mark.filterwarnings("ignore::netlap_engine.NetlapWarning")
@pytest.mark.parametrize(
    "interfere",
    [
        replaced,
        lambda path: replaced(path, lambda data: data.splitlines(keepends=True)[0]),
        lambda path: path.write_bytes(b""),
        Path.unlink,
    ],
    ids=["saved anew", "an older copy", "emptied", "deleted"],
)
def test_every_round_ends_up_in_the_file_whatever_became_of_it(desk, interfere):
    sweep = run_with(desk, interfere)
    assert sweep.path == desk.out and [each.round for each in read_records(desk.out).rounds] == [0, 1, 2, 3]


def test_another_file_in_its_place_is_left_alone_and_the_user_is_told_where_the_rounds_are(desk):
    with pytest.warns(NetlapWarning, match="the results go to"):
        sweep = run_with(desk, lambda path: replaced(path, lambda data: b"my notes\n"))
    assert desk.out.read_text() == "my notes\n" and read_results(sweep.path).rounds.tolist() == [4]


def test_a_killed_worker_hides_no_round_and_a_resume_tries_the_cell_again(desk, capsys):
    status, _, err = netlap(capsys, "run", desk.model(fault="killed once"), "--out", desk.out, *flags(**FOUR))
    (row,) = read_results(desk.out).itertuples()
    assert (status, row.status, row.loops) == (1, "crashed", 6) and "unfinished" in row.warnings
    assert "rounds that finished; --resume tries it again" in err
    (row,) = run_sweep(out=desk.out, resume=True).itertuples()
    assert (row.status, row.rounds, row.loops) == ("ok", 4, 12) and "retried" in row.warnings


def test_a_model_that_is_edited_is_said_to_have_changed_and_its_earlier_times_stay(desk):
    edited = TINY.replace("leaky", "relu")
    run_with(desk, lambda path: path.with_name("tiny.cfg").write_text(edited), after=2)
    (row,) = read_results(desk.out).itertuples()
    assert (row.status, row.loops) == ("model changed", 6) and "tiny.cfg was changed" in row.message
    (desk.folder / "tiny.cfg").write_text(TINY)
    assert run_sweep(out=desk.out, resume=True)[["status", "rounds"]].values.tolist() == [["ok", 4]]


def test_a_model_that_is_only_touched_has_not_changed(desk):
    run_with(desk, lambda path: os.utime(path.with_name("tiny.cfg"), (0, 0)))
    assert read_results(desk.out).status.tolist() == ["ok"]


def test_a_resume_refuses_data_that_has_changed(desk):
    model = desk.model()
    np.save("x.npy", np.ones((3, 16, 16), np.float32))
    run_sweep(model, input="x.npy", out=desk.out, **QUICK)
    assert len(run_sweep(out=desk.out, resume=True)) == 1
    np.save("x.npy", np.zeros((3, 16, 16), np.float32))
    with pytest.raises(UsageError, match="the data for 'tiny' changed"):
        run_sweep(out=desk.out, resume=True, rounds=2)
