"""Seeded weights and inputs for any graph, made without running it.

A small sample of plausible values stands in for each tensor, and is passed through the graph's activations
and arithmetic. A layer's weights are scaled by that sample's mean square, its *power*, to give a little
less than a fixed power, and its bias supplies a floor. Errors in the estimate therefore fade from layer to
layer, and no depth makes values overflow or vanish.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from netlap_engine import ops
from netlap_engine.errors import UsageError
from netlap_engine.graph import Graph, Node, Tensor, format_shape
from netlap_engine.topology.free_memory import require_memory
from netlap_engine.weights import Array, Shape, Unset, Values, Weight

SAMPLE = 1024
LAYER_POWER = 4.0  # large enough for swish and mish to act much like relu
BRANCH_POWER = 0.5  # of a layer that is added to a trunk, which it should only nudge
BIAS_SHARE = 0.04

_NEAR_ONE = ("scale", "variance")


class Uniform(Weight):
    """Values spread evenly over centre +- spread, none equal to the centre.

    They come from PCG64's raw stream, which NumPy keeps the same in every version, 16 bits a value.
    """

    def __init__(self, shape: Shape, seed: tuple[int, ...], centre: float, spread: float) -> None:
        super().__init__(shape, ("uniform", shape, seed, centre, spread))
        self._seed = seed
        self._centre = centre
        self._spread = spread

    def rows(self, start: int, stop: int) -> Array:
        row = self.size // self.shape[0]
        skipped, first = divmod(start * row, 4)
        count = (stop - start) * row
        generator = np.random.PCG64(self._seed)
        generator.advance(skipped)
        odd = generator.random_raw((first + count + 3) // 4).view(np.int16)[first : first + count]
        odd |= 1
        values: Array = np.multiply(odd, np.float32(self._spread / 32768), dtype=np.float32)
        if self._centre:
            values += np.float32(self._centre)
        return values.reshape(stop - start, *self.shape[1:])


def make_input(shape: Shape, seed: int = 0) -> Array:
    """Noise in 0..1, over a pattern of blocks that survives pooling."""
    if seed < 0:
        raise UsageError(f"seed must be 0 or more, not {seed}")
    require_memory(2 * 4 * math.prod(shape), f"making an input of {format_shape(shape)}")
    noise = Uniform((math.prod(shape),), (seed, 1 << 30), 0.25, 0.25).load().reshape(shape)
    coarse_shape = tuple(min(size, 7) for size in shape)
    blocks = Uniform((math.prod(coarse_shape),), (seed, 1 << 31), 0.25, 0.25).load().reshape(coarse_shape)
    for axis, size in enumerate(shape):
        blocks = blocks.take(np.arange(size) * coarse_shape[axis] // size, axis)
    noise += blocks
    return noise


def make_inputs(tensors: Mapping[str, Tensor], seed: int = 0) -> dict[str, Values]:
    return {
        name: make_typed_input(name, tensor.shape, tensor.dtype, seed + i)
        for i, (name, tensor) in enumerate(tensors.items())
    }


def make_typed_input(name: str, shape: Shape, type_name: str, seed: int) -> Values:
    """Bytes are a picture. Wider integers and truth values must do as token ids, masks and lengths.

    So they are 0 or 1, and each row begins with a 1. A vector, which may hold lengths, is all ones. Token
    types are all zeros, since some models have only one.
    """
    noise, dtype = make_input(shape, seed), np.dtype(type_name)
    if dtype.kind not in "iub":
        return noise.astype(dtype, copy=False)
    if dtype.kind != "b" and dtype.itemsize == 1:
        return np.asarray(np.minimum(256 * noise, 255) // 1 + np.iinfo(dtype).min).astype(dtype)
    if re.search("token_?type|segment_?id", name, re.IGNORECASE):
        return np.zeros(shape, dtype)
    if noise.ndim < 2:
        return np.ones(shape, dtype)
    noise[..., 0] = 1
    return (noise > 0.4).astype(dtype)


def fill(graph: Graph, seed: int = 0) -> Graph:
    """The graph with values for every weight that has none."""
    if not any(isinstance(weight, Unset) for node in graph.nodes for weight in node.weights.values()):
        return graph
    readers = graph.readers()
    samples = {name: make_input((SAMPLE,), index) for index, name in enumerate(graph.inputs)}
    made: dict[Weight, Weight] = {}  # layers may share a weight
    nodes = []
    for index, node in enumerate(graph.nodes):
        incoming = [samples[name] for name in node.inputs]
        if node.op.has_filters:
            sample = _bell(index, BRANCH_POWER if _is_branch(node, readers) else LAYER_POWER)
        else:
            sample = _sample_after(graph, node, index, incoming)
        samples[node.name] = sample = np.nan_to_num(sample).clip(-1e6, 1e6)
        for position, (role, weight) in enumerate(node.weights.items()):
            if isinstance(weight, Unset) and weight not in made:
                centre, spread = _distribution(node, role, _power((incoming or [sample])[0]), _power(sample))
                made[weight] = Uniform(weight.shape, (seed, index, position), centre, spread)
        weights = {role: made.get(weight, weight) for role, weight in node.weights.items()}
        nodes.append(replace(node, weights=weights))
    return graph.with_nodes(nodes)


def _distribution(node: Node, role: str, incoming: float, outgoing: float) -> tuple[float, float]:
    """Centre and spread. A uniform variable's power is a third of its spread squared."""
    if role in _NEAR_ONE:
        return 1.0, 0.0625
    if role == "weight":
        fan_in = math.prod(node.weights[role].shape[1:])
        return 0.0, math.sqrt(3 * outgoing * (1 - 2 * BIAS_SHARE) / (fan_in * incoming))
    if role == "mean":
        return 0.0, 0.0625
    return 0.0, math.sqrt(3 * BIAS_SHARE * min(outgoing, LAYER_POWER))


