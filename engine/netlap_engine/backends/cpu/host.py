"""What this machine's CPU can do, and what its operating system allows."""

import ctypes
import functools
import sys

import llvmlite.binding as llvm

_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_BITS = {"fullfp16": (_AT_HWCAP, 10), "dotprod": (_AT_HWCAP, 20), "bf16": (_AT_HWCAP2, 14)}
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18


def architecture() -> str:
    name: str = llvm.get_process_triple().split("-")[0]
    return {"arm64": "aarch64"}.get(name, name)


@functools.cache
def features() -> frozenset[str]:
    """By LLVM's names. On ARM, Linux's own word is taken: it lists only what every core has."""
    if architecture() == "x86_64":
        return frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
    if architecture() != "aarch64" or sys.platform != "linux":
        return frozenset()
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.argtypes, getauxval.restype = [ctypes.c_ulong], ctypes.c_ulong
    return frozenset(name for name, (entry, bit) in _ARM_BITS.items() if getauxval(entry) >> bit & 1)


def is_amd() -> bool:
    return "sse4a" in features()  # Intel has never had it


@functools.cache
def allows_amx() -> bool:
    """Linux wants to be asked, since the tiles make every signal frame of the process 8 KiB larger."""
    if sys.platform != "linux":
        return False
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)
