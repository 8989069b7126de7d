"""What a model's files held when a sweep was planned, and whether they still do."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from netlap_engine import ModelError


@dataclass(frozen=True)
class Identity:
    paths: tuple[Path, ...]
    stamps: tuple[object, ...]
    digests: tuple[bytes, ...]

    @classmethod
    def of(cls, *paths: Path) -> "Identity":
        return cls(paths, tuple(map(_stamp, paths)), tuple(map(file_digest, paths)))

    def changed(self) -> Path | None:
        """A file that has other contents now, or is gone. Only one that was touched is read again."""
        for path, stamp, digest in zip(self.paths, self.stamps, self.digests, strict=True):
            try:
                if _stamp(path) != stamp and file_digest(path) != digest:
                    return path
            except ModelError:
                return path
        return None


def file_digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    return digest.digest()


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
