"""`netlap info`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from netlap.cli.console import plain, print_table, warn
from netlap.cli.options import InputOptions, ModelArgument

if TYPE_CHECKING:
    from netlap.measure.planning.subjects import Subject
    from netlap_engine import Graph
    from netlap_engine.internal import formats


def info(model: ModelArgument, options: InputOptions) -> None:
    """Show a model's inputs and outputs, and its layers with their shapes, parameters and arithmetic."""
    from netlap.measure.engines.own import load_network
    from netlap_engine import UnsupportedError

    subject = options.subject(model)
    workload, obstacle = subject.workload, subject.obstacle("netlap")
    if obstacle is None:
        network = load_network(workload)
        _print_graph(subject, network.graph(input_shapes=workload.input_shapes, constants=workload.constants))
    elif isinstance(obstacle, UnsupportedError) or (
        subject.unfit and not (options.size or options.shape or options.input)
    ):
        _print_declared(subject)
        warn(f"its layers are not shown: {obstacle}")
    else:
        raise obstacle


def _print_declared(subject: Subject) -> None:
    from dataclasses import replace

    shapes = subject.workload.input_shapes
    inputs = (replace(port, shape=shapes.get(port.name, port.shape)) for port in subject.info.inputs)
    ports = {"inputs": _described(inputs), "outputs": _described(subject.info.outputs)}
    _print_facts({"model": subject.name, "format": subject.format.name, **ports})


def _print_graph(subject: Subject, graph: Graph) -> None:
    from netlap.shapes import describe_shapes
    from netlap_engine.internal import formats, inspection

    def shapes_of(names: tuple[str, ...]) -> str:
        return describe_shapes({name: graph.shape(name) for name in names})

    def ports(names: tuple[str, ...]) -> str:
        return _described(formats.Port(name, graph.dtype(name), graph.shape(name)) for name in names)

    costs = inspection.layer_costs(graph)
    header = ("layer", "type", "input", "output", "parameters", "BFLOPs")
    rows = [
        (
            cost.name,
            cost.type,
            shapes_of(cost.inputs),
            shapes_of(cost.outputs),
            f"{cost.parameters:,}" if cost.parameters else "",
            f"{cost.flops / 1e9:.3f}" if cost.flops else "",
        )
        for cost in costs
    ]
    print_table(header, rows, right=header[4:])
    print()
    constants = ", ".join(f"{name} = {value.item()}" for name, value in subject.workload.constants.items())
    _print_facts(
        {
            "model": subject.name,
            "format": ", ".join(filter(None, (subject.facts.format, subject.facts.fork))),
            "weights": subject.workload.weights or subject.facts.weights,
            "inputs": ports(graph.inputs),
            **({"constants": constants} if constants else {}),
            "outputs": ports(graph.outputs),
            "layers": len(costs),
            "parameters": f"{subject.facts.parameters:,}",
            "BFLOPs": f"{(subject.facts.flops or 0) / 1e9:.3f}",
        }
    )


def _described(ports: Iterable[formats.Port]) -> str:
    from netlap.shapes import format_shape

    def one(port: formats.Port) -> str:
        shape = "?" if port.shape is None else format_shape(port.shape)
        if any(isinstance(axis, str) for axis in port.shape or ()):
            shape = f"[{', '.join(str(axis or '?') for axis in port.shape or ())}]"
        return f"{port.name} {shape}" + f" {port.dtype}" * (port.dtype != "float32")

    return ", ".join(map(one, ports))


def _print_facts(facts: Mapping[str, object]) -> None:
    for name, value in facts.items():
        print(f"{name:<12}{plain(value)}")
