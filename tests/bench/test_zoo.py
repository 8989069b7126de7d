import csv
import subprocess
import sys
from pathlib import Path

import pytest

import netlap_engine
from netlap import zoo
from netlap.zoo import Model
from netlap_engine import ModelError
from netlap_engine.errors import UsageError
from tests.bench.harness import netlap

ROOT = Path(__file__).resolve().parents[2]
DARKNET = zoo.groups()["darknet"]


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_files_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_zoo.py", tmp_path], check=True)
    ours, fresh = contents(zoo.path("cifar").parents[1]), contents(tmp_path)
    stale = [str(name) for name in sorted(ours.keys() | fresh.keys()) if ours.get(name) != fresh.get(name)]
    assert not stale, "run scripts/make_zoo.py, and delete the files it no longer writes"


def test_the_darknet_group_is_benchdarknets_list(shared):
    with (shared / "models/expected/zoo.csv").open() as table:
        assert tuple(row["name"] for row in csv.DictReader(table) if row["benchdarknet"] == "yes") == DARKNET


def describe(graph, node):
    weights = {role: weight.shape for role, weight in node.weights.items()}
    return node.name, node.op, node.inputs, weights, graph.shape(node.name)


@pytest.mark.filterwarnings("error::netlap_engine.NetlapWarning")
@pytest.mark.parametrize("name", DARKNET)
def test_our_network_equals_the_public_one_layer_for_layer(shared, name):
    ours = netlap_engine.load(zoo.path(name)).graph()
    public = netlap_engine.load(shared / f"models/darknet/{name}.cfg").graph()
    for our_node, public_node in zip(ours.nodes, public.nodes, strict=True):
        assert describe(ours, our_node) == describe(public, public_node)
    assert [ours.shape(name) for name in ours.inputs] == [public.shape(name) for name in public.inputs]
    assert (ours.layers, ours.outputs, ours.metadata) == (public.layers, public.outputs, public.metadata)


def test_a_name_belongs_to_one_group_only():
    names = [name for group in zoo.groups().values() for name in group]
    assert len(names) == len(set(names))


def test_a_zoo_name_resolves_to_its_file_without_weights():
    assert zoo.path("vgg-16").parts[-3:] == ("zoo_configs", "darknet", "vgg-16.cfg")
    assert zoo.resolve(["vgg-16"]) == [Model("vgg-16", zoo.path("vgg-16"), None, in_zoo=True)]


def test_groups_expand_in_order_and_nothing_comes_twice():
    names = [model.name for model in zoo.resolve(["yolov3-spp", "darknet", "cifar"])]
    assert names == ["yolov3-spp", *DARKNET[:-1]]


def test_the_network_called_darknet_is_reached_through_its_group():
    assert zoo.path("darknet").name == "darknet.cfg"
    assert zoo.resolve(["darknet/darknet"]) == [Model("darknet", zoo.path("darknet"), None, in_zoo=True)]


def test_whoever_names_the_darknet_group_is_told_how_to_name_the_network(capsys):
    told = "'darknet' is the group of 22 networks; for the network of that name, write darknet/darknet"
    assert zoo.ambiguities(["ncnn", "darknet/darknet", "cifar"]) == []
    assert told in netlap(capsys, "run", "darknet", "--threads", "1", "--dry-run")[2]


@pytest.mark.parametrize(
    ("files", "name", "weights"),
    [
        (["net.cfg", "net.weights", "net.bin"], "net", "net.weights"),
        (["my net-1.1.CFG", "my net-1.1.weights"], "my net-1.1", "my net-1.1.weights"),
        (["net.param", "net.weights", "net.bin"], "net", "net.bin"),
        (["net.param.bin", "net.bin"], "net", "net.bin"),
        (["net.onnx", "net.bin"], "net", None),
        (["yolov3.cfg", "other.weights"], "yolov3", None),
    ],
)
def test_a_file_takes_the_weights_of_its_stem(tmp_path, monkeypatch, files, name, weights):
    monkeypatch.chdir(tmp_path)
    for file in files:
        Path(file).touch()
    expected = Model(name, tmp_path / files[0], weights and tmp_path / weights, in_zoo=False)
    assert zoo.resolve([files[0], str(tmp_path / files[0])]) == [expected]


def test_a_broken_link_to_weights_is_not_taken_for_no_weights(tmp_path):
    (tmp_path / "net.cfg").touch()
    (tmp_path / "net.weights").symlink_to("unmounted/net.weights")
    assert zoo.resolve([str(tmp_path / "net.cfg")])[0].weights == tmp_path / "net.weights"


def test_a_file_named_like_a_zoo_model_needs_a_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cifar").touch()
    assert zoo.resolve(["cifar"])[0].in_zoo
    with pytest.raises(ModelError, match="cifar: unknown kind of model"):
        zoo.resolve(["./cifar"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("vgg16", "did you mean 'vgg-16'"),
        ("YOLOv3_tiny", "did you mean 'yolov3-tiny'"),
        ("darknet/alexnt", "did you mean 'alexnet'"),
        ("qqq", "`netlap zoo` lists"),
        ("", "not a zoo model"),
        ("yolov3.cfg", "no file 'yolov3.cfg'; for the zoo's model, write 'yolov3'"),
        ("models/mine", "no file 'models/mine'$"),
        (".", "not a file"),
        pytest.param("x" * 5000, "'xxxxx", id="too long"),
    ],
)
def test_an_unknown_model_gets_a_hint(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        zoo.resolve(["cifar", text])


def test_path_refuses_an_unknown_name():
    with pytest.raises(UsageError, match="no model 'resnet-50'; did you mean 'resnet50'"):
        zoo.path("resnet-50")
