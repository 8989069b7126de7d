"""A device as netlap-run describes it."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from netlap.measure.protocol import messages
from netlap.measure.protocol.messages import Message
from netlap.system import fingerprint, mirror
from netlap_engine.internal import Topology, bundle, cpulist, files, read_topology

_KEPT_FREE = 32 << 20  # bytes, for inputs, outputs and the system


class Device:
    """It follows the runner's messages, and keeps the device's files under `root`."""

    def __init__(self, root: Path) -> None:
        self.root, self.time_s = root, 0.0
        self.facts: Mapping[str, Any] = {}

    def hear(self, message: Message) -> None:
        if message.kind == messages.DEVICE:
            self.facts = message.fields
        elif message.kind == messages.FILES:
            self.time_s = message.fields["time_s"]
            mirror.update(self.root, message.fields["files"])

    @property
    def topology(self) -> Topology:
        status = files.read_text(self.root / "proc/self/status")
        allowed = re.search(r"^Cpus_allowed_list:\s*([0-9,-]+)$", status, re.MULTILINE)
        return read_topology(self.root, cpulist.parse_cpus(allowed[1]) if allowed else None)

    def machine(self) -> dict[str, Any]:
        """As `fingerprint.machine`, with nothing of this computer's."""
        found = fingerprint.machine_from_files(self.topology, self.root, self.facts["architecture"])
        own = {name: self.facts[name] for name in ("bits", "page_bytes", "kernel")}
        memory_bytes = files.read_kibibytes(self.root / "proc/meminfo", "MemTotal")
        return found | own | {"memory_bytes": memory_bytes, "os": found["os"] or "Linux"}

    def target(self, threads: set[int]) -> bundle.Target:
        """For just this device and these thread counts."""
        topology, free = self.topology, files.read_kibibytes(self.root / "proc/meminfo", "MemAvailable")
        return replace(
            bundle.target_of(self.facts["architecture"]),
            caches=topology.caches(),
            threads=tuple(sorted(threads)),
            memory=math.inf if free is None else max(0, free - _KEPT_FREE),
            features=frozenset(self.facts["features"]),
            cores=frozenset(cpu.core_type for cpu in topology.cpus),
        )
