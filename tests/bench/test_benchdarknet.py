"""benchdarknet: the original's arguments and format, really applied."""

import os
import re

import psutil
import pytest

from netlap import zoo
from netlap.cli import benchdarknet
from netlap.cli.benchdarknet_arguments import Arguments, parse
from netlap.cli.benchdarknet_list import choose_seat
from netlap.measure.driver import reference
from netlap.measure.driver.rig import Rig
from netlap_engine.internal import read_topology
from tests import boards, vulkan_tools
from tests.bench.harness import start, two_cpus, wait_until

RESULT = re.compile(r"(.{16,})  min = ([ \d]{4,}\.\d\d)  max = ([ \d]{4,}\.\d\d)  avg = ([ \d]{4,}\.\d\d)")


@pytest.fixture
def command(capsys):
    def command(*words):
        try:
            status = benchdarknet.main(words) or 0
        except SystemExit as exit:
            status = exit.code
        out, errors = capsys.readouterr()
        assert out == ""
        return status, [line for line in errors.splitlines() if not line.startswith("warning: ")]

    return command


@pytest.fixture
def measured(monkeypatch):
    """The rounds behind the lines."""
    rounds, measure = [], Rig.measure
    monkeypatch.setattr(Rig, "measure", lambda *args: rounds.append(measure(*args)) or rounds[-1])
    return rounds


def test_the_pattern_is_the_originals(shared):
    lines = (shared / "logs/benchdarknet-rk3399-2threads.log").read_text().splitlines()
    assert sum(bool(RESULT.fullmatch(line)) for line in lines) == 19


def test_the_header_and_the_line_are_the_originals_and_the_arguments_apply(desk, command, measured):
    status, lines = command("5", "2", "0", "-1", f"param={desk.model()}", "shape=[20,16,3]")
    assert (status, lines[:4]) == (
        0,
        ["loop_count = 5", "num_threads = 2", "powersave = 0", "gpu_device = -1"],
    )
    (line,), (record,) = lines[4:], measured
    name, least, most, mean = RESULT.fullmatch(line).groups()
    assert name == "            tiny"
    samples = record.samples_ms
    assert [float(least), float(most), float(mean)] == pytest.approx(
        [min(samples), max(samples), sum(samples) / 5], abs=0.00501
    )
    assert (len(samples), len(record.warmup_ms), record.effective.threads) == (5, 3, 2)
    assert (record.cell.input_shape, record.check.verdict) == ("3x16x20", "right")


def test_the_defaults_are_the_originals():
    assert parse([]) == Arguments(loops=4, threads=None, powersave=0, gpu=-1)
    assert parse(["1", "param=a=b.param", "shape=[4,3,2],[7]"]).shapes == ((2, 3, 4), (7,))


def test_the_gpu_argument_applies(desk, command, measured, monkeypatch):
    index = vulkan_tools.select(monkeypatch).removeprefix("vulkan:")
    status, lines = command("2", "1", "0", index, f"param={desk.model()}")
    assert status == 0, lines
    assert (lines[0][: len(index) + 2], lines[4]) == (f"[{index} ", f"gpu_device = {index}")
    assert RESULT.fullmatch(lines[5])
    assert measured[0].effective.device == f"vulkan:{index}"
    assert len(set(measured[0].effective.thread_masks)) == 1  # the driver's threads too


def test_an_ncnn_param_takes_its_size_from_shape(shared, command, measured):
    status, lines = command("2", "1", f"param={shared / 'models/ncnn/squeezenet.param'}", "shape=[99,67,3]")
    assert (status, RESULT.fullmatch(lines[4])[1].strip()) == (0, "squeezenet")
    assert (measured[0].cell.input_shape, measured[0].check.verdict) == ("3x67x99", "right")


