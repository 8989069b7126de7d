"""A cfg's input and outputs. It declares no outputs, so they come from its graph, without weights."""

from pathlib import Path

from netlap_engine.formats.darknet.reader import DarknetSource
from netlap_engine.formats.info import ModelInfo, Port


def describe(path: Path, fork: str | None) -> ModelInfo:
    graph = DarknetSource(path, None, fork).build({})
    inputs, outputs = (
        tuple(Port(name, graph.tensors[name].dtype, graph.shape(name)) for name in names)
        for names in (graph.inputs, graph.outputs)
    )
    return ModelInfo(inputs, outputs)
