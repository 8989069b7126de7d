"""netlap-run and the C library, on this machine."""

import json
import os
import re
import resource
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import netlap_engine
from netlap import read_results
from netlap.measure.planning.sweep import make_sweep
from netlap.results.reader import read_records
from netlap.standalone.bundles import write_bundle
from netlap_engine import bundle
from netlap_engine.bundle.linking import C_FLAGS
from tests.bench.harness import TINY, netlap, two_cpus
from tests.bench.test_benchdarknet import RESULT
from tests.onnx_files.models import parsed
from tests.prerequisites import missing
from tests.standalone.cores import require_linker

pytestmark = pytest.mark.arm  # with the other tests of cross-compiling, whose first link takes minutes
WIDE = (
    "[net]\nwidth=64\nheight=64\nchannels=1\n[upsample]\nstride=64\n[maxpool]\nsize=3\nstride=1\n[avgpool]\n"
)
LOOKUP = "(int64[3] ids) => (float[3] y, int64[3] next) { y = Gather(table, ids) next = Add(ids, ids) }"


def gcc(*arguments, **options):
    if not shutil.which("gcc"):
        missing("there is no gcc")
    subprocess.run(["gcc", *arguments], check=True, **options)


def link_under_sanitizers(program, path):
    work = path.parent.with_name("objects")
    work.mkdir()
    flags = "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"
    gcc(*C_FLAGS, *flags, *program.write_files(work), "-lm", "-lpthread", "-o", path, cwd=work)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One bundle as users get it, and one whose runner is under the sanitizers."""
    require_linker()
    folder = tmp_path_factory.mktemp("bundles")
    (folder / "tiny.cfg").write_text(TINY)
    (folder / "wide.cfg").write_text(WIDE)
    (folder / "look up.onnx").write_bytes(parsed(LOOKUP, table=np.float32([5, 6, 7, 8])))
    sweep = make_sweep({"models": [str(folder / name) for name in ("wide.cfg", "tiny.cfg", "look up.onnx")]})
    target = replace(bundle.TARGETS["x86_64"], threads=(1, 2))
    write_bundle(sweep, target, folder / "plain", False, print)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle.Program, "link", link_under_sanitizers)
        write_bundle(sweep, target, folder / "sanitized", False, print)
    return folder


@pytest.fixture
def own(made, tmp_path):
    return shutil.copytree(made / "sanitized", tmp_path / "bundle")


def run(folder, *words, **options):
    done = subprocess.run(
        [folder / "netlap-run", *map(str, words)], capture_output=True, text=True, check=False, **options
    )
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done.returncode, done.stderr.splitlines()


@pytest.mark.parametrize("build", ["plain", "sanitized"])
def test_it_prints_benchdarknets_lines(made, build):
    status, lines = run(made / build, 2, 3)
    assert (status, lines[:4]) == (
        0,
        ["loop_count = 2", "num_threads = 3", "powersave = 0", "gpu_device = -1"],
    )
    assert [found[1].strip() for line in lines if (found := RESULT.fullmatch(line))] == [
        "wide",
        "tiny",
        "look_up",
    ]


def test_its_log_is_imported_in_full_with_the_mask_that_taskset_gave(own, tmp_path, capsys):
    cpu, log, out = two_cpus()[1], tmp_path / "a.log", tmp_path / "a.jsonl"
    assert run(own, 7, "model=tiny", f"log={log}", preexec_fn=lambda: os.sched_setaffinity(0, [cpu]))[0] == 0
    _, lines = run(own, 5, 2, 1, "model=tiny", f"log={log}")
    assert netlap(capsys, "import", log, "--out", out, "--host", "board")[0] == 0
    one, two = read_results(out).itertuples()
    assert (one.host, one.threads, one.cpus, one.loops, one.check) == ("board", 1, str(cpu), 7, "right")
    assert (
        (two.threads, two.loops, two.input_shape) == (2, 5, one.input_shape)
        and one.model_hash
        and one.peak_memory_mb > 0
    )
    assert f"{two.avg_ms:7.2f}" in lines[-1]

    messages = (json.dumps(json.loads(line), sort_keys=True) for line in log.read_text().splitlines())
    (tmp_path / "pasted.md").write_text("\n".join(["# My board", "```json", *messages, "```"]))
    assert netlap(capsys, "import", tmp_path / "pasted.md", "--out", tmp_path / "pasted.jsonl")[0] == 0
    assert read_results(tmp_path / "pasted.jsonl").avg_ms.tolist() == [one.avg_ms, two.avg_ms]

    heat = '"files":{"/sys/class/thermal/thermal_zone9/type":"cpu",'
    heat += '"/sys/class/thermal/thermal_zone9/temp":"99500",'
    (tmp_path / "hot.log").write_text(log.read_text().replace('"files":{', heat))
    assert netlap(capsys, "import", tmp_path / "hot.log", "--out", tmp_path / "hot.jsonl")[0] == 0
    assert {each.conditions.celsius for each in read_records(tmp_path / "hot.jsonl").rounds} == {99.5}

    (tmp_path / "cut.log").write_text(log.read_text().rpartition('"samples_ms"')[0])
    status, _, errors = netlap(capsys, "import", tmp_path / "cut.log", "--out", tmp_path / "b.jsonl")
    assert status == 0 and "cut short" in errors
    assert read_results(tmp_path / "b.jsonl").status.tolist() == ["ok", "crashed"]


@pytest.mark.parametrize(
    ("file", "slow", "fast"),
    [("cpu_capacity", 380, 1024), ("cpufreq/cpuinfo_max_freq", 1_400_000, 1_800_000)],
)
def test_powersave_chooses_among_unequal_cores(made, tmp_path, capsys, file, slow, fast):
    """qemu looks for each file under its -L first, so this is the very executable that users get."""
    if not shutil.which("qemu-x86_64"):
        missing("there is no qemu-x86_64")
    little, big = two_cpus()
    for cpu in range(os.cpu_count()):
        for name in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
            path = tmp_path / f"root/sys/devices/system/cpu/cpu{cpu}/{name}"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{slow if name == file and cpu == little else fast}\n")
    command = ["qemu-x86_64", "-L", tmp_path / "root", made / "plain/netlap-run", "model=tiny", "2"]

    def cpus_of(threads, powersave, allowed=(little, big)):
        log = tmp_path / f"{threads}{powersave}{len(allowed)}.log"
        words = [
            "taskset",
            "-c",
            ",".join(map(str, allowed)),
            *command,
            str(threads),
            str(powersave),
            f"log={log}",
        ]
        printed = subprocess.run(words, capture_output=True, text=True, check=True).stderr
        assert netlap(capsys, "import", log, "--out", log.with_suffix(".jsonl"))[0] == 0
        (record,) = read_records(log.with_suffix(".jsonl")).rounds
        return list(record.effective.cpus), "is not applied" not in printed

    assert cpus_of(1, 0) == ([big], True) and cpus_of(2, 0) == ([big, little], True)
    assert cpus_of(2, 1) == ([little, little], True) and cpus_of(1, 2) == ([big], True)
    assert cpus_of(1, 2, [little]) == ([little], False)


def test_raw_inputs_and_outputs(own, tmp_path):
    files = f"input={tmp_path / 'in'}", f"output={tmp_path / 'out'}"
    np.int64([3, -4, 1]).tofile(tmp_path / "in")
    assert run(own, "model=look_up", *files)[0] == 0
    assert (tmp_path / "out").read_bytes() == np.float32([8, 5, 6]).tobytes() + np.int64([6, -8, 2]).tobytes()
    for values, problem in (
        ([3, 4, 1], "an index is outside its axis"),
        ([3, 1], "exactly the inputs' 24 bytes"),
    ):
        np.int64(values).tofile(tmp_path / "in")
        status, lines = run(own, "model=look_up", *files)
        assert status == 1 and problem in lines[-1]


@pytest.mark.parametrize(
    ("file", "damage", "line"),
    [
        ("tiny.netlap", lambda data: data[: 1 << 16] + bytes(len(data) - (1 << 16)), "wrong output: output"),
        ("tiny.netlap", lambda data: data[:-9], "cut short, damaged"),
        ("tiny.netlap", lambda data: data[:300] + b"\xff\xff" + data[302:], "cut short, damaged"),
        ("tiny.check", lambda data: data[:-9], "its .check file is"),
        ("tiny.check", lambda data: b"", "its .check file is"),
    ],
)
def test_a_damaged_model_gets_no_time_and_the_list_goes_on(own, file, damage, line):
    (own / file).write_bytes(damage((own / file).read_bytes()))
    status, lines = run(own, 1, 1)
    assert status == 1 and line in lines[-2] and RESULT.fullmatch(lines[-1])


def test_a_place_is_held_to_its_score(desk, capsys, monkeypatch):
    require_linker()
    monkeypatch.setenv("NETLAP_ISA", "sse")
    text = "(float[2,4,8] x) => (int64[2,32] best) { y = MatMul(x, w) best = ArgMax<axis=1, keepdims=0>(y) }"
    weights = np.random.default_rng(0).standard_normal((8, 32)).astype(np.float32)
    (desk.folder / "best.onnx").write_bytes(parsed(text, w=weights))
    assert netlap(capsys, "bundle", "best.onnx", "--target", "x86_64", "--out", "b")[0] == 0
    folder = desk.folder / "b"
    assert RESULT.fullmatch(run(folder)[1][-1])
    data = (folder / "best.netlap").read_bytes()
    (folder / "best.netlap").write_bytes(data[: 1 << 16].ljust(len(data), b"\0"))
    assert "wrong output" in run(folder)[1][-1]


def test_what_does_not_fit_the_address_space_is_out_of_memory(made):
    status, lines = run(
        made / "plain", 1, 1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (40 << 20,) * 2)
    )
    assert status == 1 and "wide  out of memory" in lines[4] and RESULT.fullmatch(lines[5])


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("0", "LOOPS must be"),
        ("4 x", "THREADS must be"),
        ("4 1 0 0", "only CPU kernels"),
        ("4 1 0 -1 0 9", "unexpected argument"),
        ("model=tinny", "only: wide tiny look_up"),
        ("input=a", "name it with model="),
        ("param=a", "unknown argument"),
        ("log=/nowhere/a", "No such file"),
    ],
)
def test_a_bad_argument_is_one_line(own, words, problem):
    status, (line,) = run(own, *words.split())
    assert status == 2 and problem in line


def test_the_librarys_example_gives_the_engines_output(desk, capsys):
    require_linker()
    status, _, errors = netlap(
        capsys, "bundle", desk.model(), "--target", "x86_64", "--library", "--out", "lib"
    )
    assert status == 0 and "its weights are synthetic" in errors
    gcc("example.c", "-Wall", "-Werror", "-L.", "-lnetlap", "-lpthread", "-lm", cwd="lib")
    printed = subprocess.run(
        ["lib/a.out", "lib/tiny.netlap"], capture_output=True, text=True, check=True
    ).stdout
    with netlap_engine.load("tiny.cfg").compile("reference") as runner:
        ((name, expected),) = runner.run(0 * runner.synthetic_inputs()["data"]).items()
    assert float(re.fullmatch(rf"{name}\[0\] = (.*)\n", printed)[1]) == pytest.approx(expected.flat[0], 1e-4)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--target armv8 --out b", "did you mean 'armv7'"),
        ("--target armv7 --precision fp16 --out b", "armv7 has fp32 and int8, not fp16"),
        ("--target armv7 --size 2000 --memory 1 --out b", "out of memory: the network needs at least"),
        ("--target armv7 --out .", "already exists"),
    ],
)
def test_a_refused_bundle_leaves_nothing(desk, capsys, words, problem):
    require_linker()
    model, before = desk.model(), set(desk.folder.iterdir())
    status, _, errors = netlap(capsys, "bundle", model, *words.split())
    assert status == 2 and problem in errors and set(desk.folder.iterdir()) == before
