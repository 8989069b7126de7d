"""What a model file says of itself, which is all that is needed to feed it to any engine."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Port:
    """An input or an output."""

    name: str
    dtype: str  # NumPy's name; "object" for text, and for what is not a tensor
    shape: tuple[int | str | None, ...] | None  # an open axis is its name, or None; None: even the rank
    optional: bool = False  # an input that is empty unless it is given, such as a cache


@dataclass(frozen=True)
class ModelInfo:
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    data_files: tuple[Path, ...] = ()  # those that the model itself names
    quantized: bool = False  # it computes on 8-bit values
    random: bool = False  # it has operators that draw random numbers
    halves: bool = False  # it asks for 16-bit floats between its operators
