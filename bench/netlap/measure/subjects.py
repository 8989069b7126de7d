"""A model at one input size, with all that the harness must know of it before measuring."""

import hashlib
import mmap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import netlap_engine
from netlap import models, zoo
from netlap.measure.job import Workload
from netlap.results.records import ModelFacts
from netlap_engine import Graph, ModelError, Network
from netlap_engine.internal import is_quantized, make_input

_BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}
_LOCATION_KEY = b"\x0a\x08location"  # as protobuf writes it for each external tensor


@dataclass(frozen=True)
class Subject:
    name: str
    workload: Workload
    facts: ModelFacts
    activation_bytes: int  # of the layer whose inputs and output are largest
    signature: tuple[float, ...]  # follows the model's text, its weights and its input
    before_detection: tuple[str, ...] | None = None  # its outputs without its detection layers, if it has any

    @property
    def input_shape(self) -> str:
        return models.describe_shapes(self.workload.input_shapes)

    @property
    def own_precision(self) -> str:
        return "int8" if self.workload.quantized else "fp32"

    def least_memory(self, device: str, precision: str) -> int:
        """Bytes that no engine can do without. A GPU may have its own, and the reference streams weights."""
        if device != "cpu":
            return self.activation_bytes if device == "reference" else 0
        width = _BYTES_PER_WEIGHT[precision]
        return (self.facts.parameters or 0) * width + self.activation_bytes * width // 4


def at_sizes(model: zoo.Model, sizes: Sequence[str], fork: str | None = None, seed: int = 0) -> list[Subject]:
    """One for each size, or for the model's own. Loading it here refuses a bad file before any work."""
    network = netlap_engine.load(model.path, model.weights, fork=fork, seed=seed)
    shapes = [models.input_shapes(network, size) for size in sizes] or [{}]
    return at_shapes(model, network, shapes, fork, seed)


def at_shapes(
    model: zoo.Model,
    network: Network,
    shapes: Sequence[models.Shapes],
    fork: str | None = None,
    seed: int = 0,
) -> list[Subject]:
    graphs = [network.graph(input_shapes=each) for each in shapes]
    metadata = {key: str(value) for key, value in network.metadata.items()}
    synthetic = metadata.get("weights") == "synthetic"
    text_digest = file_digest(model.path)
    weights_digest = file_digest(model.weights) if model.weights else f"seed {seed}".encode() * synthetic
    data_files = _external_data(model.path) if metadata.get("format") == "onnx" else ()
    weights_digest += b"".join(map(file_digest, data_files))
    facts = ModelFacts(
        hash=hashlib.sha256(text_digest + weights_digest + metadata.get("fork", "").encode()).hexdigest(),
        format=metadata.get("format"),
        weights=metadata.get("weights"),
        seed=seed,
        fork=metadata.get("fork"),
        in_zoo=model.in_zoo,
    )
    subjects = []
    for graph in graphs:
        costs = models.layer_costs(graph)
        inputs = {name: graph.shape(name) for name in graph.inputs}
        workload = Workload(model.path, model.weights, fork, seed, inputs, data_files, is_quantized(graph))
        sized = replace(facts, parameters=sum(c.parameters for c in costs), flops=sum(c.flops for c in costs))
        signature = (*text_digest[:4], *_signature(graph, seed))
        largest, heads = _activation_bytes(graph), models.before_detection(graph)
        ending = None if heads == graph.outputs else heads
        subjects.append(Subject(model.name, workload, sized, largest, signature, ending))
    return subjects


def with_distinct_names(found: Sequence[zoo.Model]) -> list[zoo.Model]:
    """Files that share a stem are told apart by their suffixes, or else by their folders."""
    named = list(found)
    for parts in range(1, max((len(model.path.parts) for model in found), default=0) + 1):
        counts = Counter(model.name for model in named)
        named = [
            model
            if counts[model.name] == 1 or model.in_zoo
            else replace(model, name=Path(*model.path.parts[-parts:]).as_posix())
            for model in named
        ]
    return named


def file_digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from None
    return digest.digest()


def _external_data(path: Path) -> tuple[Path, ...]:
    """The files that an ONNX model names, which loading it has checked."""
    import onnx

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data.find(_LOCATION_KEY) < 0:  # parsing would copy all the weights that are inside it
            return ()
        graph = onnx.ModelProto.FromString(data[:]).graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    external = (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)
    names = {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}
    return tuple(path.parent / name for name in sorted(names))


def _activation_bytes(graph: Graph) -> int:
    return max(
        (sum(graph.tensors[name].nbytes for name in {*node.reads, node.name}) for node in graph.nodes),
        default=0,
    )


def _signature(graph: Graph, seed: int) -> list[float]:
    """Sums over a little of every weight, which unlike a hash survive another machine's last digit."""
    by_role: dict[str, float] = {}
    for node in graph.nodes:
        for role, weight in node.weights.items():
            by_role[role] = by_role.get(role, 0.0) + float(np.abs(weight.rows(0, 1)).sum(dtype=np.float64))
    extents = [extent for name in graph.inputs for extent in graph.shape(name)]
    pattern = float(make_input((3, 16, 16), seed).sum(dtype=np.float64))
    return [*extents, pattern, *by_role.values()]
