"""Small cases of every operator, which tests run on each back end and through the ONNX writer.

Each module here has EXAMPLES, a list of (operator, operands, weights by role). An operand or a weight is
a shape, for random values, or an array.
"""

import importlib
import pkgutil

import numpy as np
import pytest

from netlap_engine.weights import Unset, as_weight
from tests.engine.graphs import Sketch, signed_inputs

_MODULES = [importlib.import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
EXAMPLES = sorted((each for module in _MODULES for each in module.EXAMPLES), key=lambda each: repr(each[0]))


def each_example(wanted=lambda op: True):
    chosen = [each for each in EXAMPLES if wanted(each[0])]
    return pytest.mark.parametrize("example", chosen, ids=lambda example: repr(example[0]))


def graph_and_inputs(example):
    """A graph of that one node, named y."""
    op, operands, weights = example
    sketch, given = Sketch(), {}
    for index, operand in enumerate(operands):
        if isinstance(operand, np.ndarray):
            given[sketch.input(f"x{index}", operand.shape, operand.dtype.name)] = operand
        else:
            sketch.input(f"x{index}", operand)
    weights = {role: as_weight(x) if isinstance(x, np.ndarray) else Unset(x) for role, x in weights.items()}
    names = [f"x{index}" for index in range(len(operands))]
    graph = sketch.done(sketch.add(op, *names, weights=weights, name="y"))
    return graph, {name: given.get(name, 3 * x) for name, x in signed_inputs(graph).items()}
