"""The engines that other packages add, as far as a host needs them."""

import importlib.util
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from netlap.measure.engines import ENTRY_POINTS
from netlap_engine import UsageError


@dataclass(frozen=True)
class AddedEngine:
    entry_point: str  # a line of entry_points.txt
    code: Path  # its top package's folder, or its one module
    requirements: tuple[str, ...]


def find_added(name: str) -> AddedEngine:
    point = metadata.entry_points(group=ENTRY_POINTS)[name]
    spec = importlib.util.find_spec(point.module.partition(".")[0])
    places = [*(spec.submodule_search_locations or filter(None, [spec.origin]))] if spec else []
    if len(places) != 1 or not Path(places[0]).exists():
        raise UsageError(
            f"the engine {name!r} does not lie in one folder or file, so no host can be given it"
        )
    code = Path(places[0])
    if native := next((path for path in (code, *code.rglob("*")) if ".so" in path.suffixes), None):
        raise UsageError(
            f"the engine {name!r} has native code ({native.name}), which may not suit a host; "
            "move that into a package that the engine's own requires"
        )
    return AddedEngine(f"{name} = {point.value}", code, _requirements(point))


def all_requirements() -> list[str]:
    return [text for point in metadata.entry_points(group=ENTRY_POINTS) for text in _requirements(point)]


def _requirements(point: metadata.EntryPoint) -> tuple[str, ...]:
    return tuple(text for text in (point.dist and point.dist.requires) or () if "extra ==" not in text)
