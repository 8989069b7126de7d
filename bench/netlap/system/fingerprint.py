"""What tells one machine, and one installation, from another."""

import contextlib
import hashlib
import mmap
import os
import platform
import re
import struct
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

import netlap_engine
from netlap.system import files
from netlap_engine.internal import Topology, affinity, format_cpus

_FAMILIES = {"x86": ("x86", "amd64", "i386", "i686"), "arm": ("aarch64", "arm")}


def machine(topology: Topology, root: Path = files.ROOT) -> dict[str, Any]:
    """Only what stays the same from run to run; temperatures and clocks are each round's conditions."""
    clusters = defaultdict(list)
    for cpu in topology.cpus:
        clusters[cpu.tier, cpu.core_type, cpu.max_mhz, cpu.l1d, cpu.l2, cpu.l3].append(cpu.index)
    keys = ("tier", "core_type", "max_mhz", "l1d", "l2", "l3")
    name = re.search(r"^model name\s*:\s*(.+)", files.text(root / "proc/cpuinfo"), re.MULTILINE)
    core_types = " + ".join(dict.fromkeys(cpu.core_type for cpu in topology.cpus if cpu.core_type))
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', files.text(root / "etc/os-release"), re.MULTILINE)
    identity = files.text(root / "etc/machine-id")
    board = files.text(root / "proc/device-tree/model") or files.text(root / "sys/class/dmi/id/product_name")
    return {
        "id": hashlib.sha256(f"netlap {identity}".encode()).hexdigest()[:16] if identity else None,
        "board": board or None,
        "cpu": name[1] if name else core_types or platform.processor() or None,
        "clusters": [
            {"cpus": format_cpus(cpus), **dict(zip(keys, kind, strict=True))}
            for kind, cpus in clusters.items()
        ],
        "allowed_cpus": format_cpus(topology.allowed),
        "cpu_quota": topology.quota,
        "memory_bytes": psutil.virtual_memory().total,
        "architecture": platform.machine(),
        "bits": 8 * struct.calcsize("P"),  # a 32-bit system on a 64-bit kernel still says aarch64
        "page_bytes": mmap.PAGESIZE,
        "os": system[1] if system else platform.system(),
        "kernel": platform.release(),
        "power_mode": files.text(root / "var/lib/nvpmodel/status") or None,
        "emulated": is_emulated(platform.machine(), root),
    }


def is_emulated(architecture: str, root: Path = files.ROOT) -> bool:
    """Whether this process's instructions are translated, as by qemu-user or Rosetta."""
    cpuinfo = files.text(root / "proc/cpuinfo")
    kernel = files.text(root / "proc/sys/kernel/arch") or ("x86" if "vendor_id" in cpuinfo else architecture)
    if "QEMU_CPU" in os.environ or "QEMU TCG" in cpuinfo or "VirtualApple" in cpuinfo:
        return True
    return _family(kernel) != _family(architecture)


def caveats() -> list[str]:
    """What anyone who reads a time from this machine should know."""
    found = {
        "this operating system cannot pin threads to CPUs, so they run unpinned": not affinity.available(),
        "this CPU is emulated, so its times say nothing of a real one": is_emulated(platform.machine()),
    }
    return [caveat for caveat, applies in found.items() if applies]


def versions(distributions: Iterable[str] = ()) -> dict[str, str]:
    found = {"python": platform.python_version(), "netlap_build": engine_build()}
    for name in ("netlap", "numpy", *distributions):
        with contextlib.suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@cache
def engine_build() -> str:
    """A hash of the engine's code, which tells apart two checkouts of one version."""
    folder = Path(netlap_engine.__file__).parent
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if path.suffix in (".py", ".spv"):
            digest.update(path.relative_to(folder).as_posix().encode() + path.read_bytes())
    return digest.hexdigest()[:16]


def _family(architecture: str) -> str:
    name = architecture.lower()
    return next((family for family, starts in _FAMILIES.items() if name.startswith(starts)), name)
