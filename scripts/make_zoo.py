#!/usr/bin/env python3
"""Write the zoo's model files, and their index, from the descriptions in scripts/zoo/."""

import argparse
import json
from pathlib import Path

from zoo import darknet, modern, ncnn

GROUPS = {"darknet": darknet.files, "ncnn": ncnn.files, "modern": modern.files}
ZOO_CONFIGS = Path(__file__).resolve().parent.parent / "zoo_configs"


def write_zoo(folder: Path) -> None:
    """Write GROUP/FILE for every model, and index.json, which keeps the order of each group."""
    index = {}
    for group, make_files in GROUPS.items():
        files = make_files()
        (folder / group).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / group / name).write_bytes(text.encode())
        index[group] = list(files)
    (folder / "index.json").write_bytes(json.dumps(index, indent=2).encode() + b"\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=ZOO_CONFIGS, help="default: zoo_configs/")
    write_zoo(parser.parse_args().folder)