def _is_branch(node: Node, readers: dict[str, list[Node]]) -> bool:
    while len(readers.get(node.name, ())) == 1:
        node = readers[node.name][0]
        if not isinstance(node.op, ops.BatchNorm | ops.Affine | ops.Activation | ops.Identity):
            return node.op == ops.Binary("add")
    return False


def _power(sample: Array) -> float:
    return max(float(np.square(sample, dtype=np.float64).mean()), 1e-6)


def _bell(index: int, power: float) -> Array:
    """Roughly normal, and independent of every other node's."""
    values = Uniform((4, SAMPLE), (index, 1 << 29), 0.0, 1.0).load().sum(0)
    values -= values.mean()
    return np.asarray(values * math.sqrt(power / _power(values)), np.float32)


def _sample_after(graph: Graph, node: Node, index: int, incoming: list[Array]) -> Array:
    op = node.op
    match op:
        case _ if graph.dtype(node.name) != "float32":
            return _bell(index, 1.0)
        case ops.Where():
            return incoming[1]
        case ops.Recurrent():
            return _bell(index, 0.25)
        case ops.Activation() | ops.Binary():
            return op.reference(incoming, {})
        case ops.Concat():
            ends = np.cumsum([graph.shape(name)[op.axis] for name in node.inputs])
            turn = np.arange(SAMPLE) * 40503 % SAMPLE  # spreads each operand's share over the sample
            owner = np.searchsorted(ends, (turn + 0.5) * ends[-1] / SAMPLE)
            return np.asarray(np.stack(incoming)[owner, np.arange(SAMPLE)], np.float32)
        case ops.Pool(kind="max"):  # neighbouring pixels are alike, so the largest is not far above the rest
            return incoming[0] * np.float32(math.sqrt(1 + math.log(op.window.taps) / 4))
        case ops.MatMul():
            return _bell(index, _power(incoming[0]) * _power(incoming[1]) * graph.shape(node.inputs[0])[-1])
        case ops.Softmax():
            return np.full(SAMPLE, 1 / math.sqrt(graph.shape(node.name)[op.axis]), np.float32)
        case ops.LayerNorm():
            return _bell(index, 1.0)
    return incoming[0] if incoming else _bell(index, 1.0)
