"""`netlap zoo`."""

from netlap.cli.console import print_table, say


def zoo() -> None:
    """List the networks that ship with netlap."""
    import netlap_engine
    from netlap.shapes import describe_shapes
    from netlap.zoo import ambiguities, groups, resolve
    from netlap_engine.internal import inspection

    rows = []
    for group in groups():
        for model in resolve([group]):
            graph = netlap_engine.load(model.path).graph()
            costs = inspection.layer_costs(graph)
            rows.append(
                (
                    model.name,
                    group,
                    describe_shapes({name: graph.shape(name) for name in graph.inputs}),
                    len(costs),
                    f"{sum(cost.parameters for cost in costs):,}",
                    f"{sum(cost.flops for cost in costs) / 1e9:.3f}",
                )
            )
    header = ("model", "group", "input", "layers", "parameters", "BFLOPs")
    print_table(header, rows, right=header[3:])
    for note in ambiguities(groups()):
        say(f"note: to `netlap run`, {note}")
