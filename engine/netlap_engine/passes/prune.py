"""Passes that remove nodes."""

from dataclasses import replace

from netlap_engine import ops
from netlap_engine.graph import Graph


def remove_dead(graph: Graph) -> Graph:
    """Keep only what the outputs need."""
    needed = set(graph.outputs)
    for node in reversed(graph.nodes):
        if node.name in needed:
            needed.update(node.reads)
    return graph.with_nodes(node for node in graph.nodes if node.name in needed)


def remove_identities(graph: Graph) -> Graph:
    """Read through every Identity. One that is an output stays, since it carries the output's name."""
    original: dict[str, str] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(original.get(name, name) for name in node.inputs)
        if isinstance(node.op, ops.Identity) and node.name not in graph.outputs:
            original[node.name] = inputs[0]
        else:
            residual = node.epilogue.residual
            epilogue = replace(node.epilogue, residual=residual and original.get(residual, residual))
            nodes.append(replace(node, inputs=inputs, epilogue=epilogue))
    return graph.with_nodes(nodes)
