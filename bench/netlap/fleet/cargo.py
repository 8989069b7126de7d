"""What a sweep takes along to a host: its files by checksum, and its options in terms of those files."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netlap.fleet.added_engines import AddedEngine, find_added
from netlap.measure import engines
from netlap.measure.engines.peer import Peer
from netlap.measure.planning.entries import entries_of, subjects_of
from netlap.measure.planning.plan import require_takers_of_options
from netlap.measure.planning.sweep import Sweep, with_files_moved
from netlap_engine.internal import cpulist


@dataclass
class Cargo:
    options: dict[str, Any]  # with paths relative to the sweep's folder on the host
    files: dict[str, Path] = field(default_factory=dict)  # by such a path
    packages: set[str] = field(default_factory=set)  # of netlap's extras, and those that added engines need
    engines: dict[str, AddedEngine] = field(default_factory=dict)

    def add(self, path: Path) -> str:
        """Its path on the host repeats the whole of this one, so that names and neighbours stay the same."""
        name = "files" + (path.parent.resolve() / path.name).as_posix()
        self.files[name] = path
        return name

    def add_engine(self, name: str) -> None:
        engine = engines.locate(name)
        if not engines.is_built_in(name):
            self.engines[name] = find_added(name)
            self.packages.update(re.split(r"[^\w.-]", text)[0] for text in self.engines[name].requirements)
        elif issubclass(engine, Peer):
            self.packages.update(engine.modules.values())


def load_cargo(sweep: Sweep) -> Cargo:
    """Also refuses, before any host is contacted, a model, mask or engine that every host would refuse."""
    # Defaults are spelt out, since a host that resumes takes what is left out from its earlier session.
    options = {**sweep.model_dump(mode="json"), "models": list(sweep.listed_models), **sweep.options()}
    cargo = Cargo({})

    for mask in sweep.cpus:
        cpulist.parse_mask(mask)
    require_takers_of_options(sweep)
    for name in sweep.engines:
        cargo.add_engine(name)
    subjects = list(subjects_of(sweep, entries_of(sweep)))
    obstacles = [subject.obstacle(name) for subject in subjects for name in sweep.engines]
    if all(obstacles) and obstacles[0]:
        raise obstacles[0]
    for subject in subjects:
        for path in subject.workload.files[1:]:
            cargo.add(path)
        cargo.packages.update(subject.format.packages)
        if subject.refusal is not None:
            for name in engines.judges_of(subject.format.name):
                cargo.add_engine(name)

    def move(text: str) -> str:
        """`Sweep.options` has made every path absolute. A zoo name stays, since the zoo travels in netlap."""
        return cargo.add(Path(text)) if Path(text).is_absolute() else text

    cargo.options = with_files_moved({k: v for k, v in options.items() if v not in (None, [])}, move)
    return cargo