@pytest.mark.parametrize("cooling", ["1", "-1"])
def test_a_cooling_of_1_pauses_before_each_network(desk, command, measured, monkeypatch, cooling):
    monkeypatch.setattr("netlap.cli.benchdarknet_list._COOLING_SECONDS", 0.1)
    _, lines = command("1", "1", "0", "-1", cooling, f"param={desk.model()}")
    assert lines[4] == f"cooling_down = {cooling}"
    assert ((measured[0].conditions.cooled_s or 0) >= 0.1) == (cooling == "1")


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("0", "LOOPS must be a whole number from 1"),
        ("ten", "LOOPS must be"),
        ("4 0", "THREADS must be"),
        ("4 2 3", "POWERSAVE must be"),
        ("4 2 0 -2", "GPU must be"),
        ("4 2 0 -1 2", "COOLING must be"),
        ("4 2 0 -1 0 1", "unexpected argument '1'"),
        ("4 2 0 99", "there is no GPU 99"),
        ("parm=x", "unknown argument parm="),
        ("shape=[1,2,3]", "shape= goes with param="),
        ("param=cifar shape=[28,28", "shape= takes [w,h,c]"),
        ("param=cifar shape=[28,28,3],[1]", "shape= has 2 shapes"),
        ("param=none.param", "there is no file"),
    ],
)
def test_a_bad_argument_is_refused_before_the_header(command, words, problem):
    status, (line,) = command(*words.split())
    assert (status, problem in line) == (2, True)


def test_help_may_come_anywhere(command):
    status, lines = command("junk", "-h")
    assert (status, lines[0][:19]) == (0, "usage: benchdarknet")


@pytest.mark.parametrize(
    ("board", "allowed", "words", "cpus", "powersave", "note"),
    [
        (boards.RK3399, None, "4", (4, 5, 0, 1, 2, 3), 0, None),
        (boards.RK3399, None, "4 2", (4, 5), 0, None),
        (boards.RK3399, None, "4 4 1", (0, 1, 2, 3), 1, None),
        (boards.RK3399, None, "4 4 2", (4, 5), 2, None),
        (boards.RK3399, [0, 1], "4", (0, 1), 0, None),
        (boards.RK3399, [0, 1], "4 2 2", (0, 1), 0, "only 0-1 are allowed"),
        (boards.PI5, None, "4 2 1", (0, 1), 0, "no little cores"),
        (boards.PI5, None, "4 2 2", (0, 1), 2, "changes nothing"),
    ],
)
def test_powersave_and_taskset_choose_the_cpus(tmp_path, board, allowed, words, cpus, powersave, note):
    arguments = parse(words.split())
    seat, in_force, said = choose_seat(read_topology(boards.build(tmp_path, board), allowed), arguments)
    assert (seat.cpus, seat.threads, in_force) == (cpus, arguments.threads or len(cpus), powersave)
    assert said is None if note is None else note in said


def test_a_cgroups_limit_caps_the_default_threads(tmp_path):
    boards.add_cgroup_v2(boards.build(tmp_path, boards.ORIN), "/c", {"/c": {"cpu.max": "250000 100000"}})
    assert choose_seat(read_topology(tmp_path), Arguments())[0].threads == 2


def test_taskset_on_the_running_program_moves_its_networks(desk):
    first, second = two_cpus()
    words = "1", "1", "0", "-1", "1", "param=cifar"
    command = start("benchdarknet", *words, preexec_fn=lambda: os.sched_setaffinity(0, [first]))

    def a_worker_is_on(cpu):
        try:
            return [child.cpu_affinity() for child in psutil.Process(command.pid).children()] == [[cpu]]
        except psutil.NoSuchProcess:
            return False

    try:
        wait_until(lambda: a_worker_is_on(first))
        os.sched_setaffinity(command.pid, [second])
        wait_until(lambda: a_worker_is_on(second))
    finally:
        command.kill()
    assert f"affinity changed from {first} to {second}: 1 thread on CPUs {second}" in command.communicate()[1]


def test_a_network_without_memory_says_so_and_the_list_goes_on(command, monkeypatch):
    monkeypatch.setattr(reference, "available_memory", lambda: 33_000_000)
    status, lines = command("1", "1")
    assert (status, [line[:16].strip() for line in lines[4:]]) == (1, list(zoo.groups()["darknet"]))
    assert [bool(RESULT.fullmatch(line)) for line in lines[4:7]] == [True, False, False]
    assert lines[5].startswith("         alexnet  out of memory: it needs at least 2")


def test_a_wrong_output_is_never_timed(command, measured, monkeypatch):
    shipped = reference.shipped

    def tampered(subject):
        expected = shipped(subject)
        expected.outputs[0].values[0] *= 2
        return expected

    monkeypatch.setattr(reference, "shipped", tampered)
    status, lines = command("1", "1", "param=cifar")
    assert (status, lines[4][:31], measured[0].samples_ms) == (1, "           cifar  wrong output:", ())


@pytest.mark.slow
def test_all_22_networks_give_a_time(command):
    status, lines = command("1", "2")
    assert status == 0
    assert [RESULT.fullmatch(line)[1].strip() for line in lines[4:]] == list(zoo.groups()["darknet"])
