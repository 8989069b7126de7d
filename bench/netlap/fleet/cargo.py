"""What a sweep takes along to a host: its files by checksum, and its options in terms of those files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from netlap import models
from netlap.measure import engines
from netlap.measure.engines.peer import Peer
from netlap.measure.planning import subjects
from netlap.measure.planning.sweep import FILE_OPTIONS, Sweep
from netlap_engine import UsageError
from netlap_engine.internal import cpulist, formats


@dataclass
class Cargo:
    options: dict[str, Any]  # with paths relative to the sweep's folder on the host
    files: dict[str, Path] = field(default_factory=dict)  # by such a path
    packages: set[str] = field(default_factory=set)  # of netlap's extras

    def add(self, path: Path) -> str:
        """Its path on the host repeats the whole of this one, so that names and neighbours stay the same."""
        name = "files" + (path.parent.resolve() / path.name).as_posix()
        self.files[name] = path
        return name


def load_cargo(sweep: Sweep) -> Cargo:
    """Also refuses, before any host is contacted, a model, mask or engine that every host would refuse."""
    given = sweep.options()
    # Defaults are spelt out, since a host that resumes takes what is left out from its earlier session.
    options = {**sweep.model_dump(mode="json"), **given}
    cargo = Cargo({name: value for name, value in options.items() if value not in (None, [])})

    for mask in sweep.cpus:
        cpulist.parse_mask(mask)
    for name in sweep.engine:
        engine = engines.locate(name)
        if not engines.is_built_in(name):
            raise UsageError(f"the engine {name!r} is not one of netlap's own, so no host can be given it")
        if issubclass(engine, Peer):
            cargo.packages.update(engine.modules.values())
    for model in models.several(sweep.models, sweep.weights):
        subject = subjects.at_sizes(model, sweep.size, sweep.fork, sweep.seed)[0]
        for path in filter(None, (model.weights, *subject.workload.data_files)):
            cargo.add(path)
        cargo.packages.update(formats.format_of(model.path).packages)
    for name in given.keys() & FILE_OPTIONS:
        cargo.options[name] = _moved(given[name], cargo)
    return cargo


def _moved(value: Any, cargo: Cargo) -> Any:
    """`Sweep.options` has made every path absolute. A zoo name stays, since the zoo travels inside netlap."""
    if isinstance(value, list):
        return [_moved(item, cargo) for item in value]
    return cargo.add(Path(value)) if Path(value).is_absolute() else value
