"""Sweeps that are stopped in every way, and then continued."""

import resource
import signal
from dataclasses import replace

import pytest

import netlap
from netlap.measure.driver.session import SweepRun
from netlap.results.reader import read_records
from netlap.results.records import Round
from netlap.results.writer import ResultWriter
from netlap.system import fingerprint
from netlap_engine import NetlapWarning, UsageError
from tests.bench import harness
from tests.bench.harness import QUICK, flags, is_gone, save, start, wait_until


def done(desk):
    return [(each.cell.model, each.round, each.status) for each in read_records(desk.out).rounds]


def resume(desk, **options):
    return netlap.run_sweep(out=desk.out, resume=True, **options)


def test_after_kill_9_the_worker_dies_and_only_the_rest_is_done(desk):
    models = desk.model("a"), desk.model("b", "waits")
    command = start("main", "run", *models, *flags(**QUICK | {"rounds": 2}, out=desk.out))
    (worker,) = desk.announced_pids()
    command.kill()
    command.communicate()
    wait_until(lambda: is_gone(worker), 10)
    before = desk.out.read_bytes()
    assert done(desk) == [("a", 0, "ok")]

    desk.release()
    assert resume(desk).rounds.tolist() == [2, 2]
    assert done(desk) == [("a", 0, "ok"), ("b", 0, "ok"), ("a", 1, "ok"), ("b", 1, "ok")]
    finished = desk.out.read_bytes()
    assert finished.startswith(before)
    resume(desk)
    assert desk.out.read_bytes() == finished


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_leaves_no_process_and_does_not_count_against_the_cell(desk, stop):
    def listen_for_ctrl_c():  # a shell makes its background jobs, which this test may be, ignore it
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    arguments = flags(**QUICK, out=desk.out)
    command = start("main", "run", desk.model(fault="hang"), *arguments, preexec_fn=listen_for_ctrl_c)
    pids = desk.announced_pids()
    command.send_signal(stop)
    _, errors = command.communicate()
    assert command.returncode == 130
    assert errors.strip() == f"interrupted; to go on: netlap run --resume --out {desk.out}"
    wait_until(lambda: all(map(is_gone, pids)), 10)
    assert [attempt.interrupted for attempt in read_records(desk.out).attempts] == [False, True]


def test_a_cell_that_kills_the_machine_is_not_tried_for_ever(desk):
    models = desk.model("killer", "kills netlap"), desk.model("good")
    statuses = []
    for _ in range(3):
        command = start("main", "run", *models, "--resume", *flags(**QUICK, out=desk.out))
        command.communicate()
        statuses.append(command.returncode)
    assert statuses == [-9, -9, 1]
    assert done(desk) == [("killer", 0, "abandoned"), ("good", 0, "ok")]


def test_a_full_disk_tears_a_line_and_loses_no_finished_round(desk):
    model = desk.model()
    netlap.run_sweep(model, out=desk.out, **QUICK)
    lines = desk.out.read_bytes().splitlines(keepends=True)
    room = sum(map(len, lines)) + len(lines[0]) + len(lines[1]) + 300

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    command = start("main", "run", "--resume", *flags(rounds=3, out=desk.out), preexec_fn=limit_file_size)
    _, errors = command.communicate()
    assert command.returncode == 2
    assert "its finished rounds are safe" in errors
    assert not desk.out.read_bytes().endswith(b"\n")
    with pytest.warns(NetlapWarning, match="cut short"):
        assert resume(desk).rounds.tolist() == [3]
    assert done(desk) == [("tiny", index, "ok") for index in range(3)]


def test_an_existing_file_is_never_overwritten(desk, capsys):
    desk.out.write_text("my notes\n")
    for extra, words in [([], "exists; name another file"), (["--resume"], "not a netlap result record")]:
        status, _, errors = harness.netlap(capsys, "run", desk.model(), *extra, *flags(**QUICK, out=desk.out))
        assert (status, words in errors) == (2, True)
    assert desk.out.read_text() == "my notes\n"


def test_two_writers_cannot_share_a_file(desk):
    with ResultWriter(desk.out), pytest.raises(UsageError, match="another netlap is writing it"):
        resume(desk, models=desk.model(), **QUICK)
    assert desk.out.read_bytes() == b""


def test_resuming_adds_cells_but_refuses_what_would_spoil_a_row(desk, monkeypatch):
    netlap.run_sweep([desk.model(), desk.model("bad", "nan")], out=desk.out, **QUICK)
    resume(desk, models=["tiny.cfg", "bad.cfg", desk.model("more")])
    assert done(desk) == [("tiny", 0, "ok"), ("bad", 0, "wrong output"), ("more", 0, "ok")]
    before = desk.out.read_bytes()
    with pytest.raises(UsageError, match="loops was 3, and is now 4"):
        resume(desk, loops=4)
    with pytest.raises(UsageError, match="'tiny', its weights or its seed changed"):
        resume(desk, seed=1)
    monkeypatch.setattr("platform.node", lambda: "another-board")
    with pytest.raises(UsageError, match="this is 'another-board'"):
        resume(desk)
    assert desk.out.read_bytes() == before


def stopped(desk, finished, **machine):
    """The file of a sweep of two rounds over the models a and b, after so many of its four rounds."""
    run = SweepRun({"models": [desk.model("a"), desk.model("b")], **QUICK, "rounds": 2})
    session = replace(run.session, machine={**run.session.machine, **machine})
    rounds = [Round(session.id, p.cell, index, "ok", model=p.subject.facts) for p, index in run.pending()]
    save(desk.out, [session, *rounds[:finished]])


def test_another_machine_of_the_same_name_and_make_is_refused(desk, monkeypatch):
    machine = fingerprint.machine
    for old, new in [("1", "1"), (None, "2"), ("1", None), ("1", "2")]:
        monkeypatch.setattr(
            fingerprint, "machine", lambda topology, new=new: {**machine(topology), "id": new}
        )
        stopped(desk, 1, id=old)
        if (old, new) != ("1", "2"):
            assert len(SweepRun({}, desk.out, resume=True).pending()) == 3
    with pytest.raises(UsageError, match="the machine's id was 1, and is now 2"):
        SweepRun({}, desk.out, resume=True)


@pytest.mark.parametrize(("finished", "noted"), [(1, True), (3, True), (4, False)])
def test_naming_a_model_says_which_unfinished_cells_are_left_out(desk, finished, noted):
    def notes(**options):
        return " ".join(SweepRun(options, desk.out, resume=True).plan.notes)

    stopped(desk, finished)
    assert "leaves out" not in notes() + notes(models=["a.cfg", "b.cfg", desk.model("c")])
    assert ("leaves out 1 of the file's unfinished cells, such as b " in notes(models="a.cfg")) == noted
    (desk.folder / "b.cfg").unlink()
    assert ("leaves out 1" in notes(models="a.cfg")) == (finished == 3)


def test_a_host_that_the_file_lacks_needs_models(desk):
    stopped(desk, 1)
    with pytest.raises(UsageError, match="no sweep measured on 'typo'"):
        SweepRun({"host": "typo"}, desk.out, resume=True)
    assert SweepRun({"host": "other", "models": "a.cfg", **QUICK}, desk.out, resume=True).pending()
