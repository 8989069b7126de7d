"""The inner loops for the targets that only a bundle has."""

import re

import pytest

from netlap_engine.backends.cpu import compiler
from netlap_engine.backends.cpu.isa import CROSS_COMPILED
from netlap_engine.backends.cpu.threads.scheduler import Run, Serve
from scripts import estimate_arm
from tests.arm.test_assembly import products


@pytest.mark.arm
@pytest.mark.parametrize(
    ("name", "precision", "multiply"),
    [
        ("neon-v7", "fp32", r"vmla\.f32\tq\d+, q\d+, d\d+\[\d\]"),
        ("neon-v7", "int8", r"(?:vmull\.s8|vmlal\.s16)\tq"),
        ("rvv", "fp32", r"vfma(cc|dd)\.vf"),
        ("rvv", "int8", r"vw?ma(cc|dd)\.v"),
        ("rvv-256", "fp32", r"vfma(cc|dd)\.vf"),
        ("rvv-256", "int8", r"vw?ma(cc|dd)\.v"),
    ],
)
def test_inner_loops_multiply_in_registers_without_spills(name, precision, multiply):
    isa = CROSS_COMPILED[name]
    for launch in products(isa, precision):
        assembly = compiler.assembly(launch.typed, isa)
        loop = max(estimate_arm.innermost_loops(assembly), key=lambda loop: len(re.findall(multiply, loop)))
        assert 4 * len(re.findall(multiply, loop)) >= len(re.findall(r"(?m)^\t\w", loop)), launch.kernel.name
        assert not re.search(r"(?m)^\t[vf].*(Spill|Reload)", loop), f"{launch.kernel.name} spills"
        assert not re.search(r"\t(vfma\.|[su]div\t)" if isa.is_arm else r"\tcall\t", assembly)


@pytest.mark.parametrize(("name", "pattern"), [("neon-v7", r"ldrexd.*dmb"), ("rv64gc", r"amoadd\.d\.aqrl")])
@pytest.mark.parametrize("function", [Run(), Serve()], ids=repr)
def test_the_schedulers_words_are_atomic_and_ordered(name, pattern, function):
    assembly = compiler.assembly(function, CROSS_COMPILED[name])
    assert re.search(pattern, assembly, re.DOTALL) and "__atomic" not in assembly and "__sync" not in assembly
