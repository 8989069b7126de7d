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
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil

from netlap_engine.internal import Topology, affinity, cache, cpulist, files

_CLUSTER_KEYS = ("tier", "core_type", "max_mhz", "l1d", "l2", "l3")
_FAMILIES = {"x86": ("x86", "amd64", "i386", "i686"), "arm": ("aarch64", "arm")}


def machine(topology: Topology, root: Path = files.ROOT) -> dict[str, Any]:
    """Only what stays the same from run to run; temperatures and clocks are each round's conditions."""
    found = machine_from_files(topology, root, platform.machine())
    return found | {
        "cpu": found["cpu"] or platform.processor() or None,
        "memory_bytes": psutil.virtual_memory().total,
        "bits": 8 * struct.calcsize("P"),  # a 32-bit system on a 64-bit kernel still says aarch64
        "page_bytes": mmap.PAGESIZE,
        "os": found["os"] or platform.system(),
        "kernel": platform.release(),
    }


def machine_from_files(topology: Topology, root: Path, architecture: str) -> dict[str, Any]:

    def read(path: str) -> str:
        return files.read_text(root / path)

    name = re.search(r"^model name\s*:\s*(.+)", read("proc/cpuinfo"), re.MULTILINE)
    core_types = " + ".join(dict.fromkeys(cpu.core_type for cpu in topology.cpus if cpu.core_type))
    system = re.search(r'^PRETTY_NAME="?([^"\n]+)', read("etc/os-release"), re.MULTILINE)
    identity = read("etc/machine-id")
    return {
        "id": hashlib.sha256(f"netlap {identity}".encode()).hexdigest()[:16] if identity else None,
        "board": read("proc/device-tree/model") or read("sys/class/dmi/id/product_name") or None,
        "cpu": name[1] if name else core_types or None,
        "clusters": _clusters(topology),
        "allowed_cpus": cpulist.format_cpus(topology.allowed),
        "cpu_quota": topology.quota,
        "architecture": architecture,
        "os": system[1] if system else None,
        "power_mode": read("var/lib/nvpmodel/status") or None,
        "emulated": is_emulated(architecture, root),
    }


def _clusters(topology: Topology) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for cpu in topology.cpus:
        members[tuple(getattr(cpu, key) for key in _CLUSTER_KEYS)].append(cpu.index)
    return [
        {"cpus": cpulist.format_cpus(cpus), **dict(zip(_CLUSTER_KEYS, kind, strict=True))}
        for kind, cpus in members.items()
    ]


def is_emulated(architecture: str, root: Path = files.ROOT) -> bool:
    """Whether this process's instructions are translated, as by qemu-user or Rosetta."""
    cpuinfo = files.read_text(root / "proc/cpuinfo")
    if "QEMU_CPU" in os.environ or "QEMU TCG" in cpuinfo or "VirtualApple" in cpuinfo:
        return True
    guess = "x86" if "vendor_id" in cpuinfo else architecture  # for a kernel too old to name its own
    return _family(files.read_text(root / "proc/sys/kernel/arch") or guess) != _family(architecture)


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


def engine_build() -> str:
    """A hash of the engine's code, which tells apart two checkouts of one version."""
    return cache.source_digest()[:16]


def _family(architecture: str) -> str:
    name = architecture.lower()
    return next((family for family, starts in _FAMILIES.items() if name.startswith(starts)), name)
