"""Convolution and pooling, over one or two spatial axes."""

import dataclasses
from collections.abc import Callable, Sequence

from netlap_engine import ops
from netlap_engine.errors import UnsupportedError
from netlap_engine.formats import lowering, padding
from netlap_engine.formats.constants import MAX_PIECES, Known
from netlap_engine.formats.deconvolution import deconvolve
from netlap_engine.formats.onnx.reading.context import Context
from netlap_engine.formats.onnx.reading.registry import ANY, translates
from netlap_engine.graph import format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Weight

WINDOW = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    **dict.fromkeys(("kernel_shape", "strides", "pads", "dilations"), ANY),
}


def each_image(node: Context, apply: Callable[[str], str], x: str | None = None) -> str:
    """Our operators take one image, so a batch is cut up, and a signal becomes an image of one row."""
    graph, shape = node.graph, node.shape()
    _spatial_axes(node)  # raises unless there are one or two
    if shape[0] > MAX_PIECES:
        raise UnsupportedError(f"a batch of {shape[0]:,} is over the limit of {MAX_PIECES:,}")
    x = lowering.reshape(graph, x or node.tensor(), (*shape[:2], *_extents(node)))
    results = [apply(lowering.cut(graph, x, 0, range(index, index + 1))) for index in range(shape[0])]
    y = results[0] if len(results) == 1 else graph.add(ops.Concat(0), *results)
    return y if len(shape) == 4 else lowering.reshape(graph, y, (*graph.shape(y)[:2], graph.shape(y)[3]))


def _spatial_axes(node: Context) -> int:
    count = len(node.shape()) - 2
    require(count >= 1, f"expected batch, channels and size, got {format_shape(node.shape())}")
    if count > 2:
        raise UnsupportedError(f"{count} spatial axes are not supported, only 1 or 2")
    return count


def _pair(node: Context, name: str, values: Sequence[int] | None, neutral: int) -> tuple[int, int]:
    """A value for each spatial axis, as (vertical, horizontal)."""
    if values is None:
        return neutral, neutral
    require(len(values) == _spatial_axes(node), f"{name} does not suit a {format_shape(node.shape())} input")
    return values[0] if len(values) == 2 else neutral, values[-1]


def _extents(node: Context) -> tuple[int, int]:
    return _pair(node, "the size", node.shape()[2:], 1)


def _window(node: Context, kernel: Sequence[int]) -> ops.Window:
    """As written, before any automatic padding."""
    require(list(kernel) == node.get("kernel_shape", list(kernel)), "kernel_shape is not its weight's shape")
    count = _spatial_axes(node)
    pads = node.get("pads", [0] * 2 * count)
    require(node["auto_pad"] == "NOTSET" or not any(pads), "it has both pads and auto_pad")
    window = ops.Window(
        _pair(node, "the kernel", kernel, 1),
        _pair(node, "strides", node.get("strides"), 1),
        (*_pair(node, "pads", pads[:count], 0), *_pair(node, "pads", pads[count:], 0)),
        _pair(node, "dilations", node.get("dilations"), 1),
    )
    require(min(window.stride) >= 1, f"stride is {min(window.stride)}; it must be 1 or more")
    return window


def padded_window(node: Context, kernel: Sequence[int]) -> ops.Window:
    window = _window(node, kernel)
    if not node["auto_pad"].startswith("SAME"):
        return window
    return padding.same(window, _extents(node), odd_before=node["auto_pad"] == "SAME_LOWER")


def with_rows(filters: Known) -> Known:
    return filters[:, :, None] if filters.ndim == 3 else filters


def _bias(node: Context) -> Weight | None:
    return node.weight(2) if node.has(2) else None


@translates("Conv", inputs=3, group=ANY, **WINDOW)
def _conv(node: Context) -> str:
    window = padded_window(node, node.shape(1)[2:])
    weights = {"weight": node.filters("", with_rows)}
    if bias := _bias(node):
        weights["bias"] = bias
    op = ops.Conv(node.shape(1)[0], window, node["group"])
    return each_image(node, lambda x: node.graph.add(op, x, weights=weights))


@translates("ConvTranspose", inputs=3, group=ANY, output_padding=ANY, output_shape=ANY, **WINDOW)
def _deconvolution(node: Context) -> str:
    window, groups, extents = _window(node, node.shape(1)[2:]), node["group"], _extents(node)
    extra = _pair(node, "output_padding", node.get("output_padding"), 0)
    full = [(extents[a] - 1) * window.stride[a] + window.span[a] + extra[a] for a in (0, 1)]
    odd_before = node["auto_pad"] != "SAME_UPPER"
    if node.get("output_shape"):
        wanted = _pair(node, "output_shape", node["output_shape"][-_spatial_axes(node) :], 1)
        excess = [max(full[a] - wanted[a], 0) for a in (0, 1)]
        window = padding.shared_out(window, excess, odd_before=odd_before)
        extra = (extra[0] + max(wanted[0] - full[0], 0), extra[1] + max(wanted[1] - full[1], 0))
    elif node["auto_pad"].startswith("SAME"):
        excess = [max(full[a] - extents[a] * window.stride[a], 0) for a in (0, 1)]
        window = padding.shared_out(window, excess, odd_before=odd_before)
    channels, share = node.shape(1)[:2]
    require(groups >= 1 and channels % groups == 0, f"{groups} groups do not divide {channels} channels")

    def filters_first(values: Known) -> Known:
        grouped = values.reshape(groups, channels // groups, share, *window.kernel)
        return grouped.swapaxes(1, 2).reshape(groups * share, channels // groups, *window.kernel)

    weight = node.weight(1, f"filters first, {groups} groups", filters_first)
    return each_image(
        node,
        lambda x: deconvolve(node.graph, x, weight, _bias(node), window, groups=groups, output_padding=extra),
    )


@translates("MaxPool", storage_order=ANY, ceil_mode=(0, 1), **WINDOW)  # the order is that of the indices
@translates("AveragePool", count_include_pad=(0, 1), ceil_mode=(0, 1), **WINDOW)
def _pool(node: Context) -> str:
    if node.dtype() in ("int8", "uint8"):  # floats hold them exactly
        return node.cast(_pool_floats(node, node.cast(node.tensor())), node.dtype())
    return _pool_floats(node, node.tensor())


def _pool_floats(node: Context, floats: str) -> str:
    kind, counted = "max" if node.operation.type == "MaxPool" else "mean", bool(node.get("count_include_pad"))
    window = padded_window(node, node["kernel_shape"])
    top, left, bottom, right = window.pads
    down, across = (_overhang(window, axis, _extents(node)[axis]) * node["ceil_mode"] for axis in (0, 1))
    pads = (top, left, bottom + down, right + across)
    explicit = None
    if counted and (down or across):  # the padding counts in a mean, but the overhang does not
        explicit = ops.Pad(((0, 0), (0, 0), (top, bottom), (left, right))) if any(window.pads) else None
        pads, counted = (0, 0, down, across), False
    op = ops.Pool(kind, dataclasses.replace(window, pads=pads), counted)
    return each_image(
        node, lambda x: node.graph.add(op, node.graph.add(explicit, x) if explicit else x), floats
    )


def _overhang(window: ops.Window, axis: int, extent: int) -> int:
    """The further padding that rounds the size up, unless the window so gained starts past the image."""
    stride, before = window.stride[axis], window.pads[axis]
    room = extent + before + window.pads[axis + 2] - window.span[axis]
    overhang = -room % stride
    return overhang if room + overhang < extent + before else 0
