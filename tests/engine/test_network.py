"""The engine's public interface, as a program would use it."""

import gc
import tracemalloc

import numpy as np
import pytest

import netlap_engine
from netlap_engine import StopRun, UnsupportedError, UsageError
from netlap_engine.backends.cpu import memory
from netlap_engine.weights import Stored
from tests.engine.graphs import assert_close

CFG = """[net]
channels=3
height=12
width=10
[convolutional]
batch_normalize=1
filters=16
size=3
pad=1
activation=leaky
[convolutional]
filters=16
activation=linear
[shortcut]
from=0
activation=relu
[maxpool]
size=2
stride=2
"""


@pytest.fixture
def files(tmp_path):
    (tmp_path / "a.cfg").write_text(CFG)
    values = np.random.default_rng(0).uniform(0.1, 1, 4 * 16 + 16 * 27 + 16 + 16 * 16).astype("<f4")
    (tmp_path / "a.weights").write_bytes(np.array([0, 2, 0, 0, 0], "<i4").tobytes() + values.tobytes())
    return tmp_path / "a.cfg", tmp_path / "a.weights"


@pytest.fixture
def net(files):
    return netlap_engine.load(files[0])


@pytest.fixture
def reads(monkeypatch):
    """Grows whenever values are read from a weights file."""
    calls, rows = [], Stored.rows
    monkeypatch.setattr(Stored, "rows", lambda *arguments: calls.append(1) or rows(*arguments))
    return calls


def test_any_real_array_of_the_right_shape_is_taken_and_outputs_are_the_callers(net):
    with net.compile() as runner:
        x = runner.synthetic_inputs()["data"]
        first = runner.run(x)["layer_3"]
        for same in (x.astype(np.float64), np.asfortranarray(x), x.tolist(), {"data": x.astype(">f4")}):
            assert np.array_equal(runner.run(same)["layer_3"], first)
        kept = first.copy()
        runner.run(x * 2)
        assert np.array_equal(first, kept)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (np.zeros((12, 10, 3)), "must have shape 3x12x10, not 12x10x3"),
        ({"image": np.zeros((3, 12, 10))}, "the inputs are data, but got image"),
        (np.zeros((3, 12, 10), complex), "real numbers"),
    ],
)
def test_wrong_inputs_never_reach_a_kernel(net, inputs, message):
    with net.compile() as runner, pytest.raises(UsageError, match=message):
        runner.run(inputs)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"device": "cpus"}, UsageError, "did you mean 'cpu'"),
        ({"precision": "fp23"}, UsageError, "did you mean 'fp32'"),
        ({"device": "reference", "precision": "bf16"}, UnsupportedError, "fp32 or int8, not bf16"),
        ({"outputs": [0]}, UsageError, "no tensor 0"),
        ({"outputs": iter([])}, UsageError, "one or more"),
        ({"input_shapes": (3, 8, 8)}, UsageError, "must be like {'data': shape}"),
        ({"threads": 0}, UsageError, "1 or more"),
        ({"threads": 1.5}, UsageError, "whole numbers"),
        ({"cpus": []}, UsageError, "no CPU"),
        ({"outputs": ["layer_33"]}, UsageError, "did you mean 'layer_3'"),
        ({"input_shapes": {"date": (3, 8, 8)}}, UsageError, "did you mean 'data'"),
        ({"input_shapes": {"data": (8, 8)}}, UsageError, "channels x height x width"),
    ],
)
def test_wrong_arguments_are_named(net, options, error, message):
    with pytest.raises(error, match=message):
        net.compile(**options)


@pytest.mark.filterwarnings("error::netlap_engine.NetlapWarning")  # calibrating would warn
@pytest.mark.parametrize(
    ("name", "message"), [("b.param", r"b\.bin already exists"), ("no/b.onnx", "no folder")]
)
def test_a_bad_destination_is_refused_before_calibrating(net, tmp_path, name, message):
    (tmp_path / "b.bin").touch()
    with pytest.raises(UsageError, match=message):
        net.save(tmp_path / name, precision="int8")


