"""--shape, --input and --batch, on the command line and in a sweep file."""

import io
import pickle
import zipfile

import numpy as np
import pytest
from PIL import Image

from netlap import models, read_results, run_sweep
from netlap.fleet.cargo import load_cargo
from netlap.inputs.feed import feed_for
from netlap.inputs.wishes import read_wishes
from netlap.measure.planning.subjects import OpenModel
from netlap.measure.planning.sweep import make_sweep
from netlap.measure.protocol.orders import make_inputs
from netlap_engine import UsageError
from netlap_engine.internal import formats
from tests.bench.harness import netlap
from tests.onnx_files.models import parsed

ONCE = {"threads": 1, "rounds": 1, "loops": 2, "warmup": 0, "device": "reference"}
TEXT = """(int64[batch,tokens] ids, int64[batch,tokens] mask, int64 rate) => (float[batch,tokens,3] y) {
    rows = Gather(table, ids)
    kept = Cast<to=1>(mask)
    column = Unsqueeze(kept, last)
    y = Mul(rows, column)
}"""
IDS = np.array([[1, 4, 2, 0]])


@pytest.fixture
def files(desk):
    table = np.arange(15, dtype=np.float32).reshape(5, 3)
    (desk.folder / "text.onnx").write_bytes(parsed(TEXT, table=table, last=[2]))
    (desk.folder / "keras.onnx").write_bytes(
        parsed("(float[n,h,w,3] x) => (float[n,h,w,3] y) { y = Tanh(x) }")
    )
    (desk.folder / "torch.onnx").write_bytes(
        parsed("(float[n,3,h,w] x) => (float[n,3,h,w] y) { y = Tanh(x) }")
    )
    np.save("ids.npy", IDS)
    np.savez("all.npz", ids=IDS, mask=np.ones_like(IDS), rate=16000)
    Image.new("RGB", (6, 4), (255, 0, 51)).save("red.png")
    return desk


def subject(model, *, shape=(), input=(), size=None, batch=None):
    return OpenModel(models.one(model)).subject(read_wishes(shape, input), size, batch)


@pytest.mark.parametrize(
    ("model", "given", "shapes"),
    [
        ("text.onnx", {"shape": ["ids=1x8"]}, "1x8+1x8+scalar"),
        ("text.onnx", {"size": "1x8", "batch": 3}, "3x8+3x8+scalar"),
        ("text.onnx", {"input": ["ids=ids.npy"]}, "1x4+1x4+scalar"),
        ("text.onnx", {"input": ["all.npz"], "batch": 2}, "2x4+2x4+scalar"),
        ("keras.onnx", {"size": "32"}, "1x32x32x3"),
        ("keras.onnx", {"input": ["red.png"]}, "1x4x6x3"),
        ("torch.onnx", {"size": "3x48x192"}, "1x3x48x192"),
        ("torch.onnx", {"size": "8x2", "input": ["red.png"]}, "1x3x2x8"),
    ],
)
def test_shapes_follow_from_what_is_given_and_from_axes_of_one_name(files, model, given, shapes):
    found = subject(model, **given)
    assert (found.input_shape, found.obstacle("netlap")) == (shapes, None)


def test_given_data_reaches_the_engine_and_synthetic_integers_are_safe(files):
    workload = subject("text.onnx", input=["ids=ids.npy", "rate=16000"]).workload
    inputs = make_inputs(workload)
    assert inputs["ids"].tolist() == IDS.tolist() and workload.constants == {"rate": 16000}
    assert (
        inputs["mask"].dtype == np.int64 and set(inputs["mask"].flat) <= {0, 1} and inputs["mask"][0, 0] == 1
    )
    pixels = make_inputs(subject("torch.onnx", input=["red.png"]).workload)["x"]
    assert pixels[0, :, 0, 0] == pytest.approx([1, 0, 0.2])


def test_a_cell_is_told_by_its_datas_values_and_not_by_their_file(files):
    np.save("other.npy", IDS[:, ::-1])
    np.savez_compressed("same.npz", ids=IDS.astype(np.int32))
    first, same, other = (
        subject("text.onnx", input=[each]).data_digest for each in ("ids.npy", "same.npz", "other.npy")
    )
    assert first == same != other and subject("text.onnx", size="1x4").data_digest is None


SWEEP = """
[[model]]
path = "../text.onnx"
input = { ids = "../ids.npy", rate = 16000 }
[[model]]
path = "../text.onnx"
shape = { ids = [1, 6] }
[[model]]
path = "../keras.onnx"
size = 8
[[model]]
path = "../torch.onnx"
size = [4, "6x2"]
"""


