"""The sliding windows of convolution and pooling. A 1D layer's is one row high."""

from collections.abc import Callable
from dataclasses import replace

from netlap_engine import ops
from netlap_engine.formats import lowering, padding
from netlap_engine.formats.ncnn.context import Context


def pair(layer: Context, key: int, what: str, default: int) -> tuple[int, int]:
    """Vertical and horizontal. The vertical one has the key plus ten, and defaults to the other."""
    horizontal = layer.positive(key, what, default)
    return 1 if layer.is_1d else layer.positive(key + 10, what, horizontal), horizontal


def stated_pads(
    layer: Context, left_key: int, top_key: int, right_key: int, bottom_key: int
) -> tuple[int, int, int, int]:
    left = layer.integer(left_key)
    top = layer.integer(top_key, min(left, 0) if layer.is_1d else left)
    return top, left, layer.integer(bottom_key, top), layer.integer(right_key, left)


def on_image(translate: Callable[[Context, str], str]) -> Callable[[Context], str]:
    """A translation from one that takes an image, and gives an image or a vector."""

    def translate_layer(layer: Context) -> str:
        result = translate(layer, layer.reshaped(layer.x, layer.image()))
        shape = layer.graph.shape(result)
        return layer.reshaped(result, shape[::2]) if layer.is_1d else result

    return translate_layer


def same(layer: Context, x: str, window: ops.Window, *, odd_before: bool) -> tuple[str, ops.Window]:
    """The input and window that give the input's size over the stride, rounded up.

    Windows narrower than their stride can leave columns over. If it pads the rows, ncnn then pads the columns
    by a negative amount, which drops some on the left. It never drops rows.
    """
    _, height, width = layer.graph.shape(x)
    window = padding.same(window, (height, width), odd_before=odd_before)
    left_over = (width - 1) % window.stride[1] + 1 - window.span[1]
    if left_over > 0 and any(window.pads):
        x = lowering.cut(layer.graph, x, 2, range((left_over + odd_before) // 2, width))
    return x, window


def padded(layer: Context, x: str, window: ops.Window, value: float = 0.0) -> tuple[str, ops.Window]:
    """The input with the window's padding in it, and the window without."""
    top, left, bottom, right = window.pads
    if any(window.pads):
        x = layer.graph.add(ops.Pad(((0, 0), (top, bottom), (left, right)), value), x)
    return x, replace(window, pads=(0, 0, 0, 0))
