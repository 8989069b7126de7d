"""From the text of --engine-option to the values that the peers' libraries take."""

import json
from typing import Any

from netlap_engine import UnsupportedError
from netlap_engine.internal import nearest


def value_of(text: str) -> Any:
    """A number or a truth value if it reads as one, and otherwise the text."""
    try:
        return json.loads(text.lower())
    except ValueError:
        return text


def unknown(title: str, key: str, known: Any) -> UnsupportedError:
    return UnsupportedError(f"{title} has no option {key!r}{nearest(key, known)}")


def assign(title: str, target: object, key: str, text: str) -> None:
    """Set a member of a library's object of options. One that is an enumeration takes a name."""
    known = [name for name in dir(target) if name[0] != "_" and not callable(getattr(target, name, len))]
    if key not in known:
        raise unknown(title, key, known)
    choices = getattr(type(getattr(target, key)), "__members__", None)
    try:
        setattr(target, key, choices[text] if choices else value_of(text))
    except (KeyError, TypeError, AttributeError):
        hint = nearest(text, choices) if choices else f"; it is now {getattr(target, key)!r}"
        raise UnsupportedError(f"{title}'s option {key} cannot be {text!r}{hint}") from None
