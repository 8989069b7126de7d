"""A wheel of the netlap that is running, whether that is a checkout or was itself installed from a wheel."""

import base64
import csv
import hashlib
import io
import os
import zipfile
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

import netlap
import netlap_engine
from netlap.fleet.added_engines import AddedEngine
from netlap.measure.engines import ENTRY_POINTS

_WHEEL = "Wheel-Version: 1.0\nGenerator: netlap\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_own_wheel(folder: Path, added: Sequence[AddedEngine] = ()) -> Path:
    """With those engines inside. The same files give the same bytes, so its checksum names the build."""
    distribution = metadata.distribution("netlap")
    stem = f"netlap-{distribution.version}"
    tops = [Path(netlap.__path__[0]), Path(netlap_engine.__path__[0]), *(each.code for each in added)]
    contents = dict(sorted(each for top in tops for each in _files_of(top)))
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        if text := distribution.read_text(name):
            contents[f"{stem}.dist-info/{name}"] = text.encode()
    if added:
        points = "\n".join(["", f"[{ENTRY_POINTS}]", *(each.entry_point for each in added), ""])
        contents[f"{stem}.dist-info/entry_points.txt"] += points.encode()
    contents[f"{stem}.dist-info/WHEEL"] = _WHEEL.encode()
    record = f"{stem}.dist-info/RECORD"
    contents[record] = _record(contents, record)

    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, data in contents.items():
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)
    return path


def _files_of(top: Path) -> Iterator[tuple[str, bytes]]:
    if top.is_file():
        yield top.name, top.read_bytes()
    for folder, subfolders, names in os.walk(top, followlinks=True):  # a checkout links to its zoo
        subfolders[:] = [name for name in subfolders if name != "__pycache__" and name[0] != "."]
        for path in (Path(folder, name) for name in names if name[0] != "."):
            yield path.relative_to(top.parent).as_posix(), path.read_bytes()


def _record(contents: dict[str, bytes], own_name: str) -> bytes:
    text = io.StringIO()
    rows = csv.writer(text, lineterminator="\n")
    for name, data in contents.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own_name, "", ""])
    return text.getvalue().encode()
