"""Param and weights files in every form, good and bad."""

import random
import re
import struct

import numpy as np
import pytest

import netlap_engine
from netlap_engine import ModelError, NetlapWarning, UnsupportedError, UsageError
from tests.engine.graphs import assert_close, reference_outputs, signed_inputs
from tests.engine.ncnn_format.cases import CASES, as_binary, param_text
from tests.engine.ncnn_format.oracle import run_stock
from tests.fuzz.mutations import Outcomes, run_on_the_reference

SMALL = """\
7767517
4 4
Input data 0 1 data 0=5 1=4 2=3
Convolution conv 1 1 data conv 0=3 1=1 5=1 6=9 9=2 -23310=1,0.25
Pooling pool 1 1 conv pool 0=1 4=1
InnerProduct fc 1 1 pool out 0=1 1=1 2=3
"""
FILTERS, BIAS = np.arange(-4, 5, dtype="<f4") / 4, np.array([0.5, -1, 2], "<f4")
TABLE = np.arange(-100, 156, dtype="<f4") / 4
ENCODINGS = {
    "float32": lambda values: struct.pack("<I", 0) + values.tobytes(),
    "float32 with a tag": lambda values: struct.pack("<I", 0x0002C056) + values.tobytes(),
    "float16": lambda values: struct.pack("<I", 0x01306B47) + values.astype("<f2").tobytes() + bytes(2),
    "table": lambda values: (
        b"\1\0\0\0" + TABLE.tobytes() + bytes(np.uint8(values * 4 + 100)) + bytes(-len(values) % 4)
    ),
}


def weights(encoding="float32"):
    return ENCODINGS[encoding](FILTERS) + BIAS.tobytes() + ENCODINGS[encoding](BIAS) + BIAS[:1].tobytes()


def result(network):
    graph = network.graph()
    (output,) = reference_outputs(graph, signed_inputs(graph)).values()
    return output


@pytest.fixture
def small(tmp_path):
    folder = tmp_path / "我的 models"
    folder.mkdir()
    (folder / "net.param").write_text(SMALL)
    (folder / "net.bin").write_bytes(weights())
    return folder / "net.param", folder / "net.bin"


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_of_weights_matches_ncnn(small, encoding):
    small[1].write_bytes(weights(encoding))
    network = netlap_engine.load(*small)
    assert_close(result(network), run_stock(*small, signed_inputs(network.graph()))["out"])
    assert result(network) == result(netlap_engine.load(SMALL.encode(), weights()))


@pytest.mark.parametrize("kind", [bytes, bytearray, memoryview])
def test_either_file_may_come_from_memory(small, kind):
    expected = result(netlap_engine.load(*small))
    assert result(netlap_engine.load(kind(SMALL.encode()), small[1])) == expected
    assert result(netlap_engine.load(small[0], kind(weights()))) == expected


def test_changing_a_buffer_after_loading_changes_nothing():
    buffer = bytearray(weights())
    network = netlap_engine.load(SMALL.encode(), buffer)
    expected = result(network)
    buffer[4:40] = bytes(36)
    assert result(network) == expected


def test_a_binary_param_means_what_its_text_does():
    for case in CASES:
        text = param_text(*case)
        ours, theirs = (netlap_engine.load(data).graph() for data in (text.encode(), as_binary(text)))
        inputs = [np.abs(x) for x in signed_inputs(ours).values()]
        got, expected = (
            reference_outputs(g, dict(zip(g.inputs, inputs, strict=True))) for g in (theirs, ours)
        )
        assert_close(
            *(np.concatenate([x.ravel() for x in each.values()]) for each in (got, expected)), label=case[1]
        )


def test_the_public_binary_param_equals_its_text_despite_its_reversed_input(shared):
    text = netlap_engine.load(shared / "models/ncnn/binary/squeezenet_v1.1.param").graph()
    with pytest.warns(NetlapWarning, match="c, h, w"):
        binary = netlap_engine.load(shared / "models/ncnn/binary/squeezenet_v1.1.param.bin").graph()
    assert binary.inputs == ("blob_0",)
    assert [(n.op, binary.shape(n.name)) for n in binary.nodes] == [
        (n.op, text.shape(n.name)) for n in text.nodes
    ]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "data",
    [
        SMALL.replace("\n", "\r\n").encode(),
        SMALL.encode("utf-8-sig"),
        SMALL.encode("utf-16"),
        SMALL.encode("utf-16-be"),
        SMALL.replace(" ", " \t").rstrip().encode(),
        ("\n# mine\n" + SMALL.replace("\n", " # a note 3=x\n\n")).encode(),
        SMALL.replace("-23310=1,0.25", "10=0.25f,").encode(),
        SMALL.replace("-23310=1,0.25", "-23310=1,1048576000 31=3 -23330=4,3,9,9,9 25=0").encode(),
        SMALL.replace("0=5 1=4 2=3", "-23330=4,3,5,4,3").encode(),
        SMALL.replace("0=5 1=4 2=3", "-23330=5,3,5,4,1,3").encode(),
        SMALL.replace("Pooling pool", "Pooling conv").encode(),
    ],
)
def test_a_param_as_people_have_it_gives_the_same_result(small, data):
    expected = result(netlap_engine.load(*small))
    small[0].write_bytes(data)
    assert result(netlap_engine.load(*small)) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("4 4", "3 4", "only the 3 layers"), ("4=1", "4=0 4=1", "parameter 4 is given twice")],
)
def test_what_ncnn_passes_over_in_silence_gets_a_warning(old, new, message):
    with pytest.warns(NetlapWarning, match=message):
        netlap_engine.load(SMALL.replace(old, new).encode())


