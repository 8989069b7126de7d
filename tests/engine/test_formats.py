"""The table of formats, what files say of themselves, and what all formats share."""

import os
import pkgutil
import stat
from pathlib import Path

import numpy as np
import onnx
import pytest

import netlap_engine
from netlap_engine import ModelError, UnsupportedError
from netlap_engine.formats import FORMATS, ModelInfo, Port, format_of
from netlap_engine.formats.files import decode_text
from tests.onnx_files.models import make_model

PARAM = "7767517\n2 2\nInput in 0 1 x {}\n{} layer 1 1 x y {}\n"
CFG = "[net]\nwidth=8\nheight=6\nchannels=3\n[convolutional]\nfilters=2\nsize=1\nactivation=linear\n"


def describe(path):
    return format_of(path).describe(path)


@pytest.mark.parametrize("each", FORMATS, ids=lambda each: each.name)
def test_every_function_that_the_table_names_exists(each):
    for name in filter(None, (each.describer, each.reader, each.writer)):
        assert callable(pkgutil.resolve_name(f"netlap_engine.formats.{name}"))
    assert each.reader or each.engine


@pytest.mark.parametrize(
    ("name", "kind", "weights", "axes"),
    [
        ("a.b.cfg", "darknet", "a.b.weights", "CHW"),
        ("A.PARAM", "ncnn", "A.bin", "CHW"),
        ("a.param.bin", "ncnn", "a.bin", "CHW"),
        ("a.onnx", "onnx", None, "NCHW"),
        ("a.tflite", "tflite", None, "NHWC"),
        ("a.xml", "openvino", "a.bin", "NCHW"),
    ],
)
def test_a_name_tells_the_format_and_the_weights_file(name, kind, weights, axes):
    found = format_of(Path(name))
    assert (found.name, found.picture_axes) == (kind, axes)
    assert found.weights_beside(Path(name)) == (weights and Path(weights))


@pytest.mark.parametrize(("name", "engine"), [("a.mnn", "mnn"), ("a.xml", "openvino")])
def test_a_peers_own_file_is_refused_with_the_engine_that_runs_it(name, engine):
    with pytest.raises(UnsupportedError, match=f"--engine {engine}"):
        netlap_engine.load(name)


def test_an_onnx_file_is_described_though_we_cannot_run_it(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 17, "my": 1]>
    g (int64[batch, ?, 3] ids, bool c, string[] words, seq(float[2]) many) => (float[2] y) {
        y = If(c) <then_branch = t () => (float[2] a) { a = RandomNormal<shape = [2]>() },
                   else_branch = e () => (float[2] b) { b = my.Unknown(ids) }>
    }"""
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "a.onnx")
    inputs = (
        Port("ids", "int64", ("batch", None, 3)),
        Port("c", "bool", ()),
        Port("words", "object", None),
        Port("many", "object", None),
    )
    assert describe(path) == ModelInfo(inputs, (Port("y", "float32", (2,)),), random=True)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ModelError, match=r"a\.onnx: .*damaged"):
        describe(path)


def test_external_data_is_listed_and_must_lie_in_the_models_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model = make_model("y = Add(x, w)", w=(4, 6, 8))
    onnx.save(model, path := folder / "a.onnx", save_as_external_data=True, location="w", size_threshold=0)
    assert describe(path).data_files == (folder / "w",)
    assert not describe(path).random
    (folder / "w").rename(tmp_path / "w")
    with pytest.raises(ModelError, match="No such file"):
        describe(path)
    (folder / "w").symlink_to(tmp_path / "w")
    with pytest.raises(ModelError, match="outside the model's folder"):
        describe(path)


@pytest.mark.parametrize(
    ("parts", "shape", "quantized"),
    [
        (("0=8 1=6 2=3", "Unheard", ""), (3, 6, 8), False),
        (("", "Convolution", "0=1 1=1 6=3 8=2"), None, True),
        (("0=3 1=6 2=8", "Convolution", "0=1 1=1 6=3"), (3, 6, 8), False),
    ],
)
@pytest.mark.filterwarnings("ignore:.*read as c, h, w")
def test_a_param_is_described_by_its_input_layers(tmp_path, parts, shape, quantized):
    (path := tmp_path / "a.param").write_text(PARAM.format(*parts))
    expected = ModelInfo((Port("x", "float32", shape),), (Port("y", "float32", None),), quantized=quantized)
    assert describe(path) == expected


def test_a_cfg_is_described(tmp_path):
    (path := tmp_path / "a.cfg").write_text(CFG)
    info = describe(path)
    assert [port.shape for port in (*info.inputs, *info.outputs)] == [(3, 6, 8), (2, 6, 8)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_is_read_however_it_was_saved(encoding):
    assert decode_text("a é\r\n狗\rc\n".encode(encoding)) == "a é\n狗\nc\n"


def test_saved_files_are_synced_before_they_are_named_and_their_folder_after(tmp_path, monkeypatch):
    (cfg := tmp_path / "a.cfg").write_text(CFG)
    network, synced = netlap_engine.load(cfg), []

    def record(descriptor):
        status = os.fstat(descriptor)
        size = "folder" if stat.S_ISDIR(status.st_mode) else status.st_size
        synced.append((size, len(list(tmp_path.glob("b.*")))))

    monkeypatch.setattr(os, "fsync", record)
    network.save(tmp_path / "b.param")
    sizes = [(tmp_path / name).stat().st_size for name in ("b.param", "b.bin")]
    assert np.all(sizes)
    assert synced == [(sizes[0], 0), (sizes[1], 0), ("folder", 2)]
