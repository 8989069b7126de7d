"""The devices and precisions that a cell can ask for, of any engine."""

import re

from netlap_engine.internal import nearest

PRECISIONS = ("fp32", "fp16", "bf16", "int8")
_COMMON = ("cpu", "reference", "vulkan")
_ACCELERATOR = re.compile(r"([\w.-]+):([\w.:-]+)")


def is_gpu(device: str | None) -> bool:
    """Whether it is a Vulkan device."""
    return device is not None and device.partition(":")[0] == "vulkan"


def is_off_cpu(device: str | None) -> bool:
    """Whether it is a GPU or an accelerator."""
    return device not in ("cpu", "reference")


def engine_of(device: str | None) -> str | None:
    """The engine that a name such as `openvino:npu` implies."""
    match = _ACCELERATOR.fullmatch(device or "")
    return match[1] if match and not is_gpu(device) and not _is_a_kind(match[1]) else None


def _is_a_kind(name: str) -> bool:
    return name.strip().lower().startswith(("gpu", "cuda", "opencl", "metal", "npu"))


def checked(name: str) -> str:
    """The name in its usual spelling, or a ValueError. Only a worker can tell whether the device is there."""
    if index := re.fullmatch(r"vulkan:([0-9]{1,6})", name):
        return f"vulkan:{int(index[1])}"
    if engine := engine_of(name):
        return engine + name.removeprefix(engine).lower()
    if name in _COMMON:
        return name
    if _is_a_kind(name):
        hint = "; did you mean 'vulkan', or an engine's accelerator? `netlap devices` lists them"
    else:
        hint = nearest(name, (*_COMMON, "vulkan:0"))
    raise ValueError(f"unknown device{hint}")
