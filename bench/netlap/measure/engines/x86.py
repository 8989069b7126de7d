"""What the peers' settings must know of an x86 CPU. Any other has none of its features."""

import os
import platform

from netlap.measure.engines.peer import Details


def isa_limit() -> str | None:
    """The x86 instruction set to which NETLAP_ISA holds netlap's engine, if the CPU has a wider one."""
    name = os.environ.get("NETLAP_ISA", "").lower()
    wider = {"sse": "avx2", "avx2": "avx512f"}.get(name)
    return name if wider and cpu_has(wider) else None


def cpu_has(feature: str) -> bool:
    """By LLVM's name for an x86 feature."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False
    from llvmlite import binding

    return bool(binding.get_host_cpu_features().get(feature))


def unlimited_isa() -> Details:
    """For the settings of a peer that always takes the widest instruction set."""
    limit = isa_limit()
    return {"isa_limit": f"cannot be limited to {limit}"} if limit else {}


def up_to_avx2() -> Details:
    """For the settings of a peer whose wheel has no wider kernels."""
    limit = isa_limit()
    if limit is None and cpu_has("avx512f"):
        return {"isa_limit": "its wheel has no AVX-512"}
    return unlimited_isa() if limit != "avx2" else {}


def int8_sums_saturate() -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits. Weights of seven bits are safe, and as fast."""
    return cpu_has("sse2") and (isa_limit() is not None or not (cpu_has("avx512vnni") or cpu_has("avxvnni")))
