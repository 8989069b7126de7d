"""What the harness's tests share: small models, scripted engines, records, and the commands."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from netlap.cli.main import main
from netlap.results.records import Cell, Round, Session
from netlap.results.writer import encode
from tests.prerequisites import missing

CHECKOUT = Path(__file__).resolve().parents[2]
TINY = """\
[net]
width=12
height=10
channels=3
[convolutional]
batch_normalize=1
filters=8
size=3
pad=1
activation=leaky
[convolutional]
filters=10
size=1
activation=linear
[avgpool]
[softmax]
"""
QUICK = {"engine": "fake", "threads": 1, "rounds": 1, "loops": 3, "warmup": 1}


class Desk:
    """A working folder, in which the engines of fake_engines.py are installed."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.out, self._monkeypatch, self._script = folder, folder / "out.jsonl", monkeypatch, {}
        info = folder / "site" / "fake_engines-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: fake-engines\nVersion: 1\n")
        classes = {"fake": "Scripted", "converting": "Converting", "absent": "Absent", "careful": "Careful"}
        points = [f"{name} = tests.bench.fake_engines:{kind}" for name, kind in classes.items()]
        (info / "entry_points.txt").write_text("\n".join(["[netlap.engines]", *points]))
        monkeypatch.syspath_prepend(info.parent)
        folders = [info.parent, CHECKOUT, CHECKOUT / "bench", CHECKOUT / "engine"]
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, folders)))
        monkeypatch.setenv("FAKE_PIDS", str(folder / "pids"))
        monkeypatch.chdir(folder)

    def model(self, name="tiny", fault=None):
        self._script[name] = fault
        self._monkeypatch.setenv("FAKE_SCRIPT", json.dumps(self._script))
        (self.folder / f"{name}.cfg").write_text(TINY)
        return f"{name}.cfg"

    def announced_pids(self):
        wait_until((self.folder / "pids").exists)
        return json.loads((self.folder / "pids").read_text())

    def release(self):
        (self.folder / "pids.go").touch()


def flags(**options):
    return [text for name, value in options.items() for text in (f"--{name.replace('_', '-')}", str(value))]


def netlap(capsys, *arguments):
    """Run the command in this process; its exit status, standard output and standard error."""
    with pytest.raises(SystemExit) as exit:
        main([str(argument) for argument in arguments])
    return (exit.value.code or 0, *capsys.readouterr())


def start(module, *arguments, **options):
    """Start `netlap` ("main") or `benchdarknet` as a process."""
    code = f"from netlap.cli.{module} import main; main()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cpus) < 2:
        missing("two CPUs that can be pinned")
    return cpus[:2]


def cell(model="net", **changes):
    usual = {"engine": "netlap", "device": "cpu", "precision": "fp32", "threads": 1, "cpus": "0"}
    return Cell(model, "3x8x8", **{**usual, **changes})


def sweep_records(rounds_by_cell, identity="s", host="pi", **session):
    """A session and its rounds. Each round is a list of samples, one sample, or a failure's status."""
    records = [Session(identity, session.pop("sweep", identity), host, **session)]
    for each, rounds in rounds_by_cell.items():
        for index, outcome in enumerate(rounds):
            failed = isinstance(outcome, str)
            samples = () if failed else tuple(outcome) if isinstance(outcome, list) else (outcome,)
            records.append(Round(identity, each, index, outcome if failed else "ok", samples_ms=samples))
    return records


def save(path, records):
    path.write_bytes(b"".join(map(encode, records)))
    return path
