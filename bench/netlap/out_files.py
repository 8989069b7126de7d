"""The files of --out that take an earlier one's place: reports, profiles and pictures."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from netlap_engine import UsageError
from netlap_engine.internal import formats


def require_replaceable(path: Path, sources: Iterable[Path] = ()) -> None:
    """Refuse before the work what would fail after it, or cost the user one of the files that it reads."""
    formats.new_files.require_folder(path)
    if os.path.isdir(path):  # noqa: PTH112 - Path's own raises on a name that is too long
        raise UsageError(f"cannot write {path}: it is a folder")
    for source in sources:
        with contextlib.suppress(OSError):
            if path.samefile(source):
                raise UsageError(f"{path}: this is also a file to be read; choose another name")


def replace_file(path: Path, contents: bytes) -> None:
    """An earlier file gives way only to a whole new one."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".netlap-{os.getpid()}.partial")
    try:
        if path.exists() and not path.is_file():  # such as /dev/null or a pipe
            path.write_bytes(contents)
        else:
            partial.write_bytes(contents)
            partial.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
