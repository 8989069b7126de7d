"""What a sweep is asked to do, whether by options, by a TOML file or from Python."""

import dataclasses
import math
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from netlap import devices, zoo
from netlap.devices import PRECISIONS
from netlap.inputs.wishes import with_file_moved
from netlap.measure.protocol.orders import MAX_LOOPS, Method
from netlap.measure.protocol.process import DEFAULT_TIMEOUT_S
from netlap.results.limits import Budget, read_budgets
from netlap.shapes import format_shape
from netlap.text import user_path
from netlap_engine import UsageError
from netlap_engine.internal import nearest

DEFAULT_MODELS = ("darknet/darknet", "resnet18", "yolov3-tiny")
DEFAULT_ROUNDS = 3
MODEL_OPTIONS = ("models", "model")  # a list, and tables: together they are the sweep's models
# With the models, these make the cells.
AXES = ("size", "batch", "engine", "device", "precision", "threads", "cpus", "pace")
STOP_OPTIONS = ("loops", "seconds", "until", "soak")  # each says when a round ends
MAX_THREADS = 1024
_MAX_BATCH = 65_536
_MAX_SECONDS = 30 * 24 * 3600


def _listed(value: object) -> list[object]:
    items = list(value) if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise ValueError("the list is empty")
    return items


def _split(value: object) -> list[object]:
    """`1,2`, `["1,2", 4]` and `[1, 2]` are all lists."""
    pieces: list[object] = []
    for item in _listed(value):
        pieces += [piece.strip() for piece in item.split(",")] if isinstance(item, str) else [item]
    return pieces


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value) if type(value) is int else value


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _per_cent(value: object) -> object:
    return value.strip().removesuffix("%") if isinstance(value, str) else _number(value)


def _masks(value: object) -> list[object]:
    """`big,little` is two masks, and `4,5` is one."""
    masks: list[object] = []
    for item in _listed(value):
        if type(item) is int:
            raise ValueError("write each mask as text, such as '4,5'")  # [4, 5] could be one mask or two
        masks += _split(item) if isinstance(item, str) and not re.search("[0-9]", item) else [item]
    return masks


def _assignments(value: object) -> list[object]:
    """`{"ids": [1, 128]}` is `["ids=1x128"]`."""
    if not isinstance(value, Mapping):
        return _listed(value)
    return [f"{name}={_written(item)}" for name, item in value.items()]


def _written(value: object) -> str:
    if isinstance(value, list | tuple) and all(type(each) is int for each in value):
        return format_shape(value)
    if not isinstance(value, str | int | float | os.PathLike):
        raise ValueError("expected text or a number; an array must be in a .npy or .npz file")
    return str(_text(value))


def _setting(text: str) -> str:
    if not re.fullmatch(r"[^\s=]+=.*", text):
        raise ValueError("write KEY=VALUE, or ENGINE:KEY=VALUE")
    return text


def _tables(value: object) -> list[object]:
    tables = _listed(value)
    if not all(isinstance(each, Mapping | ModelTable) for each in tables):
        raise ValueError("each is a table with a path; did you mean 'models'?")
    return tables


def _precision(name: str) -> str:
    if name not in PRECISIONS:
        raise ValueError(f"unknown precision{nearest(name, PRECISIONS)}")
    return name


_Text = Annotated[str, Field(min_length=1), BeforeValidator(_text)]
_Whole = Annotated[int, BeforeValidator(_number)]
_Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
_Seconds = Annotated[_Real, Field(gt=0, le=_MAX_SECONDS)]
_Split = BeforeValidator(_split)
_Assignments = Annotated[tuple[_Text, ...], BeforeValidator(_assignments)]


class ModelTable(pydantic.BaseModel, frozen=True, extra="forbid"):
    """A sweep file's [[model]]."""

    path: _Text
    weights: _Text | None = None
    size: Annotated[tuple[_Text, ...], _Split] = ()
    shape: _Assignments = ()
    input: _Assignments = ()


