"""Writing files so that none is overwritten and none is left half written."""

import contextlib
import errno
import os
import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from netlap_engine.errors import UsageError


def require_folder(path: Path) -> None:
    if not os.path.isdir(path.parent):  # noqa: PTH112 - Path's own raises on a name that is too long
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise UsageError(f"{path} already exists; remove it or choose another name")


@contextlib.contextmanager
def new_files(*paths: Path) -> Iterator[list[BinaryIO]]:
    """An open file for each path. They get their names together when the block ends, or not at all.

    Their contents reach the disk before their names do, and both before the block is left.
    """
    for path in paths:
        refuse_existing(path)
    drafts = [path.with_name(f".netlap-{secrets.token_hex(6)}.part") for path in paths]
    published: list[Path] = []
    try:
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = [stack.enter_context(draft.open("xb")) for draft in drafts]
            yield files
            for file in files:
                file.flush()
                os.fsync(file.fileno())
        for draft, path in zip(drafts, paths, strict=True):
            _publish(draft, path)
            published.append(path)
        for folder in {path.parent for path in paths}:
            sync_folder(folder)
        published.clear()
    except OSError as error:
        raise UsageError(f"cannot write {paths[0]}: {error.strerror}") from None
    finally:
        for leftover in (*drafts, *published):
            with contextlib.suppress(OSError):
                leftover.unlink()


def sync_folder(folder: Path) -> None:
    """Make its new names survive a power cut, if we may read it and its file system can."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name was taken meanwhile
    except OSError:  # as it does on FAT and on Android's storage, which have no links
        refuse_existing(path)
        draft.rename(path)
