"""A cfg's input. It declares no outputs: only its graph tells those."""

import warnings
from pathlib import Path

from netlap_engine.formats.darknet import cfg, tree
from netlap_engine.formats.darknet.context import INPUT
from netlap_engine.formats.info import ModelInfo, Port

_AXES = ("channels", "height", "width")


def describe(path: Path) -> ModelInfo:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # loading it gives them
        net, sections = cfg.parse(path)
        with net.blame("[net]"):
            shape = tuple(net.positive(key, 0) if key in net else None for key in _AXES)
            if "inputs" in net and not any(shape):
                shape = (net.positive("inputs", 0), 1, 1)
    trees = []
    for section in (each for each in sections if each.kind in ("softmax", "region")):
        with section.blame(f"[{section.kind}]"):
            trees.append(tree.file_of(section))
    return ModelInfo((Port(INPUT, "float32", shape),), (), tuple(filter(None, trees)))
