"""Finding an engine by its name."""

import pkgutil
from collections.abc import Iterable

from netlap.measure.engines.base import Engine
from netlap_engine import UsageError
from netlap_engine.internal import nearest

ENTRY_POINTS = "netlap.engines"
_BUILT_IN = {
    "netlap": "netlap.measure.engines.own:NetlapEngine",
    "litert": "netlap.measure.engines.litert:LiteRtEngine",
    "mnn": "netlap.measure.engines.mnn:MnnEngine",
    "ncnn": "netlap.measure.engines.ncnn:NcnnEngine",
    "openvino": "netlap.measure.engines.openvino:OpenVinoEngine",
    "onnxruntime": "netlap.measure.engines.onnxruntime:OnnxRuntimeEngine",
}
PEERS = tuple(name for name in _BUILT_IN if name != "netlap")


def find(name: str) -> type[Engine]:
    engine = locate(name)
    if command := engine.missing():
        raise UsageError(f"the engine {name!r} is not installed; run: {command}")
    return engine


def versions(names: Iterable[str]) -> dict[str, str]:
    """Of all the software that runs these engines."""
    from netlap.system import fingerprint  # slow enough to matter to a worker's start

    return fingerprint.versions([each for name in names for each in find(name).distributions])


def readers_of(format_name: str) -> dict[str, type[Engine]]:
    """The peers that take such a file as it is, whether or not they are installed."""
    return {name: each for name in PEERS if format_name in ((each := locate(name)).reads or ())}


def judges_of(format_name: str) -> dict[str, type[Engine]]:
    return {name: each for name, each in readers_of(format_name).items() if each.judge_name}


def is_built_in(name: str) -> bool:
    return name in _BUILT_IN


def locate(name: str) -> type[Engine]:
    """Its adapter, whether or not the engine itself is installed."""
    known = _BUILT_IN if name in _BUILT_IN else {**_added(), **_BUILT_IN}
    if name not in known:
        raise UsageError(f"unknown engine {name!r}{nearest(name, known)}")
    try:
        engine = pkgutil.resolve_name(known[name])
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"the engine {name!r} ({known[name]}) cannot be imported: {error}") from None
    if not (isinstance(engine, type) and issubclass(engine, Engine)):
        raise UsageError(f"the engine {name!r} ({known[name]}) is not a subclass of netlap.Engine")
    return engine


def _added() -> dict[str, str]:
    from importlib.metadata import entry_points  # slow enough to matter to a worker's start

    return {point.name: f"{point.module}:{point.attr}" for point in entry_points(group=ENTRY_POINTS)}
