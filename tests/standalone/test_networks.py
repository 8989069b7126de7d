"""Whole bundles under qemu, as a user makes and runs them."""

import re
import subprocess

import pytest

from netlap import read_results
from tests.bench.harness import netlap
from tests.standalone.cores import CORES, require_linker

pytestmark = pytest.mark.arm
NETWORKS = ("ncnn-squeezenet", "ncnn-shufflenet_v2", "darknet/darknet")


def run(core, folder, *words):
    command = [*core.command, folder / "netlap-run", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("target", ["armv7", "aarch64", "riscv64"])
def test_one_bundle_serves_every_core_of_its_target(target, tmp_path, capsys):
    require_linker()
    folder = tmp_path / "bundle"
    status, _, errors = netlap(capsys, "bundle", *NETWORKS, "--size", 32, "--target", target, "--out", folder)
    assert status == 0, errors
    for name, core in ((name, core) for name, core in CORES.items() if core.architecture == target):
        for threads in (1, 3):
            done = run(core, folder, 1, threads, f"log={tmp_path / name}")
            assert done.returncode == 0 and len(re.findall("avg =", done.stderr)) == 3, (name, done.stderr)
        assert netlap(capsys, "import", tmp_path / name, "--out", tmp_path / f"{name}.jsonl")[0] == 0
        rows = read_results(tmp_path / f"{name}.jsonl")
        assert set(zip(rows.check, rows.device_name, rows.emulated, strict=True)) == {
            ("right", f"{core.isa} kernels", True)
        }


def test_the_variant_follows_the_core_and_none_dies_of_an_illegal_instruction(tmp_path, capsys, desk):
    require_linker()
    options = desk.model(), "--precision", "int8", "--out"
    for target in ("aarch64", "armv7"):
        assert netlap(capsys, "bundle", *options, tmp_path / target, "--target", target)[0] == 0
    for name, arithmetic in {"cortex-a53": "int8-smull", "cortex-a76": "int8-sdot"}.items():
        assert run(CORES[name], tmp_path / "aarch64", f"log={tmp_path / name}").returncode == 0
        assert f'"arithmetic": "{arithmetic}"' in (tmp_path / name).read_text()
    command = ["qemu-arm", "-cpu", "cortex-a9,neon=off", tmp_path / "armv7/netlap-run"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and "tiny  unsupported: this CPU lacks instructions" in done.stderr
