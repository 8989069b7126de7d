"""The emulated cores that bundles are tested on."""

import importlib.util
import platform
import shutil
from dataclasses import dataclass, replace

from netlap_engine.bundle import TARGETS
from tests.prerequisites import missing


@dataclass(frozen=True)
class Core:
    architecture: str
    qemu: str
    cpu: str
    isa: str  # that of fp32
    features: str
    kind: str | None = None

    @property
    def command(self):
        require_linker()
        if not shutil.which(self.qemu):
            missing(f"there is no {self.qemu}; scripts/install-arm installs it")
        return [self.qemu, "-cpu", self.cpu]

    @property
    def target(self):
        """With one plan, whose tasks are for three threads."""
        narrowed = {"features": frozenset(self.features.split()), "cores": frozenset([self.kind])}
        return replace(TARGETS[self.architecture], threads=(3,), **narrowed)


CORES = {
    "cortex-a9": Core("armv7", "qemu-arm", "cortex-a9", "neon-v7", "neon"),
    "cortex-a7": Core("armv7", "qemu-arm", "cortex-a7", "neon-v7", "neon"),
    "cortex-a53": Core("aarch64", "qemu-aarch64", "cortex-a53", "neon", "", "Cortex-A53"),
    "cortex-a76": Core("aarch64", "qemu-aarch64", "cortex-a76", "neon", "dotprod fullfp16", "Cortex-A76"),
    "rvv-128": Core("riscv64", "qemu-riscv64", "rv64,v=true,vlen=128,vext_spec=v1.0", "rvv", "v zvl128b"),
    "rvv-256": Core(
        "riscv64", "qemu-riscv64", "rv64,v=true,vlen=256,vext_spec=v1.0", "rvv-256", "v zvl128b zvl256b"
    ),
    "rv64gc": Core("riscv64", "qemu-riscv64", "rv64", "rv64gc", ""),
}


def require_linker():
    if importlib.util.find_spec("ziglang") is None:
        missing("ziglang is not installed")
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        missing("bundles are tested on x86-64 Linux")
