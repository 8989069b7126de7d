"""The rows of a report: which results did the same work, and what to call it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import netlap_engine
from netlap import zoo
from netlap.report.words import printable
from netlap.results.summary import Result
from netlap.shapes import describe_shapes

USUAL_PRECISION = "fp32"
_REASONS = {
    "input size": "input_shape",
    "model hash": "hash",
    "precision": "precision",
    "pace": "pace",
    "data": "inputs",
}


class Work(NamedTuple):
    """Times are comparable only if all of this is the same. None is what a log does not say."""

    model: str
    input_shape: str | None
    hash: str | None
    precision: str
    pace: float | None
    inputs: str | None = None


@dataclass(eq=False)
class Network:
    work: Work
    label: str = ""
    in_any_precision: str = ""  # the label that it shares with its other precisions
    differs_by: list[str] = field(default_factory=list)  # from the other rows of its model


def assign_networks(results: Sequence[Result]) -> list[Network]:
    """The row of each result."""
    zoo_hashes: dict[str, str | None] = {}
    for result in results:
        if result.deciding.model.in_zoo and not result.imported:
            zoo_hashes.setdefault(result.cell.model, result.deciding.model.hash)
    works = [_work(result, zoo_hashes) for result in results]
    networks = {work: Network(work) for work in works}
    variants = defaultdict(list)
    for network in networks.values():
        variants[network.work.model].append(network)
    for of_model in variants.values():
        _label(of_model)
    return [networks[work] for work in works]


def _work(result: Result, zoo_hashes: dict[str, str | None]) -> Work:
    """An imported zoo network goes beside the measured one, at the size that its program runs it at."""
    cell, facts = result.cell, result.deciding.model
    shape, digest = cell.input_shape, facts.hash
    if result.imported and facts.in_zoo:
        shape, digest = shape or _own_shape(cell.model), zoo_hashes.get(cell.model)
    return Work(cell.model, shape, digest, cell.precision or USUAL_PRECISION, cell.pace, cell.inputs)


@cache
def _own_shape(model: str) -> str | None:
    if not any(model in members for members in zoo.groups().values()):
        return None
    graph = netlap_engine.load(zoo.path(model)).graph()
    return describe_shapes({name: graph.shape(name) for name in graph.inputs})


def _label(variants: Sequence[Network]) -> None:
    works = [network.work for network in variants]
    differs_by = [why for why, name in _REASONS.items() if len({getattr(work, name) for work in works}) > 1]
    for network, work in zip(variants, works, strict=True):
        parts = [work.model]
        if "input size" in differs_by:
            parts.append(work.input_shape or "(size not stated)")
        precision_at = len(parts)
        if work.pace:
            parts.append(f"at {work.pace:g} fps")
        if "data" in differs_by and work.inputs:
            parts.append(f"on data {work.inputs[:6]}")
        if "model hash" in differs_by and work.hash:
            parts.append(f"#{work.hash[:6]}")
        network.in_any_precision = printable(" ".join(parts))
        if work.precision != USUAL_PRECISION:
            parts.insert(precision_at, work.precision)
        network.label, network.differs_by = printable(" ".join(parts)), differs_by
