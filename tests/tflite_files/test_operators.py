"""Each builtin operator against LiteRT's reference kernels."""

import pytest

from netlap_engine.formats.tflite.model import parse
from netlap_engine.formats.tflite.operators import OPERATORS
from tests.tflite_files.cases import EXACT, QUANTIZED
from tests.tflite_files.models import Model, assert_agrees, assert_same, op, options, run, run_in_litert, x

pytestmark = pytest.mark.filterwarnings("ignore:.*computed in float")
DEVICES = ["reference", pytest.param("cpu", marks=pytest.mark.slow)]


def types_in(model):
    return [
        operation.type for subgraph in parse(memoryview(bytes(model))) for operation in subgraph.operations
    ]


def name(model):
    return types_in(model)[-1]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", EXACT, ids=name)
def test_an_operator_computes_what_litert_does(model, device):
    assert_agrees(model, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("model", QUANTIZED, ids=name)
def test_a_quantised_operator_is_within_one_code(model, device):
    assert_agrees(model, device, codes=1)


def test_response_normalisation_is_that_of_the_kernel_that_litert_ships():
    """Its reference kernel leaves out the last neighbour, unlike TensorFlow and LiteRT's usual one."""
    table = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.7)
    model = Model(op("LOCAL_RESPONSE_NORMALIZATION", x(1, 2, 3, 7), options=table))
    assert_same(run(model), run_in_litert(bytes(model), model.inputs, usual_kernels=True))


def test_every_builtin_operator_has_a_case():
    tested_elsewhere = {
        "DENSIFY",
        "LOCAL_RESPONSE_NORMALIZATION",
        "NON_MAX_SUPPRESSION_V4",
        "NON_MAX_SUPPRESSION_V5",
    }
    assert set(filter(str.isupper, OPERATORS)) - tested_elsewhere == {
        kind for model in EXACT + QUANTIZED for kind in types_in(model)
    }
