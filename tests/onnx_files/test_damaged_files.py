"""Files that are cut short, corrupt, or point at other files."""

import random

import onnx
import pytest

import netlap_engine
from netlap_engine import ModelError
from tests.fuzz.mutations import Outcomes, damaged_bytes, run_on_the_reference
from tests.onnx_files.models import assert_agrees_with_onnxruntime, make_model

VARIED = """
    p = Pad<mode="reflect">(x, pads) c = Conv<strides=[2,1], group=2>(p, w, b)
    d = ConvTranspose<strides=[2,2]>(c, w)
    m = AveragePool<kernel_shape=[2,2], ceil_mode=1>(d) r = Resize<mode="linear">(m, , , sizes) s = Shape(r)
    g = Gather(s, two) to = Concat<axis=0>(rest, g) f = Reshape(r, to) a, e = Split<axis=0>(f)
    n = LayerNormalization(a, b, b) t = Transpose<perm=[1,0]>(e) q = MatMul(n, t) u = Softmax<axis=1>(q)
    k = Slice(u, two, rest) i = Tile(k, times) z = Expand(i, one) v = Sigmoid(z) o = Mul(z, v)
    y = ReduceMean<axes=[1], keepdims=0>(o)"""
CONSTANTS = {
    "pads": [0, 0, 1, 1, 0, 0, 1, 1],
    "w": (4, 2, 2, 2),
    "b": (4,),
    "sizes": [1, 2, 4, 6],
    "two": [2],
    "rest": [-1],
    "times": [1, 2],
    "one": [1],
}


def conv_model():
    return make_model("y = Conv(x, w, b)", w=(5, 4, 3, 3), b=(5,))


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in a file beside it, in a folder with an awkward name."""
    path = tmp_path / "my 模型" / "a.onnx"
    path.parent.mkdir()
    onnx.save(conv_model(), path, save_as_external_data=True, location="a.data", size_threshold=0)
    return path


def relocate(path, **entries):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read(external):
    assert_agrees_with_onnxruntime(conv_model(), netlap_engine.load(external))


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_models_folder_is_refused(way, external, tmp_path):
    outside = tmp_path / "outside.data"
    outside.write_bytes(external.with_name("a.data").read_bytes())
    external.with_name("link.data").symlink_to(outside)
    relocate(
        external, location={"relative": "../outside.data", "absolute": str(outside), "link": "link.data"}[way]
    )
    with pytest.raises(ModelError, match="outside the model's folder"):
        netlap_engine.load(external)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "gone.data"}, "gone.data: No such file"),
        ({"location": ""}, "no valid file name"),
        ({"offset": "700"}, "cut short"),
        ({"offset": "-4"}, "cut short"),
        ({"length": "ten"}, "not a number"),
        ({"length": "8"}, "8 bytes, but 5x4x3x3 needs 720"),
    ],
)
def test_faulty_external_data_is_named(entries, message, external):
    relocate(external, **entries)
    with pytest.raises(ModelError, match=f"initializer 'w': .*{message}"):
        netlap_engine.load(external)


def test_a_model_in_memory_cannot_have_external_data(external):
    with pytest.raises(ModelError, match="load the model by its path"):
        netlap_engine.load(external.read_bytes())


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"[net]\nwidth=3\n", "not an ONNX model"),
        (b"PK\x03\x04" + bytes(100), "not an ONNX model"),
    ],
)
def test_a_wrong_download_is_named(contents, message, tmp_path):
    (tmp_path / "a.onnx").write_bytes(contents)
    with pytest.raises(ModelError, match=f"a.onnx.*{message}"):
        netlap_engine.load(tmp_path / "a.onnx")


def test_a_file_cut_short_anywhere_is_refused():
    model = conv_model()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(ModelError, match="cut short"):
            netlap_engine.load(data[:length])


@pytest.mark.parametrize("count", [1500, pytest.param(40_000, marks=pytest.mark.slow)])
def test_corrupt_bytes_give_our_own_error_or_a_model_that_runs(count):
    model = make_model(VARIED, **CONSTANTS)
    assert_agrees_with_onnxruntime(model)
    sound, chance, outcomes = model.SerializeToString(), random.Random(0), Outcomes()
    for _ in range(count):
        data = damaged_bytes(sound, chance)
        with outcomes.of(data):
            run_on_the_reference(netlap_engine.load(data).graph())
    outcomes.assert_mixed()
