"""The AArch64 code that any machine can generate and read."""

import re
import shutil
from dataclasses import replace

import pytest
from llvmlite import ir

from netlap_engine.backends.cpu import compiler
from netlap_engine.backends.cpu.emit import emitter
from netlap_engine.backends.cpu.isa import INSTRUCTION_SETS
from netlap_engine.backends.cpu.threads.scheduler import Quit, Run, Serve
from scripts import estimate_arm
from tests.arm.loops import loads_per_multiply, multiplying_loops
from tests.prerequisites import missing

SCHEDULER = [Run(), Serve(), Quit()]
READS = (ir.LoadInstr, ir.LoadAtomicInstr, ir.AtomicRMW, ir.CmpXchg)
WRITES = (ir.StoreInstr, ir.StoreAtomicInstr, ir.AtomicRMW, ir.CmpXchg)


@pytest.fixture
def llvm_mca():
    if not shutil.which(estimate_arm.LLVM_MCA):
        missing(f"there is no {estimate_arm.LLVM_MCA}; scripts/install-arm installs it")


def products(isa, precision):
    """The launches that do the multiplying of the estimates' three convolutions."""
    launches = estimate_arm.launches(isa, precision)
    found = [each for each in launches if each.kernel.name.startswith(tuple(estimate_arm.LOOPS))]
    assert len(found) >= 3
    return found


@pytest.mark.arm
@pytest.mark.parametrize("in_order", [False, True])
@pytest.mark.parametrize(
    ("name", "precision", "multiply"),
    [
        ("neon", "fp32", r"fmla\t.*\.s\[\d\]"),
        ("neon", "fp16", r"fmla\t.*\.s\[\d\]"),
        ("neon", "bf16", r"fmla\t.*\.s\[\d\]"),
        ("neon", "int8", r"sm(ull|lal)\t"),
        ("neon-v8.2", "fp16", r"fmla\t.*\.h\[\d\]"),
        ("neon-v8.2", "int8", r"sdot\t.*\.4b\[\d\]"),
        ("neon-bf16", "bf16", r"bfdot\t"),
    ],
)
def test_inner_loops_multiply_from_registers_and_call_nothing(name, precision, multiply, in_order):
    isa = replace(INSTRUCTION_SETS[name], in_order=in_order)
    for launch in products(isa, precision):
        assembly = compiler.assembly(launch.typed, isa)
        loops = [loop for loop in multiplying_loops(assembly) if re.search(multiply, loop)]
        assert min(map(loads_per_multiply, loops)) <= 0.5, launch.kernel.name  # or loads would set the pace
        assert not any("[sp" in loop for loop in loops), f"{launch.kernel.name} spills"
        assert not re.search(r"\tblr?\t", assembly), launch.kernel.name


@pytest.mark.arm
@pytest.mark.usefixtures("llvm_mca")
def test_big_cores_are_estimated_near_their_peak():
    found = estimate_arm.estimates()
    for core in ("Cortex-A72", "Cortex-A76"):
        shares = [row[core] for row in found.values() if core in row]
        assert 0.8 <= min(shares) <= max(shares) <= 1, core


@pytest.mark.arm
@pytest.mark.usefixtures("llvm_mca")
def test_an_a55_is_estimated_faster_on_its_own_code_than_on_a_big_cores():
    def shares(core):
        isa = INSTRUCTION_SETS["neon"].tuned_for([core])
        loops = [estimate_arm.hottest_loop(launch, isa) for launch in products(isa, "fp32")]
        return estimate_arm.shares_of_peak(loops, "cortex-a55")

    assert all(own > other for own, other in zip(shares("Cortex-A55"), shares("Cortex-A76"), strict=True))


def points_into(value, base, seen=()):
    """Whether the value is computed from `base`, other than by reading memory."""
    if value is base or isinstance(value, (*READS, ir.CallInstr)) or value in seen:
        return value is base
    sources = [each for each, _ in getattr(value, "incomings", ())] or getattr(value, "operands", ())
    return any(points_into(each, base, (*seen, value)) for each in sources)


class Inspectable(ir.IRBuilder):
    """Its instructions are objects, where those of the engine's own builder are text."""

    def concealable(self, value):
        return value, lambda: None

    def call_giving(self, function, operands, result):
        return self.call(function, operands)


@pytest.mark.parametrize("function", SCHEDULER, ids=repr)
def test_the_scheduler_acquires_and_releases_whatever_threads_share(function, monkeypatch):
    monkeypatch.setattr(emitter, "Builder", Inspectable)
    module = ir.Module()
    function.define(module, "scheduler", INSTRUCTION_SETS["neon"])
    code = module.get_global("scheduler")
    instructions = [each for block in code.blocks for each in block.instructions]
    state, checked = code.args[0], set()
    if isinstance(state.type, ir.PointerType):  # the caller's own words, of which the first leads there
        state = next(each for each in instructions if isinstance(each, READS))
    for access in instructions:
        reads, writes = isinstance(access, READS), isinstance(access, WRITES)
        if (reads or writes) and points_into(access.operands[0 if reads else 1], state):
            ordering = getattr(access, "ordering", "plain")
            assert not reads or ordering in ("acquire", "acq_rel", "seq_cst"), access
            assert not writes or ordering in ("release", "acq_rel", "seq_cst"), access
            checked.add((reads, writes))
    assert checked >= {(True, False), (False, True)}


@pytest.mark.parametrize("function", SCHEDULER, ids=repr)
def test_the_scheduler_keeps_that_order_with_armv8_0_instructions_and_no_library(function):
    assembly = compiler.assembly(function, INSTRUCTION_SETS["neon"])
    accesses = set(re.findall(r"(?m)^\t((?:ld|st|cas|swp)\w*)\t.*\[x\d+", assembly))
    assert {"ldar", "stlr"} <= accesses <= {"ldr", "ldur", "ldp", "ldar", "stlr", "ldaxr", "stlxr"}
    assert "\tbl\t" not in assembly
