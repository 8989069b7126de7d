import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import netlap_engine
from netlap import zoo
from netlap_engine import ModelError, UnsupportedError, UsageError
from tests.engine.graphs import assert_close
from tests.onnx_files.models import assert_agrees_with_onnxruntime, load, make_model, steps_of

SHUFFLE = """
    s = Shape(x) n = Gather(s, first) c = Gather(s, second) size = Slice(s, two, four) each = Div(c, two)
    split = Concat<axis=0>(n, two, each, size) r = Reshape(x, split) t = Transpose<perm=[0,2,1,3,4]>(r)
    y = Reshape(t, s)"""
INDICES = {"first": [0], "second": [1], "two": [2], "four": [4]}

# The decoding at the end of YOLOv5, with its grid made from the input's size.
YOLO_HEAD = """
    c = Conv(x, w) s = Shape<start=2>(c) to = Concat<axis=0>(lead, s) r = Reshape(c, to)
    t = Transpose<perm=[0,1,3,4,2]>(r) p = Sigmoid(t) xy, wh, rest = Split<axis=4>(p, parts)
    h = Gather(s, zero) v = Gather(s, one) ys = Range(zero, h, one) xs = Range(zero, v, one)
    yc = Unsqueeze(ys, second) yg = Expand(yc, s) xg = Expand(xs, s) y3 = Unsqueeze(yg, last)
    x3 = Unsqueeze(xg, last) cells = Concat<axis=2>(x3, y3) grid = Cast<to=1>(cells)
    xy2 = Mul(xy, twice) centre = Add(xy2, grid) wh2 = Mul(wh, twice) area = Pow(wh2, twice)
    size = Mul(area, anchors) all = Concat<axis=4>(centre, size, rest) y = Reshape(all, rows)"""
YOLO_CONSTANTS = {
    "w": (21, 4, 1, 1),
    "anchors": (1, 3, 1, 1, 2),
    "lead": [1, 3, 7],
    "parts": [2, 2, 3],
    "zero": 0,
    "one": 1,
    "second": [1],
    "last": [-1],
    "twice": 2.0,
    "rows": [1, -1, 7],
}


@pytest.mark.parametrize(
    "model",
    [
        make_model(YOLO_HEAD, **YOLO_CONSTANTS),
        make_model("y = Softmax(x)", opset=11),
        make_model("a, y = Split<axis=3, split=[3,5]>(x)", opset=11, outputs="y a"),
        make_model(
            "r = ReduceSum<axes=[1]>(x) s = Squeeze<axes=[1]>(r) y = Unsqueeze<axes=[3]>(s)", opset=11
        ),
        make_model("y = Conv<pads=[2,0], strides=[2], group=2>(x, w, b)", "3,4,9", w=(6, 2, 3), b=(6,)),
        make_model("y = ConvTranspose<strides=[2,3], group=2>(x, w, b)", w=(4, 3, 3, 4), b=(6,)),
        make_model("y = Gather<axis=3>(x, i)", i=[[7, 5, 3], [-1, 0, 0]]),
        make_model("a = Slice(x, i, i) y = Concat<axis=0>(a, x)", i=[0]),
        make_model("y = PRelu(x, slopes)", slopes=(4, 1, 1)),
        make_model("a = Sub(v, x) b = Div(a, v) c = Sub(k, b) d = Max(c, k) y = Div(k, d)", v=(6, 1), k=0.5),
        make_model("y = Mul(x, k)", "8", k=(1, 1, 1)),
        make_model("y = GroupNormalization<num_groups=2>(x, s, b)", opset=21, s=(4,), b=(4,)),
        make_model('y = Pad<mode="reflect">(x, p)', p=[0, 0, 2, 0, 0, 0, 1, 3]),
        make_model("t = Transpose<perm=[0,1,3,2]>(x) a = MatMul(x, t) s = Softmax(a) y = MatMul(s, x)"),
        make_model("h = Mul(w, w) k = Softmax(h) y = Conv(x, k)", w=(5, 4, 3, 3)),
        make_model("y = Relu(x)", outputs="y x"),
    ],
    ids=lambda model: "-".join(node.op_type for node in model.graph.node)[:50],
)
def test_models_agree_with_onnxruntime(model):
    assert_agrees_with_onnxruntime(model)


