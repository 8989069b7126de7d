"""Writing files so that none is overwritten and none is left half written."""

import contextlib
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
    """An open file for each path. They get their names together when the block ends, or not at all."""
    for path in paths:
        refuse_existing(path)
    drafts = [path.with_name(f".netlap-{secrets.token_hex(6)}.part") for path in paths]
    published: list[Path] = []
    try:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(draft.open("xb")) for draft in drafts]
        for draft, path in zip(drafts, paths, strict=True):
            _publish(draft, path)
            published.append(path)
        published.clear()
    except OSError as error:
        raise UsageError(f"cannot write {paths[0]}: {error.strerror}") from None
    finally:
        for leftover in (*drafts, *published):
            with contextlib.suppress(OSError):
                leftover.unlink()


def _publish(draft: Path, path: Path) -> None:
    try:
        os.link(draft, path)  # unlike a rename, this fails if the name was taken meanwhile
    except OSError:  # as it does on FAT and on Android's storage, which have no links
        refuse_existing(path)
        draft.rename(path)
