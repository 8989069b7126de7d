"""What is known about a GPU, as plain data."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

from netlap_engine.errors import DeviceError, UsageError, nearest

LIMITS_VARIABLE = "NETLAP_VULKAN_LIMITS"
_TYPES_BEST_FIRST = ("discrete", "integrated", "virtual", "other")
# The least that the shaders can work with; every Vulkan device offers more.
_FLOORS = {
    "invocations": 64,
    "shared_bytes": 8192,
    "binding_bytes": 4096,
    "groups": 1,
    "cores": 1,
    "submit_mflop": 1,
    "timeout_ms": 1,
    "texels": 0,
    "textures": 0,
    "winograd_mib": 0,
    "half_inputs": 0,
}
_POLICIES = (
    "cores",
    "submit_mflop",
    "timeout_ms",
    "textures",
    "winograd_mib",
    "half_inputs",
)  # others cannot exceed the hardware's


@dataclass(frozen=True)
class Limits:
    """Everything about a device that decides which shaders run, and how. The defaults suit any board."""

    invocations: int = 128  # in one workgroup
    shared_bytes: int = 16 << 10
    binding_bytes: int = 128 << 20
    groups: int = 65535  # in one dispatch
    cores: int = 2  # workgroups that run side by side at full speed; a guess where the driver does not say
    fp16: bool = False  # arithmetic; halves can be stored on any device
    subgroup_size: int = 0  # 0: no subgroup operations
    matrix: tuple[int, int, int] | None = None  # M, N and K of a cooperative fp16 product into fp32
    timestamp_bits: int = 0  # 0: no timestamps
    submit_mflop: int = 500  # the work in a submit, which a watchdog must not mistake for a hang
    timeout_ms: int = 30_000  # for one submit
    measures_submits: bool = False  # only the first then has `submit_mflop`, and its time sizes the others
    dot_product: bool = False  # of four 8-bit integers, in one instruction
    texels: int = 65536  # in an image
    textures: int = 0  # unless 0, the portable products read through images wherever they can
    winograd_mib: int = 64  # by which transformed weights may exceed the plain ones
    imports_memory: bool = False  # the GPU can write into the process's own arrays
    half_inputs: int = 0  # unless 0, the host rounds large fp16 inputs, so that fewer bytes cross the bus
    coherent: bool = False  # what the driver calls coherent is neither flushed nor invalidated

    @property
    def uses_matrices(self) -> bool:
        return self.fp16 and 0 < self.subgroup_size <= self.invocations and self.matrix is not None

    def overridden(self) -> Limits:
        """With the changes in NETLAP_VULKAN_LIMITS, such as "invocations=128,matrix=0"."""
        limits = self
        for item in filter(None, os.environ.get(LIMITS_VARIABLE, "").replace(" ", "").split(",")):
            limits = limits._with(*item.partition("=")[::2])
        return limits

    def _with(self, name: str, text: str) -> Limits:
        names = [field.name for field in fields(self)]
        if name not in names:
            raise UsageError(f"{LIMITS_VARIABLE}: there is no limit {name!r}{nearest(name, names)}")
        if name not in _FLOORS:
            if text != "0":
                raise UsageError(f"{LIMITS_VARIABLE}: {name} can only be switched off, by {name}=0")
            return replace(self, **{name: getattr(Limits(), name)})
        if not text.isdecimal() or int(text) < _FLOORS[name]:
            raise UsageError(
                f"{LIMITS_VARIABLE}: {name} must be a whole number from {_FLOORS[name]} up, not {text!r}"
            )
        value = int(text) if name in _POLICIES else min(int(text), getattr(self, name))
        limits = replace(self, measures_submits=False) if name == "submit_mflop" else self
        return replace(limits, **{name: value})  # type: ignore[arg-type]


@dataclass(frozen=True)
class Gpu:
    """One entry of the Vulkan loader's list of devices."""

    index: int
    name: str
    type: str  # "discrete", "integrated", "virtual", "software" or "other"
    driver: str
    api_version: str
    uuid: str
    pci_address: str | None
    memory_bytes: int
    queues: tuple[str, ...]  # for each family, such as "2 x compute+transfer"
    fp16_storage: bool
    int8: bool
    timestamp_period_ns: float
    limits: Limits
    duplicate_of: int | None = None  # the index of the same hardware, listed earlier
    problem: str | None = None  # why its probe failed, and what to try

    @property
    def device(self) -> str:
        """The name to give to `Network.compile`."""
        return f"vulkan:{self.index}"

    @property
    def software(self) -> bool:
        return self.type == "software"


@dataclass(frozen=True)
class GpuSurvey:
    gpus: tuple[Gpu, ...]
    problems: tuple[str, ...]  # with the loader, drivers or layers, each saying what to try

    @property
    def hardware(self) -> tuple[Gpu, ...]:
        """The real GPUs that have no known problem, each once."""
        working = {gpu.index: gpu for gpu in self.gpus if not gpu.software and gpu.problem is None}
        return tuple(gpu for gpu in working.values() if gpu.duplicate_of not in working)


def find_original(gpu: Gpu, earlier: Sequence[Gpu]) -> int | None:
    """The index under which the same hardware was listed before, by this driver or another.

    Some drivers give twin cards one UUID; where their PCI addresses differ, they are still two.
    """
    for other in earlier:
        if gpu.pci_address and other.pci_address:
            if gpu.pci_address == other.pci_address:
                return other.index
        elif gpu.uuid.strip("0") and gpu.uuid == other.uuid:
            return other.index
    return None


def parse_device(device: str) -> int | None:
    """The N of "vulkan:N", or None for plain "vulkan"."""
    if device == "vulkan":
        return None
    index = device.removeprefix("vulkan:")
    if not index.isdecimal():
        raise UsageError(f"unknown device {device!r}; write vulkan, or vulkan:N with N from `netlap devices`")
    return int(index)


def choose(gpus: Sequence[Gpu], index: int | None) -> Gpu:
    """The GPU of that index; without one, the best that is not software."""
    listing = ", ".join(f"{gpu.device} ({gpu.name}, {gpu.type})" for gpu in gpus) or "no device"
    if index is not None:
        if index >= len(gpus):
            raise DeviceError(f"there is no vulkan:{index}; Vulkan lists {listing}")
        return gpus[index]
    hardware = [gpu for gpu in gpus if not gpu.software]
    if not hardware:
        raise DeviceError(
            f"there is no hardware GPU; Vulkan lists {listing}. Install the GPU's Vulkan driver"
            + (f", or ask for {gpus[0].device} to run in software on the CPU" if gpus else "")
        )
    return min(hardware, key=lambda gpu: _TYPES_BEST_FIRST.index(gpu.type))