@settings(max_examples=150)
@given(
    op=st.sampled_from(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1,"]),
    kernel=st.lists(st.integers(1, 4), min_size=2, max_size=2),
    strides=st.lists(st.integers(1, 4), min_size=2, max_size=2),
    pads=st.lists(st.integers(0, 2), min_size=4, max_size=4),
    ceil=st.integers(0, 1),
)
def test_pooling_agrees_with_onnxruntime(op, kernel, strides, pads, ceil):
    assume(all(pad < kernel[index % 2] for index, pad in enumerate(pads)))
    body = f"y = {op} kernel_shape={kernel}, strides={strides}, pads={pads}, ceil_mode={ceil}>(x)"
    assert_agrees_with_onnxruntime(make_model(body, "1,2,6,7", opset=22))


@settings(max_examples=150)
@given(
    mode=st.sampled_from(['"linear"', '"nearest", nearest_mode="floor"', '"nearest"']),
    mapping=st.sampled_from(["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]),
    size=st.tuples(st.sampled_from([1, 3, 4, 6, 12, 24]), st.sampled_from([1, 2, 4, 8, 16, 32])),
)
def test_resizing_agrees_with_onnxruntime(mode, mapping, size):
    body = f'y = Resize<mode={mode}, coordinate_transformation_mode="{mapping}">(x, , , sizes)'
    assert_agrees_with_onnxruntime(make_model(body, sizes=[1, 4, *size]))


@pytest.mark.parametrize("step", ["CastLike(big, w)", "ScatterND(w, first, big)", "Pad(w, pads, fill)"])
def test_half_precision_constants_are_float32_after_a_cast(step):
    constants = {"big": np.float32([1e5]), "fill": 1e5, "first": [[0]], "pads": [0, 7]}
    body = f"w = Cast<to=1>(half) k = {step} y = Mul(x, k)"
    assert_agrees_with_onnxruntime(make_model(body, half=np.float16([1]), **constants))


def test_shape_computations_are_folded_away():
    model = make_model(SHUFFLE, **INDICES)
    assert steps_of(model) == ["Reshape", "Transpose", "Reshape"]
    assert [layer.type for layer in load(model).graph().layers] == steps_of(model)
    assert_agrees_with_onnxruntime(model)


def test_an_open_batch_becomes_one():
    assert load(make_model("y = Relu(x)", "N,4,6,8")).graph().shape("y") == (1, 4, 6, 8)


def test_other_open_dimensions_must_be_given():
    model = make_model(YOLO_HEAD, "N,4,height,width", **YOLO_CONSTANTS)
    network = load(model)
    with pytest.raises(UsageError, match=r"\[N, 4, height, width\]; give --size or input_shapes"):
        network.compile("reference")
    with pytest.raises(UsageError, match="so not 4x6x8"):
        network.graph(input_shapes={"x": (4, 6, 8)})
    for shape in ((1, 4, 3, 5), (1, 4, 5, 3)):
        assert_agrees_with_onnxruntime(model, network, input_shapes={"x": shape})


def test_weights_have_one_key_at_every_size_but_folded_constants_do_not():
    body = "c = Conv(x, w) s = Shape<start=2>(x) f = Cast<to=1>(s) r = ReduceMean(c) y = Add(r, f)"
    network = load(make_model(body, w=(2, 4, 1, 1)))
    wide, tall = (
        [
            weight.key
            for node in network.graph(input_shapes={"x": shape}).nodes
            for weight in node.weights.values()
        ]
        for shape in ((1, 4, 3, 5), (1, 4, 5, 3))
    )
    assert [a == b for a, b in zip(wide, tall, strict=True)] == [True, False]


def test_one_error_lists_all_that_is_unsupported():
    body = """a = Det(x) b = Det(a) c = my.Fancy(b) d = Resize<mode="sharp">(c, , , s)
        e, where = MaxPool<kernel_shape=[1,1]>(d) g = Tanh<slope=1.0>(e) y = Reshape(g, where)"""
    with pytest.raises(UnsupportedError) as caught:
        load(make_model(body, opset=18, s=[1, 4, 2, 2]))
    for part in (
        "Det (2 times)",
        "my::Fancy",
        "Resize with mode=sharp",
        "MaxPool with its output 1 in use",
        "Tanh with slope",
    ):
        assert str(caught.value).count(part) == 1, part


def test_an_old_opset_that_cannot_be_upgraded_is_refused_with_the_remedy():
    with pytest.raises(UnsupportedError, match=r"opset 1 cannot be upgraded to 11.*export the model again"):
        load(make_model("y = Softmax<axis=1>(x) z = Gemm(y, y, y)", opset=1))


def test_nodes_may_come_in_any_order():
    assert_agrees_with_onnxruntime(make_model("y = Neg(a) a = Relu(x)"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("a = Add(x, y) y = Relu(a)", "part of a cycle"),
        ("y = Relu(ghost)", "'y' reads 'ghost', which nothing makes"),
        ("z = Relu(x)", "output 'y', which nothing makes"),
        ("y = Relu(x) y = Neg(x)", "two tensors are named 'y'"),
        ("y = Conv<strides=[0,1]>(x, w)", r"node 'y' \(Conv\): stride is 0"),
        ("y = Conv<strides=[1]>(x, w)", "strides does not suit"),
        ("y = Conv<pads=[-1,0,0,0]>(x, w)", "padding is -1"),
        ("y = Conv<group=2>(x, w)", "its weight has shape 2x4x3x3"),
        ("y = Conv<group=2.0>(x, w)", "group has the wrong type"),
        ("y = Conv(x)", "cannot have 1 inputs"),
        ("y = Concat(x, x)", "needs the attribute axis"),
        ("y = Softmax<axis=4>(x)", "no axis 4"),
        ("y = Reshape(x, huge)", "cannot reshape 1x4x6x8"),
        ("k = ConstantOfShape(huge) y = Add(x, k)", "over the limit"),
        ("k = Gather(huge, huge) y = Reshape(x, k)", "constant inputs do not fit"),
    ],
)
def test_a_faulty_model_gets_the_node_and_the_cause(body, message):
    with pytest.raises(ModelError, match=message):
        load(make_model(body, w=(2, 4, 3, 3), huge=[10**6, 10**6]))


def test_weights_stay_in_the_file(tmp_path):
    model = make_model("a = MatMul(x, w) y = Gemm<transB=1>(a, v)", "1,1024", w=(1024, 1024), v=(1024, 1024))
    onnx.save(model, tmp_path / "a.onnx")
    netlap_engine.load(tmp_path / "a.onnx")  # whatever is imported or cached once
    tracemalloc.start()
    network = netlap_engine.load(tmp_path / "a.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000
    assert all(node.weights["weight"].load().flags.aligned for node in network.graph().nodes)
    assert_agrees_with_onnxruntime(model, network)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_saved_network_reads_back(precision, tmp_path):
    original = netlap_engine.load(zoo.path("yolov3-tiny"))
    size = {"data": (3, 64, 96)}
    original.save(tmp_path / "a.onnx", input_shapes=size, precision=precision)
    netlap_engine.load(tmp_path / "a.onnx").save(tmp_path / "b.onnx")
    with original.compile("reference", input_shapes=size) as runner:
        x = runner.synthetic_inputs()["data"]
        expected = runner.run(x)
    with netlap_engine.load(tmp_path / "b.onnx").compile("reference") as runner:
        for name, got in runner.run(x[None]).items():
            assert_close(got, expected[name][None], 1e-5 if precision == "fp32" else 1e-2)


def test_a_model_takes_no_weights_file(tmp_path):
    with pytest.raises(UsageError, match="give no weights"):
        netlap_engine.load(tmp_path / "a.onnx", tmp_path / "a.bin")


def test_without_the_onnx_package_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['onnx'] = None; import netlap_engine; netlap_engine.load('a.onnx')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "UnsupportedError: ONNX files need netlap's onnx extra; run: " in result.stderr


def test_values_may_be_stored_as_typed_lists():
    model = make_model("y = Mul(x, k)")
    model.graph.initializer.append(onnx.helper.make_tensor("k", onnx.TensorProto.FLOAT, [8], np.arange(8.0)))
    assert_agrees_with_onnxruntime(model)
