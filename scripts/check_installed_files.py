"""Checks that the netlap of this Python holds every file of the packages in the source tree given.

That includes the zoo, the shaders, the templates and whatever else is not Python. check-install runs it.
"""

import importlib.util
import os
import sys
from pathlib import Path

PACKAGES = ("engine/netlap_engine", "bench/netlap")


def files_in(folder: Path) -> dict[Path, bytes]:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder, followlinks=True) for name in names)
    return {path.relative_to(folder): path.read_bytes() for path in paths if "__pycache__" not in path.parts}


def check(package: Path) -> None:
    spec = importlib.util.find_spec(package.name)
    if spec is None or spec.origin is None or not Path(spec.origin).is_relative_to(sys.prefix):
        sys.exit(f"{package.name} is not installed in {sys.prefix}")
    wanted, installed = files_in(package), files_in(Path(spec.origin).parent)
    if faults := sorted(str(name) for name in wanted | installed if wanted.get(name) != installed.get(name)):
        sys.exit(f"{package.name}: missing, changed or extra after installing: {', '.join(faults)}")
    print(f"{package.name}: all {len(wanted)} files are installed")


if __name__ == "__main__":
    for name in PACKAGES:
        check(Path(sys.argv[1], name))
