"""Whole sweeps through Ansible and OpenSSH, on hosts that these tests start."""

import pytest

import netlap
from netlap.system import fingerprint
from tests.bench.harness import two_cpus, wait_until
from tests.fleet.lab import PATIENCE_S, count_rounds, finish, lines, phases, write_model

AWKWARD = "-net {{ 7*7 }} $(touch pwned) 'x\""


@pytest.mark.slow(every_share=True)
def test_a_sweep_survives_a_cut_connection_a_power_cut_and_a_dead_host(lab, index):
    first, second = two_cpus()
    (lab.folder / "no-ensurepip").mkdir()
    for module in ("ensurepip", "pip"):  # as on Debian without python3-venv
        (lab.folder / "no-ensurepip" / f"{module}.py").write_text("raise ImportError")
    pi = lab.board("pi", [first], environment={"PYTHONPATH": lab.folder / "no-ensurepip"})
    rock = lab.board("rock", [second], home="home {{ 7*7 }} $(touch pwned)")
    lab.dead_host("gone")
    model, out, rounds = write_model(lab.folder, AWKWARD), lab.folder / "all {{ x }}.jsonl", 4

    options = ["--rounds", rounds, "--loops", 3, "--cool", 0.5, "--device", "cpu", "--out", out.name]
    controller = lab.start("--on", "pi,rock,gone", *options, "--", model)
    blows, at_the_blow = {pi: pi.cut_connections, rock: rock.power_off}, {}

    def strike_each_in_mid_run():
        for board in [board for board in blows if board.rounds()]:
            blows.pop(board)()
            at_the_blow[board] = board.rounds()
        assert not blows or controller.poll() is None, controller.communicate()
        return not blows

    wait_until(strike_each_in_mid_run, PATIENCE_S)
    assert all(len(done) < rounds for done in at_the_blow.values())
    status, _, err = finish(controller)
    assert status == 1
    assert phases(err, "gone") == ["connecting", "unreachable"]
    for host in ("pi", "rock"):
        assert phases(err, host) == ["connecting", "installing", "measuring", "connection lost"], err

    wait_until(lambda: pi.sweep() is None)
    assert len(pi.rounds()) == rounds  # it went on alone
    kept = [*pi.netlap.glob("store/*"), *pi.netlap.glob("venv/installed.json")]
    written = [path.stat().st_mtime_ns for path in kept]
    rock.boot()
    status, table, err = lab.run("--resume", "--out", out.name)

    assert status == 1
    assert "gone: unreachable: ssh: connect to host 127.0.0.1" in err
    for host in ("pi", "rock"):
        assert phases(err, host) == ["connecting", "collecting", "measuring", "collecting", "done"], err
    assert len(kept) == 4
    assert [path.stat().st_mtime_ns for path in kept] == written
    own_cpus = {"pi": str(first), "rock": str(second)}  # the default mask is each host's own
    assert count_rounds(out) == {(*host, index): 1 for host in own_cpus.items() for index in range(rounds)}
    assert all(each in lines(out, "round") for done in at_the_blow.values() for each in done)
    assert {each["versions"]["netlap_build"] for each in lines(out, "session")} == {
        fingerprint.engine_build()
    }
    rows = netlap.read_results(out)
    assert sorted(rows.host) == ["pi", "rock"]
    assert {*zip(rows.model, rows.status, rows.check, rows.weights, strict=True)} == {
        (AWKWARD, "ok", "right", "file")
    }
    assert AWKWARD in table
    assert all(f">{host}" in out.with_suffix(".html").read_text() for host in own_cpus)
    assert not [*lab.folder.rglob("pwned")]


def test_an_unknown_host_key_is_refused_and_not_learnt(lab):
    board = lab.board("stranger", trusted=False)
    status, _, err = lab.run("cifar", "--on", "stranger")
    assert status == 1
    assert "stranger: unreachable: Host key verification failed" in err
    assert (lab.folder / "known_hosts").read_text() == ""
    assert not board.netlap.exists()


@pytest.mark.slow
def test_a_comparison_takes_its_turns_on_the_host(lab, index):
    lab.board("pi")
    options = "--on", "pi", "--size", "16,256", "--loops", 5, "--rounds", 12, "--out", "ab.jsonl"
    status, table, err = lab.run(write_model(lab.folder), *options, command="ab")
    assert (status, "3x16x16 -> 3x256x256" in table, "slower" in table) == (1, True, True), err
    assert all(each["pairing"]["turns"] for each in lines(lab.folder / "ab.jsonl", "round"))
