"""What text, audio and detection models are made of, against ONNX Runtime."""

import numpy as np
import pytest

import netlap_engine
from netlap_engine import UnsupportedError, UsageError
from netlap_engine.passes import optimise
from tests.onnx_files.models import parsed as model
from tests.prerequisites import missing

RANDOM = np.random.default_rng(0)
each_device = pytest.mark.parametrize("device", ["reference", "cpu"])


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def assert_as_onnx_runtime(data, device, *feeds, constants=None):
    try:
        import onnxruntime
    except ImportError:
        missing("onnxruntime is not installed")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])
    with netlap_engine.load(data).compile(device, constants=constants) as runner:
        for feed in feeds:
            expected = session.run(None, {**feed, **(constants or {})})
            for got, wanted in zip(runner.run(feed).values(), expected, strict=True):
                assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
                np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


LOOKUP = model("(int64[1,4] ids) => (float[1,4,3] y) { y = Gather(table, ids) }", table=noise(5, 3))


@each_device
def test_an_index_outside_its_table_is_an_error_and_the_runner_goes_on(device):
    with netlap_engine.load(LOOKUP).compile(device) as runner:
        for index in (5, -6, 2**40):
            with pytest.raises(UsageError, match=f"index {index} is outside an axis of size 5"):
                runner.run([[0, index, 1, 2]])
        assert runner.run([[0, -5, 4, -1]])["y"].shape == (1, 4, 3)


BRANCHES = """(float[1,4] x, int64 rate) => (float[1,?] y) {
    fast = Equal(rate, wanted)
    y = If(fast) <then_branch = a () => (float[1,?] p) { p = Relu(x) },
                  else_branch = b () => (float[1,?] q) { q = %s }>
}"""


@each_device
def test_a_computed_condition_chooses_between_branches_of_one_shape(device):
    feeds = [{"x": noise(1, 4), "rate": np.array(rate)} for rate in (16000, 8000)]
    assert_as_onnx_runtime(model(BRANCHES % "Neg(x)", wanted=16000), device, *feeds)


@each_device
def test_branches_of_two_shapes_need_a_constant_and_say_which(device):
    data = model(BRANCHES % "Concat<axis=1>(x, x)", wanted=16000)
    with pytest.raises(
        UnsupportedError, match="1x4 or 1x8, so its condition must be a constant; fix rate with"
    ):
        netlap_engine.load(data).compile(device)
    for rate in (16000, 8000):
        assert_as_onnx_runtime(data, device, {"x": noise(1, 4)}, constants={"rate": np.array(rate)})


@each_device
def test_a_branch_that_is_not_taken_cannot_be_out_of_range(device):
    text = """(float[4] x, int64 at) => (float y) {
        inside = Less(at, four)
        y = If(inside) <then_branch = a () => (float p) { p = Gather(x, at) },
                        else_branch = b () => (float q) { q = ReduceSum<keepdims=0>(x) }>
    }"""
    assert_as_onnx_runtime(
        model(text, four=4), device, *({"x": noise(4), "at": np.array(at)} for at in (2, 9))
    )


@each_device
def test_a_loop_is_unrolled_and_a_computed_condition_stops_it(device):
    text = """(float[3] x) => (float[3] y %s) {
        y %s = Loop(turns, go, x) <body = b (int64 i, bool c, float[3] v) => (bool more, float[3] w %s) {
            step = Cast<to=1>(i)
            w = Add(v, step)
            top = ReduceMax<keepdims=0>(w)
            more = %s
            copy = Identity(w)
        }>
    }"""
    constants = {"turns": 5, "go": True, "limit": np.float32(2.5)}
    scanning = model(text % (", float[5,3] all", ", all", ", float[3] copy", "Identity(c)"), **constants)
    stopping = model(text % ("", "", "", "Less(top, limit)"), **constants)
    for data in (scanning, stopping):
        assert_as_onnx_runtime(data, device, {"x": noise(3)}, {"x": noise(3) - 20})


