"""What a model in QDQ form has said so far about its integer tensors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from netlap_engine import ops
from netlap_engine.formats.constants import Coded


@dataclass
class Codes:
    """By the file's names. QuantizeLinear's codes stay a float32 tensor while they are only moved."""

    constants: dict[str, Coded] = field(default_factory=dict)  # made float only if something needs that
    types: dict[str, np.dtype[Any]] = field(default_factory=dict)  # of computed codes
    rounded: dict[str, tuple[str, ops.Grid]] = field(default_factory=dict)  # the Quantize that they stand for
    looked_up: set[str] = field(default_factory=set)  # rows of a table of codes
