"""From what users write (MODEL, --weights, --size) to files and input shapes."""

import re
from collections.abc import Iterable
from dataclasses import replace

from netlap import zoo
from netlap.shapes import Shapes, format_shape
from netlap.text import user_path
from netlap_engine import ModelError, Network, UsageError
from netlap_engine.internal import formats

_SIZE = re.compile(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*")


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


def input_shapes(network: Network, size: str | None) -> Shapes:
    """What a size means for the network's first input; nothing if there is no size.

    `416` is a square, `640x480` is width by height, and three or more numbers are the whole shape.
    """
    if size is None:
        return {}
    text = size.strip().lower()
    if not _SIZE.fullmatch(text):
        raise UsageError(f"bad size {size!r}; write 416, WIDTHxHEIGHT such as 640x480, or CxHxW in full")
    numbers = tuple(map(int, text.split("x")))
    name = network.inputs[0]
    if len(numbers) > 2:
        return {name: numbers}
    try:
        shape = network.graph().shape(name)
    except (ModelError, UsageError):  # the file leaves the size open; a wrong guess fails in the graph
        shape = (1,) * formats.format_named(network.metadata["format"]).has_batch + (3, 0, 0)
    if len(shape) < 3:
        raise UsageError(f"input {name!r} has the shape {format_shape(shape)}, so it is not an image")
    return {name: (*shape[:-2], numbers[-1], numbers[0])}