class Sweep(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The options of `netlap run` (docs/commands.md). An empty tuple leaves the choice to the plan."""

    models: Annotated[tuple[_Text, ...], BeforeValidator(_listed)] = ()
    model: Annotated[tuple[ModelTable, ...], BeforeValidator(_tables)] = ()
    weights: _Text | None = None
    fork: _Text | None = None
    seed: Annotated[_Whole, Field(ge=0, lt=2**32)] = 0
    size: Annotated[tuple[_Text, ...], _Split] = ()
    shape: _Assignments = ()
    input: _Assignments = ()
    batch: Annotated[tuple[Annotated[_Whole, Field(ge=1, le=_MAX_BATCH)], ...], _Split] = ()
    engine: Annotated[tuple[_Text, ...], _Split] = ("netlap",)
    engine_option: Annotated[
        tuple[Annotated[str, AfterValidator(_setting)], ...], BeforeValidator(_assignments)
    ] = ()
    device: Annotated[tuple[Annotated[str, AfterValidator(devices.checked)], ...], _Split] = ()
    precision: Annotated[tuple[Annotated[str, AfterValidator(_precision)], ...], _Split] = ()
    threads: Annotated[tuple[Annotated[_Whole, Field(ge=1, le=MAX_THREADS)], ...], _Split] = ()
    cpus: Annotated[tuple[str, ...], BeforeValidator(_masks)] = ()
    pace: Annotated[tuple[Annotated[_Real, Field(ge=0, le=1e6)], ...], _Split] = ()
    rounds: Annotated[_Whole, Field(ge=1, le=10_000)] | None = None
    loops: Annotated[_Whole, Field(ge=1, le=MAX_LOOPS)] | None = None
    seconds: _Seconds | None = None
    until: Annotated[_Real, Field(gt=0, lt=100), BeforeValidator(_per_cent)] | None = None
    soak: _Seconds | None = None
    warmup: Annotated[_Whole, Field(ge=0, le=MAX_LOOPS)] | None = None
    cool: Annotated[_Real, Field(ge=0, le=_MAX_SECONDS)] | None = None
    cool_to: Annotated[_Real, Field(gt=0, lt=150)] | None = None
    cold: bool = False
    tune: bool = False
    layers: bool = False
    tolerance: Annotated[_Real, Field(ge=0)] | None = None
    budget: _Assignments = ()
    timeout: _Seconds = DEFAULT_TIMEOUT_S
    host: _Text | None = None

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> "Sweep":
        given = [name for name in STOP_OPTIONS if getattr(self, name) is not None]
        if len(given) > 1 and given != ["seconds", "until"]:
            raise ValueError(f"{' and '.join(given)} each say when to stop; give one of them")
        if any(0 < pace < 1 / _MAX_SECONDS for pace in self.pace):
            raise ValueError("that pace is less than one run a month")
        for metric in (budget.metric for budget in self.budgets):
            if self.loops and self.loops * self.round_count < metric.fewest_runs:
                raise ValueError(
                    f"a budget for {metric.name} needs {metric.fewest_runs} timed runs; raise --loops"
                )
        return self

    @property
    def budgets(self) -> list[Budget]:
        return read_budgets(self.budget)

    @property
    def fewest_loops(self) -> int:
        """In a round, so that the rounds together show every tail that has a budget."""
        runs = max((budget.metric.fewest_runs for budget in self.budgets), default=0)
        return math.ceil(runs / self.round_count)

    @property
    def listed_models(self) -> tuple[str, ...]:
        """Those without a table."""
        return self.models or (() if self.model else DEFAULT_MODELS)

    @property
    def engines(self) -> tuple[str, ...]:
        """Those that get a cell. An accelerator implies its engine."""
        implied = [devices.engine_of(device) for device in self.device] or [None]
        return tuple(dict.fromkeys(name for each in implied for name in ([each] if each else self.engine)))

    def options_for(self, engine: str) -> dict[str, str]:
        """A setting that names no engine goes to each but netlap's own, which has none."""
        found = {}
        for key, _, value in (text.partition("=") for text in self.engine_option):
            owner, colon, rest = key.partition(":")
            if colon and owner == engine:
                found[rest] = value
            elif not colon and engine != "netlap":
                found.setdefault(key, value)
        return dict(sorted(found.items()))

    @property
    def method(self) -> Method:
        return Method(**{option.name: getattr(self, option.name) for option in dataclasses.fields(Method)})

    @property
    def round_count(self) -> int:
        return self.rounds or (1 if self.soak else DEFAULT_ROUNDS)

    def options(self) -> dict[str, Any]:
        """What `make_sweep` turns into this sweep again, from any folder."""
        return anchored(self.model_dump(mode="json", exclude_defaults=True), Path.cwd())


def make_sweep(options: Mapping[str, object], where: Callable[[str], str] = lambda option: "") -> Sweep:
    """None stands for an option that was not given. `where` begins the message about a faulty one."""
    given = {name.replace("-", "_"): value for name, value in options.items() if value is not None}
    try:
        return Sweep.model_validate(given)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if first["type"] == "extra_forbidden":
            name, owner = str(first["loc"][-1]), ModelTable if len(first["loc"]) > 1 else Sweep
            problem = f"unknown option {name!r}{nearest(name, owner.model_fields)}"
        elif first["type"] == "string_unicode":
            written = os.fsencode(first["input"]).decode(errors="backslashreplace")
            problem = f"{written} is not UTF-8, as a result file needs; rename it, or link to it"
        elif first["type"] == "missing":
            problem = f"a [[model]] table needs a {first['loc'][-1]}"
        elif first["loc"]:
            name = [part for part in first["loc"] if isinstance(part, str)][-1]
            problem = f"bad {name} {first['input']!r:.60}: {problem}"
        if first["loc"][:1] == ("model",) and len(first["loc"]) > 1:
            problem = f"[[model]] table {int(first['loc'][1]) + 1}: {problem}"
        raise UsageError(where(str(first["loc"][0]) if first["loc"] else "") + problem) from None


def overridden(options: Mapping[str, object], given: Mapping[str, object]) -> dict[str, object]:
    """Models that are given replace all the earlier ones, in tables or not."""
    replaced = MODEL_OPTIONS if given.keys() & MODEL_OPTIONS else ()
    return {**{name: value for name, value in options.items() if name not in replaced}, **given}


def with_files_moved(options: Mapping[str, Any], move: Callable[[str], str]) -> dict[str, Any]:
    """`move` is given all that may be a path, in options as `Sweep.model_dump` has them."""

    def moved(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [moved(name, item) for item in value]
        if name == "model":
            return with_files_moved(value, move)
        if name == "input":
            return with_file_moved(value, move)
        return move(value) if value and name in ("models", "path", "weights") else value

    return {name: moved(name, value) for name, value in options.items()}


def anchored(options: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With absolute paths. A name that is neither in the zoo nor a file stays, to get its hint later."""
    groups = zoo.groups()
    names = {text for group in groups for name in groups[group] for text in (group, name, f"{group}/{name}")}

    def anchor(text: str) -> str:
        path = folder / user_path(text)
        return str(path) if text not in names and (path.suffix or os.path.lexists(path)) else text

    return with_files_moved(options, anchor)
