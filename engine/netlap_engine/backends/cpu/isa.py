"""Instruction sets as data: all that the generators know about a CPU."""

import functools
import os
from collections.abc import Collection
from dataclasses import dataclass, replace

from netlap_engine.backends.cpu import host
from netlap_engine.errors import UnsupportedError, UsageError, nearest
from netlap_engine.topology.core_types import ARMV8_0_CORES, IN_ORDER_CORES


@dataclass(frozen=True)
class InstructionSet:
    name: str
    architecture: str
    llvm_cpu: str
    lanes: int  # float32 values in a vector
    registers: int
    needs: tuple[str, ...] = ()  # LLVM's names for what the host must have
    has_fma: bool = True
    multiplies_by_lane: bool = False  # one operand of a multiply-add can be a lane of a register
    extensions: tuple[str, ...] = ()  # LLVM's names for what it has beyond `llvm_cpu`
    serves: tuple[str, ...] = ()  # the precisions that gain from the extensions
    in_order: bool = False  # tiles and the order of instructions are for a core that cannot reorder them

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def is_arm(self) -> bool:
        return self.architecture in ("aarch64", "armv7")

    @property
    def pointer_bits(self) -> int:
        return 32 if self.architecture == "armv7" else 64

    @property
    def converts_fp16(self) -> bool:
        return self.architecture == "aarch64" or "f16c" in self.needs

    @property
    def can_round(self) -> bool:
        """SSE2 and ARMv7 have no instruction that rounds floats to whole ones."""
        return self.name not in ("sse", "neon-v7")

    def has(self, extension: str) -> bool:
        return extension in self.extensions

    def extended(self, name: str, serves: str, extensions: str) -> "InstructionSet":
        added = (*self.extensions, *extensions.split())
        return replace(self, name=name, serves=tuple(serves.split()), extensions=added)

    def tuned_for(self, cores: Collection[str | None]) -> "InstructionSet":
        """One in-order core decides, since the others run its code as well as their own."""
        if self.architecture != "aarch64" or IN_ORDER_CORES.isdisjoint(cores):
            return self
        return replace(self, in_order=True)


_V3 = ("avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")

_AVX512 = InstructionSet("avx512", "x86_64", "x86-64-v4", lanes=16, registers=32, needs=_V4)
_AVX512_VNNI = _AVX512.extended("avx512-vnni", "int8", "avx512vnni")
_AVX512_BF16 = _AVX512_VNNI.extended("avx512-bf16", "int8 bf16", "avx512bf16 avx512vbmi")
_AVX2 = InstructionSet("avx2", "x86_64", "x86-64-v3", lanes=8, registers=16, needs=_V3)
_NEON = InstructionSet("neon", "aarch64", "generic", lanes=4, registers=32, multiplies_by_lane=True)
_NEON_V82 = _NEON.extended("neon-v8.2", "int8 fp16", "dotprod fullfp16")

INSTRUCTION_SETS = {  # best first
    isa.name: isa
    for isa in (
        _AVX512_BF16.extended("amx", "int8 bf16", "amx-tile amx-int8 amx-bf16"),
        _AVX512_BF16,
        _AVX512_VNNI,
        _AVX512,
        _AVX2.extended("avx2-vnni", "int8", "avxvnni"),
        _AVX2,
        InstructionSet("sse", "x86_64", "x86-64", lanes=4, registers=16, has_fma=False),
        _NEON_V82.extended("neon-bf16", "bf16", "bf16"),
        _NEON_V82,
        _NEON,
    )
}


_RVV = InstructionSet("rvv", "riscv64", "generic-rv64", lanes=4, registers=32, needs=("v", "zvl128b"))
# For CPUs that llvmlite does not run on, so only a bundle has them. Best first.
CROSS_COMPILED = {
    isa.name: isa
    for isa in (
        # vmla by lane is the fastest on the Cortex-A7 too, whose fused form has no lanes.
        InstructionSet(
            "neon-v7", "armv7", "generic", 4, 16, ("neon",), has_fma=False, multiplies_by_lane=True
        ),
        replace(_RVV, name="rvv-256", lanes=8, needs=("v", "zvl256b")),
        _RVV,
        # Without vectors, four of its 32 registers stand for one.
        InstructionSet("rv64gc", "riscv64", "generic-rv64", lanes=4, registers=8),
    )
}


@functools.cache
def supported() -> tuple[InstructionSet, ...]:
    return tuple(
        isa
        for isa in INSTRUCTION_SETS.values()
        if isa.architecture == host.architecture() and host.features() >= {*isa.needs, *isa.extensions}
    )


def choose(precision: str = "fp32", cores: Collection[str | None] = ()) -> InstructionSet:
    """The best for the precision that these types of core all have, or the one that NETLAP_ISA names.

    Some vendors' kernels list the first core's features for all, so a core known to lack them has a veto.
    """
    if not supported():
        raise UnsupportedError(
            f"there are no CPU kernels for {host.architecture()}; use the device 'reference'"
        )
    common = [isa for isa in supported() if not isa.extensions or ARMV8_0_CORES.isdisjoint(cores)]
    name = os.environ.get("NETLAP_ISA", "").lower()
    if not name:
        useful = (isa for isa in common if precision in isa.serves or not isa.extensions)
        return next(filter(_permitted, useful)).tuned_for(cores)
    if name not in INSTRUCTION_SETS:
        raise UsageError(f"NETLAP_ISA: unknown instruction set {name!r}{nearest(name, INSTRUCTION_SETS)}")
    if INSTRUCTION_SETS[name] not in common:
        names = ", ".join(isa.name for isa in common)
        raise UnsupportedError(f"NETLAP_ISA asks for {name}, but this CPU has only {names}")
    if not _permitted(INSTRUCTION_SETS[name]):
        raise UnsupportedError(f"NETLAP_ISA asks for {name}, which the operating system does not allow")
    return INSTRUCTION_SETS[name].tuned_for(cores)


def _permitted(isa: InstructionSet) -> bool:
    return not isa.has("amx-tile") or host.allows_amx()
