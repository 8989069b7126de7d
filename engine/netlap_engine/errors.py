"""The errors and warnings the engine raises on purpose. Anything else that escapes is a bug."""

import difflib
import shlex
import sys
from collections.abc import Iterable


class NetlapError(Exception):
    """Base of every deliberate error; its message names the cause."""


class ModelError(NetlapError):
    """A model file is missing, malformed or inconsistent."""


class UnsupportedError(NetlapError):
    """The request is valid, but this engine or device cannot do it."""


class UsageError(NetlapError):
    """An argument is wrong: a shape, a name, a thread count, a CPU."""


class DeviceError(NetlapError):
    """A device is missing or failed."""


class DeviceLostError(DeviceError):
    """A GPU was reset or stopped answering. Its runners are of no more use; new ones may work."""


class DeviceMemoryError(DeviceError):
    """A GPU, or its driver, ran out of memory."""


class NetlapWarning(UserWarning):
    """Something was accepted that may not be what its author meant."""


def nearest(name: str, valid: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name: the closest valid one, `otherwise`, or the first few."""
    names = list(valid)
    by_lower_case = {each.lower(): each for each in names}
    if close := difflib.get_close_matches(str(name)[:200].strip().lower(), by_lower_case, n=1):
        return f"; did you mean {by_lower_case[close[0]]!r}?"
    if otherwise:
        return f"; {otherwise}"
    return f"; choose from {', '.join(names[:8])}{', ...' if len(names) > 8 else ''}"


def nearest_device(name: str, valid: Iterable[str]) -> str:
    """By its letters alone, "gpu" would be taken for a mistyped "cpu"."""
    if str(name).strip().lower().startswith(("gpu", "cuda", "opencl", "metal")):
        return "; GPUs are run through Vulkan, so did you mean 'vulkan'?"
    return nearest(name, valid)


def how_to_install(extra: str) -> str:
    """pip takes the extra from the netlap that is there, whether a folder, a wheel or git brought it."""
    command = shlex.join([sys.executable, "-m", "pip", "install", f"netlap[{extra}]"])
    return f"netlap's {extra} extra; run: {command}"
