"""A sweep's options from a TOML file, and how those beside it override them."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from netlap.measure.planning.sweep import STOP_OPTIONS, anchored, make_sweep, overridden
from netlap.text import read_text, user_path
from netlap_engine import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_MAX_FILE_BYTES = 1 << 20


def with_sweep_file(options: Mapping[str, object]) -> dict[str, object]:
    """A .toml among the models supplies the options that are not given beside it."""
    given = {name: value for name, value in options.items() if value is not None}
    models = make_sweep({"models": given["models"]}).models if "models" in given else ()
    sweep_files = [text for text in models if text.lower().endswith(".toml")]
    if not sweep_files:
        return given
    if len(sweep_files) > 1:
        raise UsageError(f"name one sweep file, not {len(sweep_files)}")
    given["models"] = [text for text in models if text not in sweep_files]
    if not given["models"]:
        del given["models"]
    from_file = read_sweep_file(user_path(sweep_files[0]))
    stops = given.keys() & STOP_OPTIONS
    adjusts_until = "until" in from_file and stops <= {"until", "seconds"}
    if stops and not adjusts_until:
        from_file = {name: value for name, value in from_file.items() if name not in STOP_OPTIONS}
    return overridden(from_file, given)


def read_sweep_file(path: Path) -> dict[str, Any]:
    """A TOML file's options. The paths in it are relative to its folder."""
    text = read_text(path, "a sweep file", _MAX_FILE_BYTES)
    try:
        options = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid TOML: {error}") from None
    if not options:
        raise UsageError(f"{path}: the sweep file is empty")
    keys = [line.partition("=")[0].strip(" \t[]\"'").replace("-", "_") for line in text.split("\n")]

    def where(key: str) -> str:
        return f"{path}:{keys.index(key) + 1}: " if key and keys.count(key) == 1 else f"{path}: "

    sweep = make_sweep(options, where)
    return anchored(sweep.model_dump(mode="json", exclude_unset=True), path.absolute().parent)
