"""A model at one input size, with all that the harness must know of it before measuring."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import netlap_engine
from netlap import models, zoo
from netlap.measure.protocol.orders import Workload
from netlap.results.records import ModelFacts
from netlap.shapes import Shapes, describe_shapes
from netlap_engine import ModelError, Network
from netlap_engine.internal import formats, inspection

_BYTES_PER_WEIGHT = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1}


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
        return describe_shapes(self.workload.input_shapes)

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
    shapes: Sequence[Shapes],
    fork: str | None = None,
    seed: int = 0,
) -> list[Subject]:
    graphs = [network.graph(input_shapes=each) for each in shapes]
    metadata = {key: str(value) for key, value in network.metadata.items()}
    synthetic = metadata.get("weights") == "synthetic"
    text_digest = file_digest(model.path)
    weights_digest = file_digest(model.weights) if model.weights else f"seed {seed}".encode() * synthetic
    data_files = formats.format_of(model.path).describe(model.path, fork).data_files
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
        costs = inspection.layer_costs(graph)
        inputs = {name: graph.shape(name) for name in graph.inputs}
        workload = Workload(
            model.path,
            model.weights,
            fork,
            seed,
            inputs,
            data_files,
            inspection.own_precision(graph) == "int8",
        )
        sized = replace(facts, parameters=sum(c.parameters for c in costs), flops=sum(c.flops for c in costs))
        signature = (*text_digest[:4], *inspection.signature(graph, seed))
        largest, heads = inspection.activation_bytes(graph), inspection.before_detection(graph)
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
