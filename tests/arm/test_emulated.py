"""netlap on real ARM Pythons under qemu-user. An instruction that the core lacks ends the process."""

import json
import os
import re
import subprocess

import pytest

from tests.bench.harness import TINY, netlap
from tests.prerequisites import missing

pytestmark = pytest.mark.arm

# The newest core lacks two features that are slow to emulate, and that netlap does not use.
A72, A76, NEWEST, ARMV7 = "cortex-a72", "cortex-a76", "max,pauth=off,sve=off", "cortex-a7"
PAGES = {A72: 64 << 10, A76: 16 << 10}  # the latter as on a Raspberry Pi 5
NETLAP, BENCHDARKNET = (
    ("-c", f"from netlap.cli.{module} import main; main()") for module in ("main", "benchdarknet")
)
ONCE = ("--device", "cpu", "--threads", "1", "--loops", "1", "--warmup", "0", "--rounds", "1")


@pytest.fixture
def emulate(pytestconfig):
    root = pytestconfig.rootpath

    def emulate(core, *arguments, before=(), status=0):
        python = root / ".tools" / ("armhf" if core == ARMV7 else "aarch64") / "python"
        if not python.exists():
            missing("there is no ARM Python; scripts/install-arm installs them")
        settings = {"QEMU_CPU": core, "PYTHONPATH": f"{root / 'engine'}:{root / 'bench'}", "NETLAP_ISA": ""}
        settings |= {"QEMU_PAGESIZE": str(PAGES[core])} if core in PAGES else {}
        done = subprocess.run(
            [*before, python, *arguments],
            cwd=root,
            env=os.environ | settings,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return emulate


@pytest.fixture
def model(tmp_path):
    (tmp_path / "tiny.cfg").write_text(TINY)
    return tmp_path / "tiny.cfg"


def check(emulate, core, *arguments):
    found = json.loads(emulate(core, "-m", "tests.arm.on_aarch64", *arguments).stdout)
    assert found["page"] == PAGES.get(core, found["page"]), "this qemu does not set the page size"
    return found["isa"], found["kernels"]


@pytest.mark.parametrize(
    ("core", "precision", "isa", "arithmetic"),
    [
        (A72, "int8", "neon", "int8-smull"),
        (A76, "int8", "neon-v8.2", "int8-sdot"),
        (A72, "fp16", "neon", "fp16-weights"),
        (A76, "fp16", "neon-v8.2", "fp16"),
        (A72, "bf16", "neon", "bf16-weights"),  # as on the A76
        (NEWEST, "bf16", "neon-bf16", "bf16-dot"),
    ],
)
def test_narrow_kernels_match_the_reference(emulate, core, precision, isa, arithmetic):
    chosen, kernels = check(emulate, core, "kernels", precision)
    assert chosen == isa
    for family in ("stem", "gemm", "gather_gemm"):
        assert any(re.match(rf"{family}_\w+_{arithmetic}(\+|$)", kernel) for kernel in kernels), family


@pytest.mark.parametrize("core", [A72, A76])
def test_fp32_kernels_match_the_reference(emulate, core):
    chosen, kernels = check(emulate, core, "kernels", "fp32")
    assert chosen == "neon"
    for family in ("stem", "winograd", "gather", "gemm", "depthwise", "groups_of_2", "max_pool", "softmax"):
        assert any(kernel.startswith(family) for kernel in kernels), family


@pytest.mark.parametrize(("core", "precision", "isa"), [(A72, "fp32", "neon"), (A76, "fp16", "neon-v8.2")])
def test_a_whole_network_matches_the_reference(emulate, core, precision, isa):
    assert check(emulate, core, "network", precision)[0] == isa


@pytest.mark.parametrize("core", [A72, A76])
def test_benchdarknet_follows_taskset_and_says_that_it_is_emulated(emulate, core, model):
    pinned = ("taskset", "-c", str(max(os.sched_getaffinity(0))))
    text = emulate(core, *BENCHDARKNET, "2", f"param={model}", before=pinned).stderr
    assert "num_threads = 1\n" in text and "note: this CPU is emulated" in text
    assert re.search(r"tiny  min = +[\d.]+  max = ", text) and "not checked" not in text


def records(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_an_emulated_result_is_marked_in_the_record_the_table_and_the_report(
    emulate, model, tmp_path, capsys
):
    out = tmp_path / "out.jsonl"
    table = emulate(A76, *NETLAP, "run", model, *ONCE, "--out", out).stdout
    machine = records(out)[0]["machine"]
    assert (machine["architecture"], machine["page_bytes"], machine["emulated"]) == ("aarch64", 16384, True)
    assert re.search(r"^tiny .* emulated", table, re.MULTILINE)
    assert netlap(capsys, "report", out, "--out", tmp_path / "report.md")[0] == 0
    assert "(emulated)" in (tmp_path / "report.md").read_text()


def test_32_bit_arm_says_which_back_end_runs_and_why(emulate, model, tmp_path):
    out = tmp_path / "out.jsonl"
    why = r"32-bit, and llvmlite .* NumPy reference runs instead"
    assert re.search(why, emulate(ARMV7, *NETLAP, "devices").stdout)
    assert re.search(why, emulate(ARMV7, *BENCHDARKNET, "1", f"param={model}").stderr)
    emulate(ARMV7, *NETLAP, "run", model, *ONCE, "--precision", "fp32,int8,fp16", "--out", out, status=1)
    session, *rest = records(out)
    fp32, int8, fp16 = (record for record in rest if record["type"] == "round")
    assert session["machine"]["bits"] == 32
    for record in (fp32, int8):
        assert (record["status"], record["effective"]["device"]) == ("ok", "reference")
        assert re.search(why, record["effective"]["fallbacks"][0])
    assert fp16["status"] == "unsupported" and re.search(why, fp16["message"])
