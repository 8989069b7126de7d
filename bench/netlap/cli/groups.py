"""Options that several commands take together, declared once as a dataclass."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, get_type_hints


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees each field of a parameter's dataclass as a parameter, and the command gets the dataclass."""
    # On Python 3.10, get_type_hints would hide a parameter whose default is None inside an Optional.
    hints = inspect.get_annotations(command, eval_str=True)
    groups = {
        name: kind
        for name, kind in hints.items()
        if isinstance(kind, type) and dataclasses.is_dataclass(kind)
    }

    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        for name, kind in groups.items():
            given[name] = kind(**{field.name: given.pop(field.name) for field in dataclasses.fields(kind)})
        command(**given)

    parameters = []
    for name, own in inspect.signature(command).parameters.items():
        members = inspect.signature(groups[name]).parameters.values() if name in groups else [own]
        types = get_type_hints(groups[name], include_extras=True) if name in groups else hints
        parameters += [each.replace(kind=each.KEYWORD_ONLY, annotation=types[each.name]) for each in members]
    gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathered.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathered
