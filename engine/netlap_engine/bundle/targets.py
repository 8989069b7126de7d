"""What a bundle is compiled for. The host is one such target among others."""

import math
import re
from dataclasses import dataclass

from netlap_engine.errors import UnsupportedError
from netlap_engine.topology import Caches


@dataclass(frozen=True)
class Target:
    """Any device of an architecture, unless the last fields narrow it to one."""

    name: str
    machines: str  # a pattern for what `uname -m` says
    triple: str  # for zig, with {} for the C library
    cpu: str  # the least that the C code may assume, in zig's words
    caches: Caches
    threads: tuple[int, ...] = (1, 2, 4, 8)  # each gets a plan, and any other count runs the next one up
    precisions: tuple[str, ...] = ("fp32", "int8")
    address_space: float = math.inf
    memory: float = math.inf  # bytes for weights and activations
    features: frozenset[str] | None = None
    cores: frozenset[str | None] | None = None


_ALL = ("fp32", "fp16", "bf16", "int8")
_SMALL = Caches(l1d=32 << 10, l2=256 << 10, l3=1 << 20)
TARGETS = {
    target.name: target
    for target in (
        Target("aarch64", "aarch64|arm64", "aarch64-linux-{}", "generic", _SMALL, precisions=_ALL),
        Target(
            "armv7",
            "armv[78].*",
            "arm-linux-{}eabihf",
            "generic+v7a+vfp3d16-neon-d32",
            _SMALL,
            threads=(1, 2, 4),
            address_space=2 << 30,
        ),
        Target("riscv64", "riscv64", "riscv64-linux-{}", "baseline_rv64", _SMALL),
        Target(
            "x86_64",
            "x86_64",
            "x86_64-linux-{}",
            "x86_64",
            Caches(32 << 10, 512 << 10, 32 << 20),
            (1, 2, 8, 16),
            _ALL,
        ),
    )
}


def target_of(machine: str) -> Target:
    for target in TARGETS.values():
        if re.fullmatch(target.machines, machine):
            return target
    raise UnsupportedError(f"there are no kernels for {machine!r}, only for {', '.join(TARGETS)}")
