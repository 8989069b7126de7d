"""The table of formats, what files say of themselves, and what all formats share."""

import os
import pkgutil
import stat
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest

import netlap_engine
from netlap_engine import ModelError, UnsupportedError
from netlap_engine.formats import FORMATS, ModelInfo, Port, format_of
from netlap_engine.formats.files import decode_text
from tests.onnx_files.models import make_model
from tests.tflite_files.models import Model, op, w, x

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
    assert [port.shape for port in describe(path).inputs] == [(3, 6, 8)]
    path.write_text(CFG.replace("width=8", "") + "[unheard]")
    assert [port.shape for port in describe(path).inputs] == [(3, 6, None)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_is_read_however_it_was_saved(encoding):
    assert decode_text("a é\r\n狗\rc\n".encode(encoding)) == "a é\n狗\nc\n"


def small_files(folder, kind):
    """A model, and the file that holds its weights."""
    (cfg := folder / "a.cfg").write_text(CFG)
    if kind == "darknet":
        (weights := folder / "a.weights").write_bytes(struct.pack("<iiiQ8f", 0, 2, 0, 0, *range(8)))
        return (cfg, weights), weights
    if kind == "ncnn":
        netlap_engine.load(cfg).save(folder / "a.param")
        return (folder / "a.param", folder / "a.bin"), folder / "a.bin"
    if kind == "tflite":
        (path := folder / "a.tflite").write_bytes(bytes(Model(op("ADD", x(4, 6), w(4, 6)))))
        return (path,), path
    model, path = make_model("y = Add(x, w)", w=(4, 6, 8)), folder / "a.onnx"
    onnx.save(model, path, save_as_external_data=kind == "external", location="w", size_threshold=0)
    return (path,), folder / "w" if kind == "external" else path


@pytest.mark.parametrize("kind", ["darknet", "ncnn", "onnx", "external", "tflite"])
@pytest.mark.parametrize("change", ["truncated", "rewritten", "replaced"])
def test_a_file_that_changes_after_loading_is_never_read(tmp_path, kind, change):
    files, changing = small_files(tmp_path, kind)
    os.utime(changing, (0, 0))
    network = netlap_engine.load(*files)
    with network.compile("reference") as runner:
        before = runner.run(inputs := runner.synthetic_inputs())
        other = bytes(changing.stat().st_size * (change != "truncated"))
        if change == "replaced":
            changing.unlink()
        changing.write_bytes(other)
        if change == "replaced":
            np.testing.assert_equal(runner.run(inputs), before)
            network.compile("reference").close()
            return
        for use in (network.compile, lambda: runner.run(inputs), lambda: network.save(tmp_path / "b.onnx")):
            with pytest.raises(ModelError, match=f"{changing.name} has changed since"):
                use()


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
