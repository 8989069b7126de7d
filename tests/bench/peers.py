"""Running real engines through the harness, and through the comparison script."""

import subprocess
import sys

import netlap_engine
from netlap import run_sweep
from netlap.measure import engines
from tests.bench import harness
from tests.prerequisites import missing

QUICK = {"rounds": 1, "loops": 2, "warmup": 0}


def installed(name):
    try:
        return engines.find(name)
    except netlap_engine.UsageError as error:
        return missing(str(error))


def measure(desk, model, engine, **options):
    for name in engine.split(","):
        installed(name)
    options = {"threads": None if "device" in options else 1, **QUICK, **options}
    return list(run_sweep(model, out=desk.out, engine=engine, **options).itertuples())


def assert_right(rows):
    assert [(row.status, row.check, row.message) for row in rows] == [("ok", "right", None)] * len(rows)


def script(*arguments):
    command = [sys.executable, harness.CHECKOUT / "scripts/compare_peers.py", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)
