"""The onnx package's own case for each operator, with odd attributes, shapes and constants."""

import numpy as np
import onnx
import pytest

import netlap_engine
from netlap_engine.formats.onnx.reading import operators  # noqa: F401 - fills the registry
from netlap_engine.formats.onnx.reading.registry import FOLDED, TRANSLATED
from tests.fuzz.mutations import Outcomes, seeds
from tests.fuzz.test_models import run_between_guards
from tests.onnx_files.node_cases import array, cases

INTEGERS = [0, 0, 1, 1, 2, 3, 5, -1, -1, -2, -7, 40_000, 2**31, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.3, 2.5, 1e-40, 1e38, np.inf, np.nan]


def damaged_list(values, odd, chance):
    values = list(values)
    at = chance.randint(0, max(len(values) - 1, 0))
    values[at : at + chance.choice([0, 1, 1, 1])] = [chance.choice(odd)] * chance.choice([0, 1, 1, 1])
    return values


def damaged_array(array, chance):
    if chance.random() < 0.5:
        return np.resize(array, damaged_list(array.shape, [0, 1, 2, 3, 7], chance))
    array = array.copy()
    if array.size:
        odd = np.array(chance.choice(FLOATS if array.dtype.kind == "f" else INTEGERS))
        array.flat[chance.randrange(array.size)] = odd.astype(array.dtype)
    return array


def damage(attribute, chance):
    if attribute.type == attribute.INTS:
        attribute.ints[:] = damaged_list(attribute.ints, INTEGERS, chance)
    elif attribute.type == attribute.INT:
        attribute.i = chance.choice(INTEGERS)
    elif attribute.type == attribute.FLOAT:
        attribute.f = chance.choice(FLOATS)
    elif attribute.type == attribute.STRING:
        attribute.s = chance.choice([b"", b"\xff", b"SAME_LOWER", b"linear", b"edge"])


def damaged_model(case, chance):
    """Its first input is given at run time, or is a constant like the others."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, values = model.graph, [*map(array, case.data_sets[0][0])]
    for _ in range(chance.randint(1, 2)):
        at = chance.randrange(len(values) + len(graph.node[0].attribute))
        if at < len(values):
            values[at] = damaged_array(values[at], chance)
        else:
            damage(graph.node[0].attribute[at - len(values)], chance)
    names, fed = [each.name for each in graph.input], int(chance.random() < 0.75 and bool(values))
    del graph.input[:]
    for name, value in list(zip(names, values, strict=True))[:fed]:
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, kind, value.shape))
    graph.initializer.extend(map(onnx.numpy_helper.from_array, values[fed:], names[fed:]))
    return model, f"{case.name}: {graph.node[0].attribute} of {[(x.shape, x.flat[:8]) for x in values]}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_operator_runs_or_refuses():
    def is_plain(case):
        return all(x.dtype.kind in "fiub" and x.size < 10_000 for x in map(array, case.data_sets[0][0]))

    single = [case for case in cases() if len(case.model.graph.node) == 1 and is_plain(case)]
    by_type = (
        [case for case in single if case.model.graph.node[0].op_type == name]
        for name in sorted({*TRANSLATED, *FOLDED})
    )
    usable, outcomes = [each for each in by_type if each], Outcomes()
    for chance in seeds(2000):
        model, description = damaged_model(chance.choice(chance.choice(usable)), chance)
        with outcomes.of(description):
            run_between_guards(netlap_engine.load(model.SerializeToString()).graph())
    outcomes.assert_mixed()