@each_device
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("kind", "gates", "more"),
    [("LSTM", 4, ""), ("GRU", 3, ""), ("GRU", 3, ", linear_before_reset=1"), ("RNN", 1, ", clip=0.5")],
)
def test_recurrent_layers_with_lengths_and_first_states(device, direction, kind, gates, more):
    ways = 1 + (direction == "bidirectional")
    text = f"""(float[6,2,3] x, int32[2] lengths, float[{ways},2,5] h) => (float[] y, float[] last) {{
        y, last = {kind}<hidden_size=5, direction="{direction}"{more}>(x, w, r, b, lengths, h)
    }}"""
    data = model(
        text, w=noise(ways, gates * 5, 3), r=noise(ways, gates * 5, 5) / 2, b=noise(ways, gates * 10)
    )
    feed = {"x": noise(6, 2, 3), "lengths": np.array([6, 4], np.int32), "h": noise(ways, 2, 5)}
    assert_as_onnx_runtime(data, device, feed)


@each_device
@pytest.mark.parametrize(("dtype", "zero"), [(np.int8, 0), (np.uint8, 128), (np.uint8, 37), (np.int8, -9)])
@pytest.mark.parametrize(
    ("product", "shape", "filters"),
    [("MatMulInteger", "2,7,40", (40, 9)), ("ConvInteger<group=2, pads=[1,1,1,1]>", "1,4,6,5", (6, 2, 3, 3))],
)
def test_dynamic_quantisation_runs_on_the_integer_kernels(device, dtype, zero, product, shape, filters):
    text = f"""(float[{shape}] x) => (float[{",".join("?" * len(shape.split(",")))}] y) {{
        codes, scale, offset = DynamicQuantizeLinear(x)
        sums = {product}(codes, w, offset, zero)
        real = Cast<to=1>(sums)
        y = Mul(real, scale)
    }}"""
    low = np.iinfo(dtype).min + 64 * (dtype == np.int8)  # ONNX Runtime's signed sums saturate without VNNI
    weights = RANDOM.integers(low, 64 if dtype == np.int8 else 256, filters).astype(dtype)
    data = model(text, w=weights, zero=dtype(zero))
    assert_as_onnx_runtime(data, device, {"x": noise(*map(int, shape.split(",")))})
    with netlap_engine.load(data).compile(device) as runner:
        assert runner.settings.precision == "int8"
        assert any(step.type.startswith("Integer") for step in runner.steps)


@pytest.mark.parametrize("second", ["w", "other"])
@pytest.mark.parametrize("factors", [("scale, tiny", "real, first"), ("real, big", "first, tiny")])
def test_integer_sums_beyond_fp16_are_rescaled_before_a_gpu_holds_them(gpu, second, factors):
    text = f"""(float[7,300] x) => (float[7,?] y) {{
        codes, scale, offset = DynamicQuantizeLinear(x)
        other = Transpose(codes)
        sums = MatMulInteger(codes, {second})
        real = Cast<to=1>(sums)
        first = Mul({factors[0]})
        scaled = Mul({factors[1]})
        y = Sqrt(scaled)
    }}"""
    weights = RANDOM.integers(90, 256, (300, 9)).astype(np.uint8)
    data = model(
        text, w=weights, tiny=np.full(9 if second == "w" else (), 1e-6, np.float32), big=np.float32(0.5)
    )
    network, x = netlap_engine.load(data), noise(7, 300)
    with network.compile("reference") as reference, network.compile(gpu, precision="fp16") as runner:
        np.testing.assert_allclose(runner.run(x)["y"], reference.run(x)["y"], 5e-3)


def test_what_follows_a_float_models_cast_stays_on_the_gpu(gpu):
    text = """(float[7,7] x) => (float[7,7] y) {
        square = MatMul(x, x)
        whole = Cast<to=6>(square)
        real = Cast<to=1>(whole)
        y = Tanh(real)
    }"""
    with netlap_engine.load(model(text)).compile(gpu, precision="fp16") as runner:
        assert len(runner.settings.fallbacks) == 1


@each_device
def test_what_follows_suppression_has_as_many_rows_as_it_kept(device):
    text = """(float[1,30,4] raw, float[1,2,30] scores) => (float[?,4] found, int64[?] kinds) {
        boxes = Sigmoid(raw)
        kept = NonMaxSuppression(boxes, scores, most, overlap, least)
        kinds = Gather<axis=1>(kept, one)
        places = Gather<axis=1>(kept, two)
        flat = Squeeze(boxes)
        found = Gather(flat, places)
    }"""
    data = model(text, most=[8], overlap=np.float32([0.3]), least=np.float32([0.5]), one=1, two=2)
    feeds = [{"raw": noise(1, 30, 4), "scores": noise(1, 2, 30) + shift} for shift in (0, -1.5, -9)]
    assert_as_onnx_runtime(data, device, *feeds)
    assert netlap_engine.load(data).graph().shape("found") == (16, 4)


