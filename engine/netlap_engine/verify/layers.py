"""Runs both sides on one input and measures how far apart each layer is."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from netlap_engine.backends import TOLERANCES as FLOAT_TOLERANCES
from netlap_engine.backends.base import Settings
from netlap_engine.errors import UsageError
from netlap_engine.formats import format_named
from netlap_engine.graph import Graph, Node, format_shape
from netlap_engine.inspection import softmax_inputs, without_timing_warning
from netlap_engine.network import Network
from netlap_engine.passes.quantize import is_quantized
from netlap_engine.synthetic import make_inputs
from netlap_engine.verify import pairing
from netlap_engine.weights import Array, Shape, Values

Shapes = dict[str, Shape]

TOLERANCES = {**FLOAT_TOLERANCES, "int8": 2e-1}  # correct kernels reach 0.08 in EfficientNet


@dataclass(frozen=True)
class Case:
    """What both sides are run on, by the first model's names. An input without data is synthetic."""

    shapes: Shapes = field(default_factory=dict)
    data: Mapping[str, Values] = field(default_factory=dict)
    constants: Mapping[str, Values] = field(default_factory=dict)

    @property
    def fixed(self) -> dict[str, Any]:
        return {"input_shapes": self.shapes, "constants": self.constants}


@dataclass(frozen=True)
class Candidate:
    """What is held against the first model on the reference."""

    network: Network
    device: str
    precision: str = "fp32"
    threads: int | None = None


@dataclass(frozen=True)
class Row:
    """A layer of the first model. An error is the largest difference over the largest expected value."""

    layer: str
    type: str
    counterpart: str
    weights: float | None
    output: float | None

    @property
    def worst(self) -> float:
        return max(self.weights or 0.0, self.output or 0.0)


@dataclass(frozen=True)
class Report:
    rows: list[Row]  # the layers that could be compared, in order
    layer_count: int
    unmatched_outputs: list[str]
    settings: Settings
    tolerance: float
    fused: bool  # the rows are of the steps of an ordinary run, since only that diverges

    @property
    def first_divergence(self) -> Row | None:
        return next((row for row in self.rows if row.worst > self.tolerance), None)

    @property
    def agree(self) -> bool:
        return not self.first_divergence and not self.unmatched_outputs


def own_precision(network: Network, case: Case, other: Network) -> str:
    """That of `other`, which may be the network itself."""
    return "int8" if is_quantized(other.graph(**_case_for(other, network, case).fixed)) else "fp32"


def compare(network: Network, case: Case, candidate: Candidate, tolerance: float) -> Report:
    graph, other_case = network.graph(**case.fixed), _case_for(candidate.network, network, case)
    other = candidate.network.graph(**other_case.fixed)
    pairs = pairing.with_itself(graph) if candidate.network is network else pairing.pair(graph, other)
    tensors = pairs.tensors
    if tensors.keys() <= set(graph.inputs):
        raise UsageError("the two models have no layer or output in common")
    inputs = [case.data.get(name, x) for name, x in make_inputs(graph.input_tensors).items()]
    logits = softmax_inputs(replace(graph, outputs=tuple(tensors)))
    wanted = [*tensors, *logits.values()]
    in_int8 = candidate.precision == "int8" and (candidate.network is network or is_quantized(graph))
    baseline = "int8" if in_int8 else "fp32"
    with without_timing_warning():  # the candidate gives it
        runner = network.compile("reference", precision=baseline, outputs=wanted, **case.fixed)
    with runner:
        expected = runner.run(dict(zip(graph.inputs, inputs, strict=True)))
    order = graph.inputs if set(graph.inputs) == set(other.inputs) else other.inputs
    feed = {name: x.reshape(other.shape(name)) for name, x in zip(order, inputs, strict=True)}
    weight_errors: dict[str, float] = {}
    for ours, theirs in pairs.weighted:
        layer = ours.sources[0]
        weight_errors[layer] = max(weight_errors.get(layer, 0.0), _weights_error(ours, theirs))
    unmatched = [name for name in graph.outputs if name not in tensors]

    def measure(names: list[str], fused: bool) -> tuple[Report, set[str]]:
        """The report on these tensors, and the tensors that the candidate's steps made."""
        with candidate.network.compile(
            candidate.device,
            precision=candidate.precision,
            threads=candidate.threads,
            outputs=[tensors[name] for name in names],
            **other_case.fixed,
        ) as runner:
            got = runner.run(feed)
        errors = {name: _error(got[tensors[name]], expected[name]) for name in names}
        for name in errors.keys() & logits.keys():
            errors[name] /= _softmax_gain(expected[logits[name]])
        rows = _rows(graph, tensors, errors, weight_errors)
        report = Report(rows, len(graph.layers), unmatched, runner.settings, tolerance, fused)
        return report, {step.name for step in runner.steps}

    report, _ = measure(list(tensors), fused=False)
    outputs = [name for name in graph.outputs if name in tensors]
    if report.first_divergence or report.settings.device == "reference" or not outputs:
        return report
    # Asking for every tensor kept the layers apart, so the fused kernels have not run yet.
    ordinary, steps = measure(outputs, fused=True)
    if not ordinary.first_divergence:
        return report
    by_step, _ = measure([name for name in tensors if tensors[name] in steps or name in outputs], fused=True)
    return by_step if by_step.first_divergence else ordinary