def test_an_input_without_a_shape_needs_one():
    network = netlap_engine.load(SMALL.replace(" 0=5 1=4 2=3", "").encode())
    with pytest.raises(UsageError, match="does not state the shape of its input 'data'; give it with --size"):
        network.graph()
    assert network.graph(input_shapes={"data": (3, 8, 9)}).shape("conv") == (3, 8, 9)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7767517", "776751", ":1: not an ncnn param"),
        ("4 4", "4", ":2: expected the number of layers"),
        ("4 4", "5 5", ":2: 5 layers are announced but 4 follow"),
        ("4 4", "999999999 5", ":2: the layer count is 999999999"),
        ("1 1 conv pool", "1 1 out pool", r":5: pool \[Pooling\]: no earlier layer makes the tensor 'out'"),
        ("1 1 conv pool", "1 1 conv conv", ":5: .* two tensors are named 'conv'"),
        ("1 1 conv pool", "1 1 pool", ":5: 2 blob names are announced, but fewer follow"),
        ("1 1 conv pool", "2 1 conv conv pool", ":5: .* cannot have 2 inputs"),
        ("6=9", "6=9 3=0", r":4: conv \[Convolution\]: the stride \(parameter 3\) is 0"),
        ("6=9", "6=9 4=-1", ":4: .* padding is -1"),
        ("0=3 1=1", "0=-3 1=1", ":4: .* the output count .* is -3"),
        ("6=9", "6=12", ":4: .* 12 weights, but 3 filters for an input of 3 channels need 9"),
        ("6=9", "6=9.5", ":4: .* parameter 6 must be a whole number"),
        ("6=9", "6=9x", ":4: cannot read '6=9x'"),
        ("6=9", "6=9 32=1", ":4: .* an id is in 0..31"),
        ("=1,0.25", "=2,0.25", ":4: .* 2 items are announced but 1 follow"),
        (" -23310=1,0.25", "", ":4: .* leaky activation needs 1 numbers"),
        ("0=5 1=4", "0=99999 1=99999", ":3: .* over the limit"),
    ],
)
def test_a_fault_is_reported_with_its_file_and_line(small, old, new, message):
    small[0].write_text(SMALL.replace(old, new))
    with pytest.raises(ModelError, match=re.escape(str(small[0])) + message):
        netlap_engine.load(small[0])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (weights()[:-4], r":6: fc \[InnerProduct\]: .*net.bin ends in this layer"),
        (b"", r":4: conv .*net.bin ends in this layer, after 0 bytes"),
        (weights() + bytes(4), "76 bytes, but net.param needs 72"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ],
)
def test_the_wrong_weights_are_refused(small, data, message):
    small[1].write_bytes(data)
    with pytest.raises(ModelError, match=message):
        netlap_engine.load(*small)


def test_swapped_files_are_named_as_such(small):
    with pytest.raises(ModelError, match=r"name the \.param as the model"):
        netlap_engine.load(*small[::-1])
    with pytest.raises(ModelError, match="swapped"):
        netlap_engine.load(weights(), SMALL.encode())


def test_one_error_lists_all_that_is_unsupported():
    text = SMALL.replace("Pooling", "LSTM").replace("InnerProduct", "Mine").replace("6=9", "6=9 19=1")
    listed = r"parameter 19 of Convolution \(line 4\), parameter 4 of LSTM \(line 5\), Mine \(line 6\)$"
    with pytest.raises(UnsupportedError, match=listed):
        netlap_engine.load(text.encode())


def test_a_noop_keeps_the_work_behind_all_its_inputs(shared):
    network = netlap_engine.load(shared / "models/ncnn/yolo-fastestv2.param")
    with network.compile("reference") as runner:
        assert len(runner.steps) == len(network.graph().nodes)


def test_darknets_shortcut_scales_only_where_the_layers_overlap():
    graph = netlap_engine.load(
        param_text([(1, 4, 4), (2, 2, 2)], "DarknetShortcut 0=2.0 1=0.5").encode()
    ).graph()
    source = np.arange(16, dtype=np.float32).reshape(1, 4, 4)
    got = reference_outputs(graph, {"in0": source, "in1": np.ones((2, 2, 2), np.float32)})["out0"]
    assert got.tolist() == [[[2, 3], [6, 7]], [[1, 1], [1, 1]]]


def damaged(text, chance):
    """The text with a few numbers or ids changed, or words dropped."""
    words = re.split(r"([ =,\n])", text)
    odd = ["0", "-1", "-233", "1", "2", "3", "7", "31", "0.5", "1e39", "-1e-44", "2147483647", "x", "", "1,2"]
    for _ in range(chance.randint(1, 3)):
        words[chance.randrange(6, len(words), 2)] = chance.choice(odd)
    return "".join(words).rstrip() + chance.choice(["", f" {chance.randrange(22)}={chance.choice(odd)}"])


@pytest.mark.parametrize("rounds", [10, pytest.param(300, marks=pytest.mark.slow)])
def test_a_damaged_param_runs_or_is_refused_but_never_crashes(rounds):
    chance, outcomes = random.Random(rounds), Outcomes()
    extra = [([(1, 4, 4), (2, 2, 2)], "DarknetShortcut 0=2.0"), ([(28,)], "Yolov1Detection 0=2 1=2 2=1")]
    extra.append(([(7, 2, 2)], "Yolov3Detection 0=2 1=1 5=8 6=8 7=1.0,2.0"))
    for case in (CASES + extra) * rounds:
        data = damaged(param_text(*case), chance).encode()
        if chance.random() < 0.1 and case not in extra:
            data = bytearray(as_binary(param_text(*case)))
            data[chance.randrange(4, len(data))] = chance.choice([0, 1, 127, 255])
        with outcomes.of(data):
            run_on_the_reference(netlap_engine.load(data).graph())
    outcomes.assert_mixed()
