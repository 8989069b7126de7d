"""Attention, with its caches of keys and values, and rotary embeddings."""

import math
from collections.abc import Iterator

from netlap_engine import ops
from netlap_engine.errors import ModelError, UnsupportedError
from netlap_engine.formats import lowering
from netlap_engine.formats.ncnn.blobs import KV_CACHE
from netlap_engine.formats.ncnn.context import Context
from netlap_engine.formats.ncnn.layers.widening import Matrices
from netlap_engine.graph import format_shape
from netlap_engine.weights import Weight

_MASK = 5


def multi_head_attention(layer: Context) -> str:
    """The inputs are queries, keys and values, the last given standing for the rest; then maybe a mask."""
    graph, inputs = layer.graph, list(layer.entry.inputs)
    width, heads = layer.positive(0, "the width"), layer.positive(1, "the head count", 1)
    mask = inputs.pop() if layer.integer(_MASK) and len(inputs) > 1 else None
    if width % heads:
        raise ModelError(f"{heads} heads do not divide the width {width}")
    if len(inputs) > 3 or any(len(graph.shape(x)) != 2 for x in inputs):
        raise ModelError("it needs up to three inputs with a row for each token")
    query, key, value = (*inputs, inputs[-1], inputs[-1])[:3]
    projections = _projections(layer, width)

    def project(x: str) -> str:
        weights = next(projections)
        outputs, size = weights["weight"].shape
        if size != graph.shape(x)[1]:
            raise ModelError(f"its weights suit a width of {size}, not {graph.shape(x)[1]}")
        return graph.add(ops.Linear(outputs), x, weights=weights)

    def by_head(x: str) -> str:
        return graph.add(
            ops.Transpose((1, 0, 2)), layer.reshaped(x, (graph.shape(x)[0], heads, width // heads))
        )

    queries = by_head(lowering.scaled(graph, project(query), layer.number(6, 1 / math.sqrt(width // heads))))
    mixed = _attend(layer, queries, by_head(project(key)), by_head(project(value)), mask)
    return project(layer.reshaped(graph.add(ops.Transpose((1, 0, 2)), mixed), (graph.shape(query)[0], width)))


def _projections(layer: Context, width: int) -> Iterator[dict[str, Weight]]:
    """Of the queries, the keys, the values and the result."""
    matrices, query_width = (
        Matrices.of(layer, 18, may_be_packed=True),
        layer.positive(2, "the weight count") // width,
    )
    sizes = (
        query_width,
        layer.positive(3, "the keys' width", width),
        layer.positive(4, "the values' width", width),
    )
    shapes = [*((width, size) for size in sizes), (query_width, width)]
    codes, biases = zip(
        *((matrices.read(shape), layer.cursor.raw(shape[:1])) for shape in shapes), strict=True
    )
    weights = matrices.widened(codes, [*[(width, 1)] * 3, (1, 1)])
    return ({"weight": weight, "bias": bias} for weight, bias in zip(weights, biases, strict=True))


def scaled_dot_product(layer: Context) -> Iterator[str]:
    """Of heads x tokens x width. With a cache, the further outputs are all the keys and values so far."""
    graph, inputs, cached = layer.graph, list(layer.entry.inputs), bool(layer.integer(KV_CACHE))
    if (len(inputs), len(layer.entry.outputs)) != (
        3 + bool(layer.integer(_MASK)) + 2 * cached,
        1 + 2 * cached,
    ):
        raise ModelError("its inputs and outputs are not those that its mask and cache call for")
    query, key, value = (layer.reshaped(x, (1, 1, *graph.shape(x))[-3:]) for x in inputs[:3])
    if cached:
        key, value = (_after(layer, past, new) for past, new in zip(inputs[-2:], (key, value), strict=True))
    query = lowering.scaled(graph, query, layer.number(6) or graph.shape(query)[2] ** -0.5)
    mixed = _attend(layer, query, key, value, inputs[3] if layer.integer(_MASK) else None)
    yield mixed
    for x in (key, value)[: 2 * cached]:
        yield graph.add(ops.Identity(), x)


def _after(layer: Context, past: str, new: str) -> str:
    if past in layer.past:
        if not (tokens := layer.past[past]):
            return new
        heads, _, width = layer.graph.shape(new)
        past = lowering.broadcast(
            layer.graph, lowering.constant(layer.graph, [[[0]]]), (heads, tokens, width)
        )
    return layer.graph.add(ops.Concat(1), past, new)


def _attend(layer: Context, query: str, key: str, value: str, mask: str | None) -> str:
    """Neighbouring heads that share their keys are taken as one with more tokens."""
    graph = layer.graph
    (heads, tokens, width), (groups, keys, _) = graph.shape(query), graph.shape(key)
    if heads % groups:
        raise ModelError(f"{groups} heads of keys do not divide {heads} heads")
    query = layer.reshaped(query, (groups, heads // groups * tokens, width))
    scores = graph.add(ops.MatMul(), query, lowering.swap_last_two(graph, key))
    if mask:
        scores = graph.add(ops.Binary("add"), layer.reshaped(scores, (heads, tokens, keys)), mask)
    shares = layer.reshaped(graph.add(ops.Softmax(2), scores), (groups, heads // groups * tokens, keys))
    return layer.reshaped(graph.add(ops.MatMul(), shares, value), (heads, tokens, graph.shape(value)[2]))


def rotary_embed(layer: Context) -> str:
    """Pairs are neighbours if parameter 0 says so, and otherwise lie half the width apart."""
    graph, (_, tokens, width), half = layer.graph, layer.image(), layer.shape[-1] // 2
    tables = [graph.shape(name) for name in layer.entry.inputs[1:]]
    if width % 2 or any(len(each) != 2 or each[0] < tokens or each[1] < half for each in tables):
        raise UnsupportedError(f"its cosines and sines do not fit {format_shape(layer.shape)}")
    cosines, sines = (graph.add(ops.Slice((range(tokens), range(half))), x) for x in layer.entry.inputs[1:])
    interleaved = bool(layer.integer(0))
    parts = (range(0, width, 2), range(1, width, 2)) if interleaved else (range(half), range(half, width))
    a, b = (lowering.cut(graph, layer.x, 2, part) for part in parts)

    def times(x: str, table: str) -> str:
        return lowering.combine(graph, "mul", x, table)

    first = lowering.combine(graph, "sub", times(a, cosines), times(b, sines))
    second = lowering.combine(graph, "add", times(a, sines), times(b, cosines))
    if not interleaved:
        return graph.add(ops.Concat(2), first, second)
    columns = (layer.reshaped(x, (*graph.shape(x), 1)) for x in (first, second))
    return layer.reshaped(graph.add(ops.Concat(3), *columns), layer.shape)