def test_a_closed_runner_says_so(net):
    runner = net.compile()
    runner.close()
    runner.close()
    with pytest.raises(UsageError, match="closed"):
        runner.run(runner.synthetic_inputs())


def test_an_intermediate_output_computes_only_what_it_needs(net):
    with net.compile(outputs=["layer_0"], input_shapes={"data": (3, 7, 20)}) as runner:
        assert {source for step in runner.steps for source in step.sources} == {"layer_0"}
        assert runner.run(runner.synthetic_inputs())["layer_0"].shape == (16, 7, 20)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_callbacks_see_every_layer_and_its_tensors(net, device):
    before, after = [], []
    with net.compile(device, before_layer=before.append, after_layer=after.append) as runner:
        x = runner.synthetic_inputs()
        outputs = runner.run(x)
    with net.compile("reference", outputs=[f"layer_{i}" for i in range(4)]) as runner:
        expected = runner.run(x)
    assert [(event.name, event.type, list(event.inputs), event.outputs) for event in before] == [
        ("layer_0", "convolutional", ["data"], {}),
        ("layer_1", "convolutional", ["layer_0"], {}),
        ("layer_2", "shortcut", ["layer_1", "layer_0"], {}),
        ("layer_3", "maxpool", ["layer_2"], {}),
    ]
    assert after[1].flops == 2 * 16 * 16 * 120
    for event, name in zip(after, expected, strict=True):
        assert_close(event.outputs[name], expected[name])
    assert_close(outputs["layer_3"], expected["layer_3"])


def test_a_callback_can_stop_the_run(net):
    ran = []

    def stop_at_the_shortcut(event):
        if event.type == "shortcut":
            raise StopRun

    options = {"outputs": ["layer_0", "layer_3"], "after_layer": lambda event: ran.append(event.name)}
    with net.compile(before_layer=stop_at_the_shortcut, **options) as runner:
        assert list(runner.run(runner.synthetic_inputs())) == ["layer_0"]
    assert ran == ["layer_0", "layer_1"]


def test_runners_other_shapes_and_networks_of_one_file_share_packed_weights(files, reads):
    net = netlap_engine.load(*files)
    with net.compile(threads=1):
        assert reads
        reads.clear()
        netlap_engine.load(*files).compile(threads=2).close()
    net.compile(input_shapes={"data": (3, 24, 10)}).close()
    assert not reads


def test_weights_can_be_preloaded_and_released(files, reads):
    net = netlap_engine.load(*files)
    assert not reads
    net.preload(threads=1).result(60)
    held = len(memory._packed)
    net.compile("reference").close()
    reads.clear()
    net.compile(threads=1).close()
    assert not reads
    net.release()
    gc.collect()
    assert len(memory._packed) < held
    net.compile(threads=1).close()
    assert reads
    with pytest.raises(UsageError, match="1 or more"):
        net.preload(threads=0).result(60)


def test_a_large_layer_is_never_held_whole_beside_its_packed_copy(tmp_path):
    (tmp_path / "big.cfg").write_text("[net]\ninputs=8192\n[connected]\noutput=4096\nbatch_normalize=1\n")
    net = netlap_engine.load(tmp_path / "big.cfg")
    tracemalloc.start()  # sees NumPy's arrays, but not the mapping that holds the packed weights
    try:
        with net.compile(threads=1) as runner:
            assert tracemalloc.get_traced_memory()[1] < runner.settings.details["weight_bytes"] / 4
    finally:
        tracemalloc.stop()


def test_no_layer_may_read_boxes_whose_number_varies():
    param = b"""7767517
3 3
Input data 0 1 data 0=4 1=4 2=6
YoloDetectionOutput det 1 1 data det 0=1 1=1 2=0.99 3=0.45 -23304=2,1.0,1.0
ReLU out 1 1 det out
"""
    with pytest.raises(UnsupportedError, match="whose number varies"):
        netlap_engine.load(param)
