"""Damaged sweeps, logs, tables, results, labels and options: each is read and used, or refused."""

from pathlib import Path

import pytest

import netlap
from netlap import models, zoo
from netlap.inputs.wishes import read_wishes
from netlap.measure.planning.plan import make_plan
from netlap.measure.planning.subjects import OpenModel
from netlap.measure.planning.sweep import make_sweep
from netlap.measure.planning.sweep_file import read_sweep_file
from netlap.results import importing
from netlap.vision.labels import read_labels
from netlap_engine.internal import read_topology
from tests.bench.harness import TINY
from tests.bench.harness import netlap as command
from tests.fuzz.mutations import Outcomes, damaged_text, seeds

SWEEP = """\
models = ["tiny.cfg"]
size = ["16", "3x8x8"]
threads = [1, 2]
cpus = ["all", "0-1"]
device = "cpu,reference"
pace = [0, 30.5]
rounds = 10
until = "1%"
seed = 3
"""
LOGS = [
    """\
board@board:~$ taskset -c 4,5 ./benchdarknet 10 2 &
[1] 4556
loop_count = 10
num_threads = 2
powersave = 0
board@board:~$ taskset -pc 0-1 4556
pid 4556's new affinity list: 0,1
           cifar  min =   15.25  max =   19.50  avg =   16.75
        resnet18  min =  118.00  max =  120.00  avg =  119.00
""",
    """\
[0 Some GPU]  queueC=0[1]  queueG=0[1]  queueT=0[1]
loop_count = 4
num_threads = 1
powersave = 2
gpu_device = 0
cooling_down = 1
          squeezenet  min =    8.00  max =    9.00  avg =    8.50
""",
    "model;size;min;max;avg (s)\ncifar;32x32;1,5;2,5;2,0\nyolov3;416;1.000,5;n/a;12 ms\n",
    "| model | Pi 4 (ms) | phone (fps) |\n|---|--:|--:|\n| cifar | 12.5 | 30 |\n| yolov3 | 1.2 s | OOM |\n",
]
RESULTS = Path(__file__).parents[1] / "bench/data/schema1.jsonl"


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.txt"


def test_damaged_sweep_files(file):
    file.with_name("tiny.cfg").write_text(TINY)
    topology, outcomes = read_topology(), Outcomes()
    for chance in seeds(150):
        file.write_text(text := damaged_text(SWEEP, chance), encoding="utf-8")
        with outcomes.of(text):
            options = {"models": [file.with_name("tiny.cfg")], "device": "cpu", **read_sweep_file(file)}
            assert make_plan(make_sweep(options), topology).cells
    outcomes.assert_mixed()


def test_damaged_logs_and_tables_give_results_that_can_be_read(file):
    out, outcomes = file.with_name("out.jsonl"), Outcomes()
    for chance in seeds(120):
        file.write_text(text := damaged_text(chance.choice(LOGS), chance), encoding="utf-8")
        out.unlink(missing_ok=True)
        with outcomes.of(text):
            runs = importing.read_runs(file, None, "darknet")
            importing.write_records(out, [each for run in runs for each in importing.records_of(run)])
        if out.exists():
            with (reading := Outcomes()).of(text):
                assert len(netlap.read_results(out))
            assert reading.finished, text
    outcomes.assert_mixed()


def test_damaged_results_are_reported_and_compared(file, capsys):
    sound, statuses = RESULTS.read_text(encoding="utf-8"), set()
    for chance in seeds(40):
        file.write_text(text := damaged_text(sound, chance), encoding="utf-8")
        with Outcomes().of([line for line in text.split("\n") if line not in sound]):
            statuses.add(command(capsys, "report", file)[0])
            statuses.add(command(capsys, "compare", RESULTS, file)[0])
    assert statuses >= {0, 2}


def test_damaged_labels(file):
    outcomes = Outcomes()
    for chance in seeds(100):
        file.write_text(text := damaged_text("background\ncat\ndog 2 # a note\n", chance), encoding="utf-8")
        with outcomes.of(text):
            assert len(read_labels(file, 2)) == 2
    outcomes.assert_mixed()


def test_damaged_masks_sizes_and_names():
    topology, outcomes = read_topology(), Outcomes()
    model = OpenModel(models.one("cifar"))
    readers = [
        *((topology.mask, text) for text in ("0-1,0", "0-7:2", "0x3", "big")),
        (lambda size: model.subject(size=size), "32"),
        (lambda shape: model.subject(read_wishes([shape])), "data=3x32x32"),
        (lambda number: model.subject(read_wishes(inputs=[number])), "data=0.5"),
        (lambda name: zoo.resolve([name]), "darknet/cifar"),
    ]
    for chance in seeds(300):
        read, sound = chance.choice(readers)
        with outcomes.of(text := damaged_text(sound, chance)):
            assert read(text)
    outcomes.assert_mixed()
