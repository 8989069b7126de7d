"""benchdarknet's arguments, as the original takes them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

# Each positional argument's least and greatest value.
_RANGES = {
    "LOOPS": (1, 1_000_000),
    "THREADS": (1, 1024),
    "POWERSAVE": (0, 2),
    "GPU": (-1, 255),
    "COOLING": (-1, 1),
}
_SHAPE = r"\[[1-9][0-9]{0,8}(?:,[1-9][0-9]{0,8}){0,3}\]"


@dataclass(frozen=True)
class Arguments:
    loops: int = 4
    threads: int | None = None
    powersave: int = 0
    gpu: int = -1
    cooling: int | None = None
    param: str | None = None
    shapes: tuple[tuple[int, ...], ...] = ()  # channel first, as the engine has them


def parse(words: Sequence[str]) -> Arguments:
    from netlap_engine import UsageError

    positional = [word for word in words if "=" not in word]
    if len(positional) > len(_RANGES):
        raise UsageError(f"unexpected argument {positional[len(_RANGES)]!r}; see benchdarknet -h")
    numbers = {}
    for word, (name, (least, most)) in zip(positional, _RANGES.items(), strict=False):
        if not re.fullmatch(r"[-+]?[0-9]{1,9}", word) or not least <= int(word) <= most:
            raise UsageError(f"{name} must be a whole number from {least} to {most:,}, not {word!r}")
        numbers[name.lower()] = int(word)

    named: dict[str, str] = {}
    for key, _, value in (word.partition("=") for word in words if "=" in word):
        if key not in ("param", "shape"):
            raise UsageError(f"unknown argument {key}=; there are param= and shape=")
        if key in named:
            raise UsageError(f"{key}= is given twice")
        named[key] = value
    shape = named.get("shape", "").replace(" ", "")
    if "shape" in named and "param" not in named:
        raise UsageError("shape= goes with param=FILE")
    if "shape" in named and not re.fullmatch(rf"{_SHAPE}(,{_SHAPE})*", shape):
        raise UsageError(f"shape= takes [w,h,c] for each input, such as shape=[224,224,3], not {shape!r}")
    shapes = tuple(tuple(map(int, reversed(one[1:-1].split(",")))) for one in re.findall(_SHAPE, shape))
    return Arguments(**numbers, param=named.get("param"), shapes=shapes)
