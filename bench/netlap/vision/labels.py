"""Files that name a network's classes."""

import re
import warnings
from pathlib import Path

from netlap.text import read_text
from netlap_engine import NetlapWarning, UsageError

_MAX_BYTES = 16 << 20
_COMMENT = re.compile(r"(^|\s)#(?![0-9]).*")  # but "size #2" is a name


def read_labels(path: Path | None, classes: int) -> list[str]:
    """A name for each class, from a file with one a line; without a file, the classes' numbers."""
    if path is None:
        return [f"class {index}" for index in range(classes)]
    text = read_text(path, "a list of labels", _MAX_BYTES)
    if "\0" in text:
        raise UsageError(f"{path}: this is a binary file, not a list of labels")
    names = [name for line in text.split("\n") if (name := " ".join(_COMMENT.sub("", line).split()))]
    if len(names) == classes + 1 and names[0].strip("_").lower() == "background":
        del names[0]
    if len(names) < classes:
        raise UsageError(f"{path}: {len(names)} labels, but the network has {classes} classes")
    if len(names) > classes:
        message = f"{path}: {len(names)} labels for {classes} classes; using the first {classes}"
        warnings.warn(message, NetlapWarning, stacklevel=2)
    return names[:classes]
