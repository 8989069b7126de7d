"""A section whose type was given to `register_operator`."""

import contextlib

from netlap_engine.formats import custom
from netlap_engine.formats.darknet.context import Context


def custom_layer(layer: Context) -> str:
    """It reads the layer before, then those that `from` lists."""
    section = layer.section
    inputs = [layer.previous, *(layer.tensors("from") if "from" in section else [])]
    attributes = {key: _value(option.text) for key, option in section.options.items()}
    section.sought.update(attributes)  # the operator gets them all, so none is a misspelling
    return custom.add(layer.graph, section.kind, inputs, attributes, take=layer.take)[0]


def _value(text: str) -> object:
    if "," in text:
        return [_value(piece) for piece in text.split(",") if piece]
    for number in (int, float):
        with contextlib.suppress(ValueError):
            return number(text)
    return text
