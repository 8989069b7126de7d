"""[shortcut], which adds tensors even when their shapes differ."""

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import ModelError, nearest
from netlap_engine.formats import lowering
from netlap_engine.formats.darknet.activations import activate
from netlap_engine.formats.darknet.cfg import OptionError
from netlap_engine.formats.darknet.context import Context
from netlap_engine.formats.darknet.forks import PJREDDIE
from netlap_engine.graph import GraphBuilder, format_shape
from netlap_engine.ops.checks import require
from netlap_engine.weights import Array, Computed, Shape, Weight

_RULES = ("none", "relu", "avg_relu", "softmax")  # by which learned factors are normalised


def shortcut(layer: Context) -> str:
    graph, section = layer.graph, layer.section
    shape = graph.shape(layer.previous)
    sources = layer.tensors("from")
    if layer.fork == PJREDDIE:
        if len(sources) > 1:
            section.warn("from", f"{PJREDDIE}'s fork reads only the first layer of from")
        terms = _scaled_pair(layer, sources[0])
    else:
        for source in sources:
            if graph.shape(source)[1:] != shape[1:]:
                raise ModelError(
                    f"{layer.fork}'s fork cannot add {format_shape(graph.shape(source))} to "
                    f"{format_shape(shape)}; {PJREDDIE}'s can"
                )
        terms = _weighted(layer, [layer.previous, *(aligned(graph, source, shape) for source in sources)])
    return activate(layer, lowering.combine(graph, "add", *terms), "linear")


def _overlap(source: Shape, target: Shape) -> tuple[Shape, int, int]:
    """How many channels, rows and columns meet, and the pixel step in the source and in the target."""
    require(len(source) == len(target) == 3, f"cannot add {format_shape(source)} to {format_shape(target)}")
    steps = [(max(a // b, 1), max(b // a, 1)) for a, b in zip(source[1:], target[1:], strict=True)]
    if steps[0] != steps[1]:
        raise ModelError(
            f"cannot add {format_shape(source)} to {format_shape(target)}: width and height scale differently"
        )
    return tuple(map(min, source, target)), *steps[0]


def aligned(graph: GraphBuilder, x: str, target: Shape) -> str:
    """`x` in the target's shape: its values where they land, zero elsewhere."""
    (channels, rows, columns), take, spread = _overlap(graph.shape(x), target)
    if graph.shape(x) != (channels, rows, columns):
        kept = (range(channels), range(0, rows * take, take), range(0, columns * take, take))
        x = graph.add(ops.Slice(kept), x)
    if spread > 1:
        x = graph.add(ops.Reshape((channels, rows, 1, columns, 1)), x)
        x = graph.add(ops.Pad(((0, 0), (0, 0), (0, spread - 1), (0, 0), (0, spread - 1))), x)
        x = graph.add(ops.Reshape((channels, rows * spread, columns * spread)), x)
    if graph.shape(x) != target:
        missing = tuple((0, want - have) for want, have in zip(target, graph.shape(x), strict=True))
        x = graph.add(ops.Pad(missing), x)
    return x


def _scaled_pair(layer: Context, source: str) -> list[str]:
    """pjreddie's alpha * previous and beta * source; alpha applies only where the two overlap."""
    graph, previous = layer.graph, layer.previous
    shape = graph.shape(previous)
    alpha, beta = layer.section.number("alpha", 1.0), layer.section.number("beta", 1.0)
    if alpha != 1:
        (channels, rows, columns), _, spread = _overlap(graph.shape(source), shape)

        def factors() -> Array:
            values = np.ones(shape, np.float32)
            values[:channels, : rows * spread : spread, : columns * spread : spread] = alpha
            return values

        label = ("overlap", alpha, channels, rows, columns, spread)
        mask = graph.add(ops.Constant(shape), weights={"value": Computed(shape, label, factors)})
        previous = graph.add(ops.Binary("mul"), previous, mask)
    return [previous, aligned(graph, lowering.scaled(graph, source, beta), shape)]


def _weighted(layer: Context, terms: list[str]) -> list[str]:
    """AlexeyAB's learned factor for each term, or for each channel of each."""
    channels = layer.graph.shape(layer.previous)[0]
    widths = {"none": 0, "per_feature": 1, "per_layer": 1, "per_channel": channels}
    kind = layer.section.text("weights_type", "none")
    rule = layer.section.text("weights_normalization", "none")
    if kind not in widths:
        raise OptionError("weights_type", f"unknown weights_type {kind!r}{nearest(kind, widths)}")
    if rule not in _RULES:
        raise OptionError("weights_normalization", f"unknown normalization {rule!r}{nearest(rule, _RULES)}")
    if not widths[kind]:
        return terms
    stored = layer.take((len(terms), widths[kind]))

    def factors(index: int) -> Weight:
        def pick(values: Array) -> Array:
            return np.broadcast_to(_normalised(values, rule)[index], channels)

        return lowering.derived(stored, (channels,), ("shortcut", rule, index), pick)

    return [
        layer.graph.add(ops.Affine(), term, weights={"scale": factors(i)}) for i, term in enumerate(terms)
    ]


def _normalised(values: Array, rule: str) -> Array:
    if rule == "none":
        return values
    shares = np.exp(values - values.max(0)) if rule == "softmax" else np.maximum(values, 0)
    return np.asarray(shares / (shares.sum(0) + 1e-4), np.float32)