def _case_for(other: Network, network: Network, case: Case) -> Case:
    """A converted model has lost the inputs that were constants."""
    if other is network:
        return case
    constants = {name: x for name, x in case.constants.items() if name in other.inputs}
    return Case(_shapes_like(network.graph(**case.fixed), other, constants), constants=constants)


def _shapes_like(graph: Graph, other: Network, constants: Collection[str]) -> Shapes:
    """The graph's input shapes for another model, with or without the batch axis that some formats have."""
    shapes = {name: graph.shape(name) for name in graph.inputs}
    others = [name for name in other.inputs if name not in constants]
    if len(others) != len(shapes):
        raise UsageError(f"one model has {len(shapes)} inputs and the other {len(others)}")
    batched, other_batched = (format_named(each.metadata["format"]).has_batch for each in (graph, other))
    if batched and not other_batched:
        if any(shape[:1] != (1,) for shape in shapes.values()):
            raise UsageError(
                f"one of the models takes no batch, as in {'+'.join(map(format_shape, shapes.values()))}"
            )
        shapes = {name: shape[1:] for name, shape in shapes.items()}
    elif other_batched and not batched:
        shapes = {name: (1, *shape) for name, shape in shapes.items()}
    names = shapes if shapes.keys() == set(others) else others
    return dict(zip(names, shapes.values(), strict=True))


def _error(got: Array, expected: Array) -> float:
    if got.size != expected.size:  # a detection layer found other boxes
        return math.inf
    got, expected = (x.ravel() if x.dtype.kind == "f" else x.ravel().astype(float) for x in (got, expected))
    infinite = np.isinf(expected)  # as in a mask; NaN never passes
    if not np.array_equal(got[infinite], expected[infinite]):
        return math.inf
    got, expected = got[~infinite], expected[~infinite]
    with np.errstate(over="ignore"):
        error = float(np.abs(got - expected).max(initial=0)) / (float(np.abs(expected).max(initial=0)) or 1.0)
    return math.inf if math.isnan(error) else error


def _softmax_gain(logits: Array) -> float:
    """A softmax multiplies its input's relative error by up to this, through no fault of its own."""
    return max(1.0, 2 * float(np.abs(logits[np.isfinite(logits)]).max(initial=0)))


def _weights_error(ours: Node, theirs: Node) -> float:
    def load(node: Node, role: str) -> Array:
        weights = node.weights
        return weights[role].load() if role in weights else np.zeros(weights["weight"].shape[0], np.float32)

    return max(_error(load(theirs, role), load(ours, role)) for role in ("weight", "bias"))


def _rows(
    graph: Graph, tensors: Mapping[str, str], errors: Mapping[str, float], weight_errors: Mapping[str, float]
) -> list[Row]:
    compared: dict[str, list[str]] = {}
    for node in graph.nodes:
        if node.name in errors:
            compared.setdefault(node.sources[0], []).append(node.name)
    rows = []
    for layer in graph.layers:
        names, weights = compared.get(layer.name, []), weight_errors.get(layer.name)
        if names or weights is not None:
            output = max((errors[name] for name in names), default=None)
            rows.append(Row(layer.name, layer.type, tensors[names[-1]] if names else "", weights, output))
    return rows
