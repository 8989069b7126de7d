"""The AArch64 code that any machine can generate and read."""

import re
import shutil
from dataclasses import replace

import pytest

from netlap_engine.backends.cpu import compiler
from netlap_engine.backends.cpu.isa import INSTRUCTION_SETS
from netlap_engine.backends.cpu.threads.scheduler import Quit, Run, Serve
from scripts import estimate_arm
from tests.prerequisites import missing


@pytest.mark.arm
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    ("name", "precision", "multiply"),
    [
        ("neon", "fp32", r"fmla\t.*\.s\[\d\]"),
        ("neon", "fp16", r"fmla\t.*\.s\[\d\]"),
        ("neon", "bf16", r"fmla\t.*\.s\[\d\]"),
        ("neon", "int8", r"smull\t"),
        ("neon-v8.2", "fp16", r"fmla\t.*\.h\[\d\]"),
        ("neon-v8.2", "int8", r"sdot\t.*\.4b\[\d\]"),
        ("neon-bf16", "bf16", r"bfdot\t"),
    ],
)
def test_inner_loops_multiply_from_registers_and_call_nothing(name, precision, multiply, in_order):
    isa = replace(INSTRUCTION_SETS[name], in_order=in_order)
    kinds = {each.kernel.name.split("_")[0]: each for each in estimate_arm.launches(isa, precision)}
    for kind in ("gemm", "gather", "winograd")[: 2 if precision == "int8" else 3]:
        assembly = compiler.assembly(kinds[kind].typed, isa)
        loops = [loop for loop in estimate_arm.innermost_loops(assembly) if re.search(multiply, loop)]
        assert max(len(re.findall(multiply, loop)) for loop in loops) >= 48, kind
        assert not any("[sp" in loop for loop in loops), f"{kind} spills"
        assert not re.search(r"\tblr?\t", assembly), kind


@pytest.mark.arm
def test_big_cores_are_estimated_near_their_peak():
    if not shutil.which(estimate_arm.LLVM_MCA):
        missing(f"there is no {estimate_arm.LLVM_MCA}; scripts/install-arm installs it")
    found = estimate_arm.estimates()
    big = [row[core] for row in found.values() for core in ("Cortex-A72", "Cortex-A76") if core in row]
    assert len(big) == 16 and 0.8 <= min(big) <= max(big) <= 1


@pytest.mark.parametrize("function", [Run(), Serve(), Quit()])
def test_the_scheduler_orders_every_shared_access_with_armv8_0_instructions(function):
    """Loads acquire and stores release. Only the launch table, which no run changes, is read plainly."""
    assembly = compiler.assembly(function, INSTRUCTION_SETS["neon"])
    accesses = re.findall(r"^\t((?:ld|st|cas|swp)\w*)\t.*\[x\d+", assembly, re.MULTILINE)
    assert set(accesses) - {"ldr", "ldp"} == {"ldar", "stlr", "ldaxr", "stlxr"}
    assert accesses.count("ldaxr") == accesses.count("stlxr")
    table_reads = {Run(): 4, Serve(): 3, Quit(): 0}[function]  # a kernel, its arguments, each open's tasks
    assert accesses.count("ldr") + 2 * accesses.count("ldp") == table_reads
    assert "\tbl\t" not in assembly
