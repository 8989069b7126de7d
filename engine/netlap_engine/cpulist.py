"""Sets of CPUs as text, in the notation that taskset, sysfs and cgroups share."""

import re
from collections.abc import Iterable

from netlap_engine.errors import UsageError, nearest

MAX_CPUS = 8192
"""The most CPUs Linux can be built for. It keeps a slip such as 0-99999999999 from filling the memory."""

_MASK_NAMES = ("all", "big", "little", "prime")
_MASK_FORMS = "write 4,5 or 0-3 or 0x30, or one of " + ", ".join(_MASK_NAMES)
_HEX_MASK = re.compile(r"0x([0-9a-f]+(?:,[0-9a-f]{8})*)", re.IGNORECASE)
_RANGE = re.compile(r"([0-9]{1,20})(?:\s*-\s*([0-9]{1,20})(?::([0-9]{1,20}))?)?")


def parse_mask(text: str) -> str | tuple[int, ...]:
    """A mask's name or its CPUs: all that can be told without knowing the machine."""
    name = text.strip().lower()
    if name in _MASK_NAMES:
        return name
    try:
        cpus = parse_cpus(text)
    except ValueError as error:
        hint = nearest(text, _MASK_NAMES, _MASK_FORMS)
        raise UsageError(f"bad CPU mask {text!r}: {error}{hint}") from None
    if not cpus:
        raise UsageError(f"CPU mask {text!r} names no CPU; {_MASK_FORMS}")
    return cpus


def parse_cpus(text: str) -> tuple[int, ...]:
    """The CPUs of `4,5`, `0-3`, `0-7:2` or `0x30`, in ascending order. A ValueError says what is wrong."""
    if hexadecimal := _HEX_MASK.fullmatch(text.strip()):
        bits = int(hexadecimal[1].replace(",", ""), 16)
        _require_possible(bits.bit_length() - 1)
        return tuple(cpu for cpu in range(bits.bit_length()) if bits >> cpu & 1)
    if not text.strip():
        return ()
    return tuple(sorted({cpu for piece in text.split(",") for cpu in _parse_range(piece.strip())}))


def _parse_range(piece: str) -> range:
    match = _RANGE.fullmatch(piece)
    if not match:
        raise ValueError(f"{piece!r} is not a CPU number or range")
    first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
    if last < first:
        raise ValueError(f"the range {piece} runs backwards")
    if step == 0:
        raise ValueError(f"the range {piece} has a step of 0")
    _require_possible(last)
    return range(first, last + 1, step)


def _require_possible(cpu: int) -> None:
    if cpu >= MAX_CPUS:
        raise ValueError(f"there is no CPU {cpu}")


def format_cpus(cpus: Iterable[int]) -> str:
    """Write CPUs as sysfs does and `taskset -c` reads them: `0-3,6`."""
    runs: list[tuple[int, int]] = []
    for cpu in sorted(set(cpus)):
        if runs and runs[-1][1] == cpu - 1:
            runs[-1] = (runs[-1][0], cpu)
        else:
            runs.append((cpu, cpu))
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