@pytest.mark.slow(every_share=True)
def test_a_sweep_file_gives_each_model_its_own_sizes_and_inputs(files):
    (path := files.folder / "sweeps/all.toml").parent.mkdir()
    path.write_text(SWEEP)
    table = run_sweep(path, out=files.out, **ONCE)
    assert table.input_shape.tolist() == ["1x4+1x4+scalar", "1x6+1x6+scalar", "1x8x8x3", "1x3x4x4", "1x3x2x6"]
    assert set(table.check) == {"right"} and table.inputs.notna().tolist() == [True] + [False] * 4
    assert run_sweep(out=files.out, resume=True, rounds=2).rounds.tolist() == [2] * 5


def test_a_size_that_one_model_cannot_take_costs_only_its_cell(files):
    table = run_sweep(["text.onnx", "torch.onnx"], out=files.out, size=32, **ONCE)
    assert table.status.tolist() == ["unsupported", "ok"] and "not a picture" in table.message[0]


def test_a_batch_gives_items_a_second(files, capsys):
    options = [f"--{name}={value}" for name, value in ONCE.items()]
    status, out, _ = netlap(
        capsys, "run", "torch.onnx", "--size=4", "--batch=1,4", "--out", files.out, *options
    )
    table = read_results(files.out)
    assert status == 0 and all(name in out for name in ("items/s", "peak MB", "first result ms"))
    assert table.items_per_s.tolist() == pytest.approx((1e3 * table.batch / table.median_ms).tolist())
    assert table.input_shape.tolist() == ["1x3x4x4", "4x3x4x4"]


def test_a_second_input_without_a_shape_can_be_given_one(files, shared, capsys):
    model = shared / "faults/two-inputs.param"
    status, _, err = netlap(capsys, "run", model, "--size", 8)
    assert status == 2 and "--shape b=" in err and "--size" not in err
    assert netlap(capsys, "verify", model, "--shape", "a=2x3x4", "--shape", "b=2x3x4")[0] == 0


def test_inputs_travel_with_a_fleets_sweep(files):
    cargo = load_cargo(make_sweep({"model": [{"path": "text.onnx", "input": ["ids=ids.npy", "rate=1"]}]}))
    (table,) = cargo.options["model"]
    assert cargo.files[table["input"][0].removeprefix("ids=")].samefile("ids.npy")
    assert table["input"][1] == "rate=1" and table["path"] in cargo.files and "models" not in cargo.options


def damaged_files():
    whole, archive = io.BytesIO(), io.BytesIO()
    np.save(whole, IDS)
    with zipfile.ZipFile(archive, "w") as members:
        members.writestr("notes.txt", "no array")
    objects = io.BytesIO()
    np.save(objects, np.array([{}]), allow_pickle=True)
    return {
        "cut.npy": whole.getvalue()[:-5],
        "empty.npy": b"",
        "pickle.npy": pickle.dumps(IDS),
        "objects.npy": objects.getvalue(),
        "text.npz": archive.getvalue(),
    }


@pytest.mark.parametrize("command", ["run", "info"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--shape idz=1x8", "no input 'idz'; did you mean 'ids'?"),
        ("--shape ids=1x", "bad shape 'ids=1x'"),
        ("--shape ids=1x2x3", "has the shape [batch, tokens], so not 1x2x3"),
        ("--shape ids=1x8 --input ids=ids.npy", "has the shape 1x4, but 1x8 was asked for"),
        ("--input ids=floats.npy", "takes int64, but its data is float64"),
        ("--input ids=ids.npy --input rate=0.5", "takes int64, but its data is float64"),
        ("--input red.png", "is not a picture"),
        ("--input 16000", "write an input's name and a number"),
        ("--input ids=absent.npy", "absent.npy: No such file"),
        *((f"--input ids={name}", "damaged") for name in ("cut.npy", "empty.npy", "pickle.npy")),
        ("--input ids=objects.npy", "pickled Python objects"),
        ("--input text.npz", "arrays and nothing else"),
    ],
)
def test_bad_input_is_one_line_that_names_the_cause(files, capsys, command, arguments, message):
    np.save("floats.npy", IDS / 2)
    for name, data in damaged_files().items():
        (files.folder / name).write_bytes(data)
    status, out, err = netlap(capsys, command, "text.onnx", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_a_named_input_replaces_that_of_an_archive_and_a_float_must_fit(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.full(2, 1e300), rate=8000)
    wishes = read_wishes((), ["rate=16000", str(tmp_path / "a.npz")])
    assert wishes.data["rate"] == 16000
    with pytest.raises(UsageError, match=r"float32, which cannot hold 1e\+300"):
        feed_for([formats.Port("x", "float32", (2,))], formats.format_named("onnx"), wishes)
