"""Networks compiled here, for a device without Python. Importing this needs neither LLVM nor a linker."""

from netlap_engine.bundle.linking import Program, c_text, require_linker
from netlap_engine.bundle.models import SUFFIX, Compiled, write_model
from netlap_engine.bundle.targets import TARGETS, Target, target_of

__all__ = [
    "SUFFIX",
    "TARGETS",
    "Compiled",
    "Program",
    "Target",
    "c_text",
    "require_linker",
    "target_of",
    "write_model",
]
