"""From what users write (MODEL, --weights) to files."""

from collections.abc import Iterable
from dataclasses import replace

from netlap import zoo
from netlap.text import user_path
from netlap_engine import UsageError


def several(texts: Iterable[str], weights: str | None = None) -> list[zoo.Model]:
    found = zoo.resolve(texts)
    if weights is None:
        return found
    if len(found) != 1:
        raise UsageError(f"--weights goes with one model, not {len(found)}")
    return [replace(found[0], weights=user_path(weights).absolute())]


def one(text: str, weights: str | None = None) -> zoo.Model:
    """A single model. Where a group and one of its networks share a name, this means the network."""
    if members := zoo.groups().get(text):
        if text not in members:
            raise UsageError(f"{text!r} is a group; name one of its models, such as {members[0]!r}")
        text = f"{text}/{text}"
    return several([text], weights)[0]
