"""Each kind of section as graph nodes. A function returns the tensor that is its layer's output."""

import functools
import math
from collections.abc import Callable

from netlap_engine import ops
from netlap_engine.errors import ModelError
from netlap_engine.formats import lowering, padding
from netlap_engine.formats.darknet import heads, tree
from netlap_engine.formats.darknet.activations import activate
from netlap_engine.formats.darknet.cfg import OptionError, Section
from netlap_engine.formats.darknet.context import Context
from netlap_engine.formats.darknet.forks import ALEXEYAB, PJREDDIE
from netlap_engine.formats.darknet.local import local
from netlap_engine.formats.darknet.shortcut import shortcut
from netlap_engine.graph import Op, format_shape
from netlap_engine.ops.checks import image, require_groups
from netlap_engine.weights import Weight

_BATCH_NORM = {PJREDDIE: ops.BatchNorm(0.0, root_epsilon=1e-6), ALEXEYAB: ops.BatchNorm(1e-5)}


def _statistics(layer: Context, channels: int) -> dict[str, Weight]:
    if layer.section.kind != "batchnorm" and not layer.section.integer("batch_normalize", 0):
        return {}
    return {role: layer.take((channels,), statistic=True) for role in ("scale", "mean", "variance")}


def _weighted(layer: Context, op: Op, weights: dict[str, Weight]) -> str:
    """The product, then batch norm if there are statistics, then the bias and the activation."""
    if "scale" in weights:
        x = layer.graph.add(op, layer.previous, weights={"weight": weights["weight"]})
        rest = {role: weight for role, weight in weights.items() if role != "weight"}
        x = layer.graph.add(_BATCH_NORM[layer.fork], x, weights=rest)
    else:
        x = layer.graph.add(op, layer.previous, weights=weights)
    return activate(layer, x, "logistic")


def _strides(layer: Context) -> tuple[int, int]:
    stride = layer.section.positive("stride", 1)
    return layer.section.positive("stride_y", stride), layer.section.positive("stride_x", stride)


