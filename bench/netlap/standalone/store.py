"""netlap's files on a device. They are named by their contents, so only what has changed is copied."""

import re
from collections.abc import Mapping
from pathlib import Path

from netlap.measure.planning.identity import file_digest
from netlap.measure.protocol.messages import RoundFailed
from netlap.results import records
from netlap.standalone.connections import Connection, last_words

_SPARE = 1 << 20  # bytes


def name_of(path: Path) -> str:
    return f"nl-{file_digest(path).hex()[:20]}"


def provide(connection: Connection, files: Mapping[str, Path]) -> None:
    """Under those names. Where the disk is small, the files of other models make room."""
    present, free = _stock(connection)
    lacking = {name: path for name, path in files.items() if name not in present}
    needed = sum(path.stat().st_size for path in lacking.values()) + _SPARE
    if lacking and needed > free and (others := present - files.keys()):
        connection.ask(connection.in_folder(f"rm -f {' '.join(sorted(others))}"))
        _, free = _stock(connection)
    if lacking and needed > free:
        problem = (
            f"the device's disk is full: {needed / 1e6:,.0f} MB are needed, and {free / 1e6:,.0f} MB are free"
        )
        raise RoundFailed(records.ERROR, problem)
    for name, path in lacking.items():
        done = connection.send(path, f"{name}.part")
        if not done.returncode:
            is_whole = f'[ "$(wc -c <{name}.part)" -eq {path.stat().st_size} ]'
            done = connection.ask(
                connection.in_folder(f"{is_whole} && chmod 755 {name}.part && mv {name}.part {name}")
            )
        if done.returncode:
            connection.ask(connection.in_folder(f"rm -f {name}.part"))
            raise RoundFailed(
                records.ERROR, f"cannot copy to the device: {last_words(done) or 'the file was cut short'}"
            )


def _stock(connection: Connection) -> tuple[set[str], float]:
    """Its files, and its free bytes."""
    done = connection.ask(connection.in_folder("ls && df -Pk ."))
    if done.returncode:
        raise RoundFailed(records.ERROR, f"cannot use netlap's folder on the device: {last_words(done)}")
    free = re.search(r"\s([0-9]+)\s+[0-9]+%\s", done.stdout)
    return set(re.findall(r"(?m)^nl-[\w.]+$", done.stdout)), 1024 * int(free[1]) if free else float("inf")
