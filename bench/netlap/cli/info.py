"""`netlap info`."""

from netlap.cli.console import plain, print_table
from netlap.cli.options import ForkOption, ModelArgument, SizeOption, WeightsOption, open_model


def info(
    model: ModelArgument, weights: WeightsOption = None, fork: ForkOption = None, size: SizeOption = None
) -> None:
    """Show a model's layers with their shapes, parameters and arithmetic."""
    from netlap.shapes import describe_shapes
    from netlap_engine.internal import inspection

    found, network, shapes = open_model(model, weights, fork, size)
    graph = network.graph(input_shapes=shapes)
    costs = inspection.layer_costs(graph)

    def shapes_of(names: tuple[str, ...]) -> str:
        return describe_shapes({name: graph.shape(name) for name in names})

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
    facts = {
        "model": found.name,
        "format": ", ".join(str(graph.metadata[key]) for key in ("format", "fork") if key in graph.metadata),
        "weights": found.weights or network.metadata["weights"],
        "inputs": ", ".join(f"{name} {shapes_of((name,))}" for name in graph.inputs),
        "outputs": ", ".join(f"{name} {shapes_of((name,))}" for name in graph.outputs),
        "layers": len(costs),
        "parameters": f"{sum(cost.parameters for cost in costs):,}",
        "BFLOPs": f"{sum(cost.flops for cost in costs) / 1e9:.3f}",
    }
    print()
    for name, value in facts.items():
        print(f"{name:<12}{plain(value)}")