def test_a_network_after_a_data_dependent_shape_is_refused():
    text = """(float[1,1,8] x, bool[8] keep) => (float[1,1,?] y) {
        some = Compress<axis=2>(x, keep)
        y = Conv(some, w)
    }"""
    with pytest.raises(UnsupportedError, match="only a model's tail may"):
        netlap_engine.load(model(text, w=noise(1, 1, 1)))


@each_device
@pytest.mark.parametrize(
    ("opset", "node", "factor"),
    [
        *((9, f'Upsample<mode="{mode}">(x, scales)', 2.5) for mode in ("nearest", "linear")),
        *(
            (10, f'Resize<mode="{mode}">(x, scales)', factor)
            for mode in ("nearest", "linear")
            for factor in (0.6, 2)
        ),
        (7, "Clip<min=-0.5, max=0.25>(x)", 1),
        (9, "Pad<pads=[0,0,1,2,0,0,3,0], value=1.5>(x)", 1),
        (9, "Slice<starts=[1], ends=[4], axes=[3]>(x)", 1),
    ],
)
def test_old_opsets_keep_their_meaning(device, opset, node, factor):
    text = f"(float[1,2,5,7] x) => (float[?,?,?,?] y) {{ z = {node} y = Conv(z, w) }}"
    data = model(text, opset, scales=np.float32([1, 1, factor, factor]), w=noise(300, 2, 1, 1))
    assert_as_onnx_runtime(data, device, {"x": noise(1, 2, 5, 7)})


@each_device
@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize("scales", [(1, 2, 1.5, 1), (1, 1, 2, 3), (1, 1, 1, 1)])
def test_resize_takes_any_axes(device, mode, scales):
    text = f'(float[2,4,6,3] x) => (float[?,?,?,?] y) {{ y = Resize<mode="{mode}">(x, "", scales) }}'
    assert_as_onnx_runtime(model(text, scales=np.float32(scales)), device, {"x": noise(2, 4, 6, 3)})


def test_a_models_own_functions_are_expanded():
    text = """(float[3] x) => (float[3] y) { y = local.twice(x) }
        <domain: "local", opset_import: ["" : 17]> twice (a) => (b) { b = Add(a, a) }"""
    assert_as_onnx_runtime(model(text), "cpu", {"x": noise(3)})


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("(string[2] x) => (string[2] y) { y = Identity(x) }", "type string. Tensors can hold"),
        ("(float[4] x, int64[2] to) => (float[?,?] y) { y = Reshape(x, to) }", "fix to with --input"),
        (
            "(float[4] x) => (float[4] y) { s = SplitToSequence(x) y = ConcatFromSequence<axis=0>(s) }",
            "fixed number",
        ),
    ],
)
def test_a_refusal_gives_advice_that_fits(text, advice):
    with pytest.raises(UnsupportedError, match=advice) as refusal:
        netlap_engine.load(model(text)).graph()
    assert "register_operator" not in str(refusal.value)


BLOCK = """(float[5,4,6,6] x) => (float[5,4,6,6] y) {
    a = Conv<pads=[1,1,1,1]>(x, w)
    b = BatchNormalization(a, v, v, v, v)
    c = Relu(b)
    d = Conv<pads=[1,1,1,1]>(c, w)
    e = Add(d, c)
    y = Relu(e)
}"""


def test_a_batch_keeps_its_fusion_and_shares_its_weights():
    data = model(BLOCK, w=noise(4, 4, 3, 3), v=np.abs(noise(4)) + 1)
    assert_as_onnx_runtime(data, "cpu", {"x": noise(5, 4, 6, 6)})
    nodes = [node for node in optimise(netlap_engine.load(data).graph()).nodes if not node.op.is_view]
    assert [node.op.type for node in nodes] == ["Conv"] * 10 + ["Concat"]
    assert len({node.weights["weight"].key for node in nodes[:-1]}) == 2
