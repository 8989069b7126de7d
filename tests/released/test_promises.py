"""Both compatibility promises, against what commit 8f4b098 made. Never change or remake these files.

surface.txt is its listing, published.jsonl one of its published sweeps, and sweep.jsonl what it wrote for
`netlap run cifar --threads 1 --rounds 4 --loops 3 --layers --host released`.
Each CSV is what it read from them.
"""

import ast
import io
import json
import re
from pathlib import Path

import pandas as pd
import pytest

import netlap
from tests.bench.harness import netlap as command
from tests.test_surface import current_surface

HERE = Path(__file__).parent
CORRECTED = ["low_ms", "high_ms"]  # docs/results.md has their meaning


def arguments_of(signature):
    """Those that may be given by place, in order, and each one's default by name."""
    given = ast.parse(f"def f{signature}: pass").body[0].args
    placed = [each.arg for each in given.args]
    defaults = dict.fromkeys(placed) | dict(zip(reversed(placed), reversed(given.defaults), strict=False))
    defaults |= dict(zip((each.arg for each in given.kwonlyargs), given.kw_defaults, strict=True))
    return placed, {name: value and ast.unparse(value) for name, value in defaults.items()}, bool(given.kwarg)


def still_serves(new, old):
    """Whether what was written for the old line works with the new one."""
    if new in (old, f"{old} (repeatable)"):
        return True
    before, now = (re.fullmatch(r"([\w.]+)(\(.*\))", line) for line in (old, new))
    if not (before and now and before[1] == now[1]):
        return False
    (placed, defaults, takes_any), (placed_now, defaults_now, takes_any_now) = map(
        arguments_of, (before[2], now[2])
    )
    return (
        placed_now[: len(placed)] == placed
        and defaults.items() <= defaults_now.items()
        and all(default for name, default in defaults_now.items() if name not in defaults)
        and takes_any <= takes_any_now
    )


@pytest.mark.parametrize(
    ("new", "serves"),
    [
        ("m.f(a, b=1, e=None, *, c=None, d=2)", True),
        ("m.f(a, e=None, b=1, *, c=None)", False),
        ("m.f(a, b=2, *, c=None)", False),
        ("m.f(a, *, b=1, c=None)", False),
        ("m.f(a, b=1, *, c=None, d)", False),
        ("m.f(a, b=1)", False),
        ("m.g(a, b=1, *, c=None)", False),
    ],
)
def test_only_an_optional_argument_may_be_added(new, serves):
    assert still_serves(new, "m.f(a, b=1, *, c=None)") == serves


def test_the_released_surface_still_holds():
    surface, released = current_surface(), (HERE / "surface.txt").read_text().splitlines()
    changed = [old for old in released if old not in surface]
    assert [old for old in changed if not any(still_serves(new, old) for new in surface)] == []


@pytest.mark.parametrize(
    ("name", "table", "read"),
    [
        ("published", "results", netlap.read_results),
        ("sweep", "results", netlap.read_results),
        ("sweep", "layers", netlap.read_layers),
    ],
)
def test_a_released_file_has_the_same_rows_and_figures(name, table, read):
    frozen = pd.read_csv(HERE / f"{name}.{table}.csv").drop(columns=CORRECTED, errors="ignore")
    found = pd.read_csv(io.StringIO(read(HERE / f"{name}.jsonl").to_csv(index=False)))
    pd.testing.assert_frame_equal(found[frozen.columns], frozen)


def test_a_released_sweep_is_compared_with_a_new_one_and_resumed(tmp_path, capsys):
    old, new, verdict = HERE / "sweep.jsonl", tmp_path / "new.jsonl", tmp_path / "verdict.json"
    netlap.run_sweep(["cifar"], out=new, threads=1, rounds=3, loops=3, warmup=0, host="released")
    opening, *records = map(json.loads, old.read_text().splitlines())
    here, *_, last = map(json.loads, new.read_text().splitlines())

    # As if it had run on this machine, which a resume insists on.
    opening["machine"] = here["machine"]
    for record in records:
        record["cell"]["cpus"] = last["cell"]["cpus"]
        if record["type"] == "round":
            record["effective"]["description"] = last["effective"]["description"]
            record["effective"]["details"]["isa"] = last["effective"]["details"]["isa"]
    cut = tmp_path / "cut.jsonl"
    written = "".join(json.dumps(each) + "\n" for each in [opening, *records] if each.get("round") != 3)
    cut.write_text(written)

    assert command(capsys, "compare", cut, new, "--json", verdict)[0] == 0
    (cell,) = json.loads(verdict.read_text())["cells"]
    assert (cell["old"]["rounds"], cell["new"]["rounds"]) == (3, 3)
    assert 0 < cell["low"] < cell["ratio"] < cell["high"]

    assert command(capsys, "run", "--resume", "--out", cut)[0] == 0
    (row,) = netlap.read_results(cut).itertuples()
    assert (row.status, row.rounds, row.loops, row.check) == ("ok", 4, 12, "right")
    assert "mixed versions" in row.warnings and cut.read_text().startswith(written)
