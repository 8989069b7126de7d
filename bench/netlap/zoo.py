"""The networks that ship with netlap, and what a MODEL argument means."""

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from netlap.text import user_path
from netlap_engine import UsageError
from netlap_engine.internal import formats, nearest

# In a checkout this is a link to the top-level folder; a wheel holds the files themselves.
_FOLDER = (Path(__file__).parent / "zoo_configs").resolve()
_SEE_THE_LIST = "`netlap zoo` lists the models"


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    weights: Path | None
    """None where there is no weights file, as for the whole zoo."""
    in_zoo: bool


def groups() -> dict[str, tuple[str, ...]]:
    """Each group's model names, in the order its benchmark runs them."""
    return {group: tuple(models) for group, models in _index().items()}


def path(name: str) -> Path:
    """The file of a zoo model, given as NAME or GROUP/NAME."""
    model = _zoo_model(name)
    if model is None:
        raise UsageError(f"the zoo has no model {name!r}{nearest(name, _names(), _SEE_THE_LIST)}")
    return model.path


def resolve(models: Iterable[str]) -> list[Model]:
    """The models that zoo names, groups and paths stand for, in the order given and each once.

    A group comes before a model of the same name, and both before a file: `darknet` is the group,
    `darknet/darknet` the network in it, and `./darknet` a file.
    """
    found: dict[tuple[str, Path], Model] = {}
    for text in models:
        for model in _expand(text):
            found.setdefault((model.name, model.path.resolve()), model)
    return list(found.values())


def ambiguities(models: Iterable[str]) -> list[str]:
    """A note for each of these that is taken as a group, though one of its networks has the same name."""
    return [
        f"{text!r} is the group of {len(members)} networks; for the network of that name, write {text}/{text}"
        for text in dict.fromkeys(models)
        if text in (members := _index().get(text, {}))
    ]


@cache
def _index() -> dict[str, dict[str, Model]]:
    listing: dict[str, list[str]] = json.loads((_FOLDER / "index.json").read_bytes())
    index = {}
    for group, names in listing.items():
        files = [_FOLDER / group / name for name in names]
        index[group] = {file.stem: Model(file.stem, file, weights=None, in_zoo=True) for file in files}
    return index


def _names() -> list[str]:
    return [name for models in _index().values() for name in models]


def _zoo_model(text: str) -> Model | None:
    for group, models in _index().items():
        if model := models.get(text.removeprefix(f"{group}/")):
            return model
    return None


def _expand(text: str) -> list[Model]:
    if text in _index():
        return list(_index()[text].values())
    return [_zoo_model(text) or _file_model(text)]


def _file_model(text: str) -> Model:
    file = user_path(text).absolute()
    try:
        if not file.is_file():
            raise UsageError(_describe_missing(text, file))
    except OSError as error:
        raise UsageError(f"cannot read the model {text!r}: {error.strerror}") from error

    kind = formats.format_of(file)
    stem, weights = kind.stem(file), kind.weights_beside(file)
    # A broken link counts, so that loading it fails instead of timing synthetic weights in its place.
    return Model(stem, file, weights if weights and os.path.lexists(weights) else None, in_zoo=False)


def _describe_missing(text: str, file: Path) -> str:
    if text and file.exists():
        return f"{text!r} is not a file; name a model file ({', '.join(formats.SUFFIXES)})"
    folder, name = os.path.split(text)
    if (folder and folder not in _index()) or name.lower().endswith(formats.SUFFIXES):
        if file.stem in _names():
            return f"there is no file {text!r}; for the zoo's model, write {file.stem!r}"
        beside = [each.name for each in file.parent.glob("*") if each.name.lower().endswith(formats.SUFFIXES)]
        return f"there is no file {text!r}{nearest(name, sorted(beside)) if beside else ''}"
    hint = nearest(name, [*_names(), *_index()], _SEE_THE_LIST)
    return f"{text!r} is not a zoo model, a group or a file{hint}"