def _padding(section: Section, size: int) -> int:
    flag = section.integer("pad", 0)
    pixels = section.integer("padding", 0) if flag else section.at_least(0, "padding", 0)
    if flag and (flag not in (1, size // 2) or pixels not in (0, size // 2)):
        section.warn(
            "pad",
            f"as in Darknet, pad={flag} means half the size, {size // 2}; for another, give only padding",
        )
    return size // 2 if flag else pixels


def convolutional(layer: Context) -> str:
    section = layer.section
    filters, size, groups = (section.positive(key, 1) for key in ("filters", "size", "groups"))
    channels = layer.image()[0]
    try:
        require_groups(groups, channels, filters)
    except ModelError as error:
        raise OptionError("groups", str(error)) from None
    dilation = section.positive("dilation", 1) if size > 1 else 1
    pad = dilation * _padding(section, size)
    window = ops.Window((size, size), _strides(layer), (pad, pad, pad, pad), (dilation, dilation))
    if "share_index" in section:
        owner = layer.references("share_index")[0]
        if owner not in layer.filters:
            raise OptionError("share_index", f"share_index names layer {owner}, which is not convolutional")
        weights = layer.filters[owner]
    else:
        weights = {"bias": layer.take((filters,)), **_statistics(layer, filters)}
        shape = (filters, channels // groups, size, size)
        weights["weight"] = layer.take(shape, transposed=bool(section.integer("flipped", 0)))
    layer.filters[layer.index] = weights
    return _weighted(layer, ops.Conv(filters, window, groups), weights)


def connected(layer: Context) -> str:
    outputs = layer.section.positive("output", 1)
    shape = (outputs, math.prod(layer.graph.shape(layer.previous)))
    file = layer.cursor.file
    weights = {"bias": layer.take((outputs,))}
    weights["weight"] = layer.take(shape, transposed=file is not None and file.transposes_dense)
    return _weighted(layer, ops.Dense((outputs, 1, 1)), weights | _statistics(layer, outputs))


def batchnorm(layer: Context) -> str:
    channels = layer.graph.shape(layer.previous)[0]
    weights = {"bias": layer.take((channels,))} if layer.fork == ALEXEYAB else {}
    return layer.graph.add(
        _BATCH_NORM[layer.fork], layer.previous, weights=weights | _statistics(layer, channels)
    )


def _pool(kind: str, layer: Context) -> str:
    size = layer.section.positive("size", layer.section.positive("stride", 1))
    total = layer.section.at_least(0, "padding", size - 1)
    if "pad" in layer.section:
        layer.section.warn(
            "pad", f"like Darknet, we ignore pad in a pool; padding is {total}, over both sides"
        )
    window = padding.shared_out(ops.Window((size, size), _strides(layer)), (total, total), odd_before=False)
    return layer.graph.add(ops.Pool(kind, window), layer.previous)


def avgpool(layer: Context) -> str:
    return layer.graph.add(ops.Reduce("mean", (1, 2)), layer.previous)


def route(layer: Context) -> str:
    graph = layer.graph
    parts = layer.tensors("layers")
    groups, chosen = layer.section.positive("groups", 1), layer.section.integer("group_id", 0)
    if not 0 <= chosen < groups:
        raise OptionError("group_id", f"group_id is {chosen}, but there are {groups} groups")

    def group_of(x: str) -> str:
        width, left = divmod(graph.shape(x)[0], groups)
        if left:
            raise OptionError(
                "groups", f"{groups} groups do not divide the {graph.shape(x)[0]} channels of {x}"
            )
        return lowering.cut(graph, x, 0, range(chosen * width, (chosen + 1) * width))

    parts = [group_of(part) for part in parts]
    return graph.add(ops.Concat(0), *parts) if len(parts) > 1 else parts[0]


def _block_size(layer: Context, stride: int) -> tuple[int, int, int]:
    """Channels, and the rows and columns of stride x stride blocks, which must tile the input."""
    channels, height, width = layer.image()
    if height % stride or width % stride:
        raise OptionError("stride", f"stride {stride} does not divide the {height}x{width} input")
    return channels, height // stride, width // stride


def reorg(layer: Context) -> str:
    """[reorg3d] is space-to-depth. [reorg] does the same to a misread of the buffer, as YOLOv2 learned it."""
    stride = layer.section.positive("stride", 1)
    channels, rows, columns = _block_size(layer, stride)
    if layer.section.kind == "reorg3d":
        blocks = (channels, rows, stride, columns, stride)
    elif channels % stride**2:
        raise OptionError("stride", f"stride {stride} squared does not divide the {channels} channels")
    else:
        blocks = (channels // stride**2, rows * stride, stride, columns * stride, stride)
    x = layer.graph.add(ops.Reshape(blocks), layer.previous)
    x = layer.graph.add(ops.Transpose((2, 4, 0, 1, 3)), x)
    return layer.graph.add(ops.Reshape((channels * stride**2, rows, columns)), x)


def upsample(layer: Context) -> str:
    stride, scale = layer.section.integer("stride", 2), layer.section.number("scale", 1.0)
    if stride == 0:
        raise OptionError("stride", "stride is 0")
    if stride > 0:
        x = layer.graph.add(ops.Upsample((stride, stride)), layer.previous)
    else:  # shrinks by summing blocks
        _block_size(layer, -stride)
        x = layer.graph.add(
            ops.Pool("mean", ops.Window((-stride, -stride), (-stride, -stride))), layer.previous
        )
        scale *= stride**2
    return lowering.scaled(layer.graph, x, scale)


def crop(layer: Context) -> str:
    channels, height, width = layer.image()
    rows, columns = layer.section.positive("crop_height", 1), layer.section.positive("crop_width", 1)
    top, left = (height - rows) // 2, (width - columns) // 2
    kept = (range(channels), range(top, top + rows), range(left, left + columns))
    x = layer.graph.add(ops.Slice(kept), layer.previous)
    return x if layer.section.integer("noadjust", 0) else lowering.scaled(layer.graph, x, 2.0, -1.0)


def softmax(layer: Context) -> str:
    graph, x = layer.graph, layer.previous
    size = math.prod(graph.shape(x))
    groups, temperature = layer.section.positive("groups", 1), layer.section.number("temperature", 1.0)
    if size % groups:
        raise OptionError("groups", f"{groups} groups do not divide {size} values")
    if abs(temperature) < 1e-30:
        raise OptionError("temperature", "temperature is 0")
    x = lowering.scaled(graph, x, 1 / temperature)
    if parents := tree.read_parents(layer.section, size):
        x = tree.softmax_among_siblings(graph, graph.add(ops.Reshape((size, 1)), x), parents)
        return graph.add(ops.Reshape((size, 1, 1)), x)
    if groups == 1 and graph.shape(x) == (size, 1, 1):
        return graph.add(ops.Softmax(0), x)
    x = graph.add(ops.Softmax(1), graph.add(ops.Reshape((groups, size // groups)), x))
    return graph.add(ops.Reshape((size, 1, 1)), x)


def normalization(layer: Context) -> str:
    """x * (kappa + alpha * sum of nearby channels' squares)^-beta.

    Darknet's running sum never adds channel size/2 but does take it out again, so every sum lacks it once.
    """
    graph, section, x = layer.graph, layer.section, layer.previous
    size, channels = section.positive("size", 5), graph.shape(x)[0]
    if size > lowering.MAX_NEIGHBOURS:
        raise OptionError("size", f"size is {size}, over the limit of {lowering.MAX_NEIGHBOURS:,}")
    if size // 2 >= channels:
        raise OptionError("size", f"size {size} is too large for {channels} channels")
    squares = graph.add(ops.Binary("mul"), x, x)
    padded = graph.add(ops.Pad((((size - 1) // 2, size // 2), (0, 0), (0, 0))), squares)
    shifted = [
        graph.add(ops.Slice.along(graph.shape(padded), 0, range(first, first + channels)), padded)
        for first in range(size)
    ]
    total = lowering.combine(graph, "add", *shifted)
    skipped = graph.add(ops.Slice.along(graph.shape(x), 0, range(size // 2, size // 2 + 1)), squares)
    total = graph.add(ops.Binary("sub"), total, skipped)
    norm = graph.add(
        ops.Activation("affine", section.number("alpha", 1e-4), section.number("kappa", 1.0)), total
    )
    return graph.add(
        ops.Binary("mul"), x, graph.add(ops.Activation("power", -section.number("beta", 0.75)), norm)
    )


def _gate(layer: Context) -> str:
    """[scale_channels] and [sam]: `from` times the previous layer."""
    source = layer.tensors("from")[0]
    channels, height, width = wanted = image(layer.graph.shape(source))
    if layer.section.kind == "scale_channels":
        wanted = (1, height, width) if layer.section.integer("scale_wh", 0) else (channels, 1, 1)
    if (given := layer.graph.shape(layer.previous)) != wanted:
        raise ModelError(f"the layer before must give {format_shape(wanted)}, not {format_shape(given)}")
    return activate(layer, layer.graph.add(ops.Binary("mul"), source, layer.previous), "linear")


HEADS: dict[str, Callable[[Context], str]] = {
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.yolo,
    "region": heads.region,
    "detection": heads.detection,
}
LAYERS: dict[str, Callable[[Context], str]] = {
    "convolutional": convolutional,
    "connected": connected,
    "local": local,
    "batchnorm": batchnorm,
    "maxpool": functools.partial(_pool, "max"),
    "local_avgpool": functools.partial(_pool, "mean"),
    "avgpool": avgpool,
    "shortcut": shortcut,
    "route": route,
    "reorg": reorg,
    "reorg3d": reorg,
    "upsample": upsample,
    "crop": crop,
    "softmax": softmax,
    "normalization": normalization,
    "scale_channels": _gate,
    "sam": _gate,
    "activation": lambda layer: activate(layer, layer.previous, "linear"),
    "logistic": lambda layer: layer.graph.add(ops.Activation("sigmoid"), layer.previous),
    **dict.fromkeys(("dropout", "cost", "empty"), lambda layer: layer.previous),
    **HEADS,
}
