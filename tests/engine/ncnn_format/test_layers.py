"""Every rule of every layer against stock ncnn: as we read it, and as we write it again."""

import numpy as np
import pytest

import netlap_engine
from netlap_engine.formats.ncnn.layers import LAYERS
from netlap_engine.formats.ncnn.type_indices import BUILT_IN
from tests.engine.graphs import signed_inputs
from tests.engine.ncnn_format.cases import CASES, READ_ONLY, label, param_text
from tests.engine.ncnn_format.oracle import assert_same_tensors, run_stock, seeded_weights, stock_ncnn


def files(folder, case):
    param, weights = folder / "layer.param", folder / "layer.bin"
    param.write_text(param_text(*case))
    weights.write_bytes(seeded_weights(param))
    return param, weights, netlap_engine.load(param, weights.read_bytes())


def inputs_for(graph, case):
    inputs = signed_inputs(graph)
    if case[1].startswith("Embed"):
        return {"in0": np.array([3, 0, 8, 9, -1, 5, 3], np.int32)}
    if case[1].startswith("DetectionOutput"):  # it needs probabilities, and priors that are boxes
        scores = np.exp(inputs["in1"].reshape(-1, 4))
        inputs["in1"] = (scores / scores.sum(1, keepdims=True)).ravel()
        corners, variances = inputs["in2"].reshape(2, -1, 4)
        corners[:, :2] = corners[:, :2] / 8
        corners[:, 2:], variances[:] = corners[:, :2] + 0.5, 0.1
    return inputs


@pytest.mark.parametrize("case", CASES + READ_ONLY, ids=label)
def test_a_layer_computes_what_it_does_in_ncnn_and_so_does_what_we_write_for_it(tmp_path, case):
    param, weights, network = files(tmp_path, case)
    graph = network.graph()
    inputs = inputs_for(graph, case)
    expected = run_stock(param, weights, inputs)
    assert all(values.size and np.isfinite(values).all() for values in expected.values())
    with network.compile("reference") as runner:
        got = runner.run(inputs)
    assert list(got) == list(expected)
    assert_same_tensors(graph, got, expected)

    if case in READ_ONLY:
        with pytest.raises(netlap_engine.UnsupportedError, match="no standard ncnn layer does"):
            network.save(tmp_path / "again.param")
        return
    network.save(tmp_path / "again.param")
    again = run_stock(tmp_path / "again.param", tmp_path / "again.bin", inputs)
    assert again.keys() - inputs.keys() == expected.keys()
    assert_same_tensors(graph, again, expected)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "vulkan"], indirect=True)
@pytest.mark.parametrize("case", CASES + READ_ONLY, ids=label)
def test_a_layer_computes_the_same_on_every_device(tmp_path, case, device):
    param, weights, network = files(tmp_path, case)
    inputs = inputs_for(network.graph(), case)
    with network.compile(device) as runner:
        assert_same_tensors(network.graph(), runner.run(inputs), run_stock(param, weights, inputs))


def test_every_standard_layer_has_a_case():
    tried = {case[1].split()[0] for case in CASES + READ_ONLY} | {"Input", "MemoryData"}
    assert tried == LAYERS.keys() & set(BUILT_IN)


def test_the_type_indices_are_ncnns():
    assert [stock_ncnn().layer_to_index(name) for name in BUILT_IN] == list(range(len(BUILT_IN)))
