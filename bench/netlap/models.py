"""From what users write (MODEL, --weights, --size) to files and input shapes, and what a model costs."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from netlap import zoo
from netlap.text import user_path
from netlap_engine import Graph, ModelError, Network, UsageError
from netlap_engine.internal import format_shape

Shapes = dict[str, tuple[int, ...]]

_SIZE = re.compile(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8})*")
_PRODUCTS = ("Conv", "Dense", "Linear", "MatMul")  # the arithmetic that published figures count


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
        shape = (1, 3, 0, 0) if network.metadata["format"] == "onnx" else (3, 0, 0)
    if len(shape) < 3:
        raise UsageError(f"input {name!r} has the shape {format_shape(shape)}, so it is not an image")
    return {name: (*shape[:-2], numbers[-1], numbers[0])}


def describe_shapes(shapes: Mapping[str, Sequence[int]]) -> str:
    """`3x416x416`, with `+` between the shapes of several tensors."""
    return "+".join(map(format_shape, shapes.values()))


def detection_inputs(graph: Graph) -> dict[str, tuple[str, ...]]:
    """By its result's name, what each layer that decodes boxes reads."""
    return {node.name: node.inputs for node in graph.nodes if node.op.type.endswith("Detection")}


def before_detection(graph: Graph) -> tuple[str, ...]:
    """The outputs, with a detection layer's inputs in place of its boxes."""
    reads = detection_inputs(graph)
    return tuple(dict.fromkeys(name for output in graph.outputs for name in reads.get(output, [output])))


@dataclass(frozen=True)
class LayerCost:
    name: str
    type: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parameters: int
    flops: int


def layer_costs(graph: Graph) -> list[LayerCost]:
    """A row for each layer of the model file. Weights that layers share count once."""
    nodes_of = defaultdict(list)
    for node in graph.nodes:
        nodes_of[node.sources[0]].append(node)
    counted: set[Hashable] = set()
    costs = []
    for layer in graph.layers:
        nodes = nodes_of[layer.name]
        made = {node.name for node in nodes}
        inputs = dict.fromkeys(name for node in nodes for name in node.reads if name not in made)
        outputs = tuple(name for name in layer.outputs if name in graph.tensors)
        sizes = {weight.key: weight.size for node in nodes for weight in node.weights.values()}
        parameters = sum(size for key, size in sizes.items() if key not in counted)
        counted.update(sizes)
        flops = sum(graph.flops(node) for node in nodes if node.op.type in _PRODUCTS)
        costs.append(LayerCost(layer.name, layer.type, tuple(inputs), outputs, parameters, flops))
    return costs
