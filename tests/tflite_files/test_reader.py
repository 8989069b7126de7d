"""How tensors are stored, sizes, layouts, and what is refused."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import netlap_engine
from netlap_engine import ModelError, UnsupportedError, UsageError
from netlap_engine.formats import ModelInfo, Port, format_of
from tests.tflite_files.cases import by_channel, conv, dense, ints, pool, q, strided
from tests.tflite_files.models import (
    RELU6,
    VALID,
    Model,
    T,
    assert_agrees,
    assert_same,
    const,
    op,
    options,
    run,
    run_in_litert,
    values_for,
    w,
    x,
)


def load(results):
    return netlap_engine.load(bytes(Model(results)))


def picture_network(**fields):
    """With a border, a residual, a gate, a joining of channels and a resizing."""
    image = op("PAD", x(1, 16, 16, 3, fields=fields), [[0, 0], [0, 1], [0, 1], [0, 0]])
    stem = conv(image, w(16, 3, 3, 3), stride=(2, 2), padding=VALID, fused_activation_function=RELU6)
    inner = conv(stem, w(1, 3, 3, 16), kind="DepthwiseConv2D", depth_multiplier=1)
    block = op("HARD_SWISH", op("ADD", conv(inner, w(16, 1, 1, 16)), stem))
    mean = op("MEAN", block, [1, 2], options=options("Reducer", keep_dims=True))
    gated = op("MUL", block, op("LOGISTIC", conv(mean, w(16, 1, 1, 16, within=(-0.01, 0.01)))))
    joined = op(
        "CONCATENATION", gated, pool("MAX", gated, (3, 3), (1, 1)), options=options("Concatenation", axis=3)
    )
    return conv(op("RESIZE_BILINEAR", joined, [12, 12], options=options("ResizeBilinear")), w(16, 1, 1, 32))


def test_channel_last_costs_no_copy_inside_a_network():
    model = Model(picture_network())
    assert_agrees(model, "cpu")
    with netlap_engine.load(bytes(model)).compile(threads=1) as runner:
        inner = [step for step in runner.steps if step.type != "Output"]
    assert {step.type for step in inner}.isdisjoint({"Transpose", "Reshape", "Pad"})
    assert not [step for step in inner if "copy" in step.kernel]


def test_transposes_around_an_image_operator_cancel():
    """As PyTorch's converter writes them."""
    inner = conv(op("TRANSPOSE", x(1, 3, 5, 6), [0, 2, 3, 1]), w(4, 3, 3, 3))
    graph = netlap_engine.passes.simplify(load(op("TRANSPOSE", inner, [0, 3, 1, 2])).graph())
    assert [node.op.type for node in graph.nodes if node.op.type != "Identity"] == ["Conv"]


def test_an_inner_tensor_has_the_files_name_and_axis_order():
    first = conv(x(1, 4, 5, 3), w(2, 3, 3, 3))
    alone, whole = Model(first), Model(op("TANH", first))
    expected = run_in_litert(bytes(alone), alone.inputs)
    assert_same(run(whole, outputs=list(expected)), expected)


def test_other_sizes_and_a_batch():
    model = Model(picture_network())
    model.inputs = {"t0": values_for((3, 10, 20, 3))}
    assert_same(run(model, input_shapes={"t0": (3, 10, 20, 3)}), run_in_litert(bytes(model), model.inputs))
    with pytest.raises(UsageError, match=r"has the shape \[1, 16, 16, 3\], so not 3x16x16"):
        run(model, input_shapes={"t0": (3, 16, 16)})


def test_an_open_size_must_be_given_but_an_open_batch_is_one():
    assert load(op("TANH", x(1, 4, fields={"shapeSignature": [-1, 4]}))).graph().shape("t1") == (1, 4)
    with pytest.raises(UsageError, match=r"\[\?, \?\]; give --size"):
        load(op("TANH", x(1, 1, fields={"shapeSignature": [-1, -1]}))).graph()


def test_a_constant_input_may_decide_a_shape():
    model = Model(strided(x(9), ints(1), [8], [1]))
    with pytest.raises(UnsupportedError, match=r"operator 0 \(STRIDED_SLICE\): input 1 must be a constant"):
        run(model)
    del model.inputs["t1"]
    np.testing.assert_array_equal(*run(model, constants={"t1": [5]}).values(), model.inputs["t0"][5:8])


def test_a_quantised_network_runs_in_int8_from_codes_to_codes():
    image = op("QUANTIZE", q(1, 8, 8, 16, dtype="uint8"), to=q())
    padded = op("PAD", conv(image, *by_channel(16, 3, 3, 16), to=q()), [[0, 0], [1, 1], [1, 1], [0, 0]])
    last = conv(padded, *by_channel(16, 3, 3, 16), padding=VALID, to=q(scale=0.3))
    model = Model(op("QUANTIZE", last, to=q(dtype="uint8", scale=0.3)))
    assert_agrees(model, "cpu", codes=1)
    with netlap_engine.load(bytes(model)).compile(threads=1) as runner:
        assert runner.settings.precision == "int8" and not runner.settings.fallbacks
        assert [step.type for step in runner.steps if step.type in ("Conv", "Pad")] == ["Conv", "Conv"]


def test_dynamic_range_weights_are_multiplied_in_float():
    filters, _ = by_channel(7, 40)
    hybrid = Model(dense(x(3, 40), filters, w(7), asymmetric_quantize_inputs=True))
    plain = Model(dense(x(3, 40), const(filters.values * filters.scale[:, None]), w(7)))
    assert_same(run(hybrid), run_in_litert(bytes(plain), plain.inputs))
    assert_agrees(hybrid, tolerance=0.02)


def test_weights_of_four_bits():
    codes = values_for((6, 5), "int8", (-8, 7))
    packed = (codes.ravel()[::2] & 15) | (codes.ravel()[1::2] << 4)
    assert_agrees(dense(q(3, 5), T((6, 5), "int4", packed, 0.1), to=q(scale=0.1)), codes=1)


def sparse(values, block, compressed):
    """The levels are the axes in blocks and then those of a block. The `compressed` ones skip zeros."""
    blocked = [axis for axis, side in enumerate(block) if side > 1]
    tiles = values.reshape(
        *itertools.chain(*((size // side, side) for size, side in zip(values.shape, block, strict=True)))
    )
    parts = [
        tiles.transpose(*range(0, tiles.ndim, 2), *range(1, tiles.ndim, 2)).reshape(
            *tiles.shape[::2], *(block[axis] for axis in blocked)
        )
    ]
    levels = []
    for index, size in enumerate(parts[0].shape):
        kept = [[at for at in range(size) if index not in compressed or part[at].any()] for part in parts]
        parts = [part[at] for part, places in zip(parts, kept, strict=True) for at in places]
        segments = schema.Int32VectorT([0, *itertools.accumulate(map(len, kept))])
        indices = schema.Uint8VectorT([*itertools.chain(*kept)])
        levels.append(
            schema.DimensionMetadataT(1, 0, 1, segments, 3, indices)
            if index in compressed
            else schema.DimensionMetadataT(0, size)
        )
    form = schema.SparsityParametersT(list(range(len(levels))), blocked, levels)
    return T(values.shape, values.dtype.name, np.array(parts), fields={"sparsity": form})


@pytest.mark.parametrize(
    ("block", "compressed"), [((1, 1, 1), {2}), ((2, 1, 4), {2}), ((1, 1, 2), {0, 1, 2})]
)
def test_sparse_half_precision_weights(block, compressed):
    values = values_for((4, 3, 8), "float16") * (values_for((4, 3, 8), seed=1) > 1.3)
    weights = op(
        "DEQUANTIZE",
        op("DENSIFY", sparse(values, block, compressed), to=x(4, 3, 8, dtype="float16")),
        to="float32",
    )
    model = Model(op("ADD", x(4, 3, 8), weights))
    assert_agrees(model)
    np.testing.assert_array_equal(*run(model).values(), model.inputs["t0"] + values)


def test_buffers_after_the_flatbuffer():
    model = Model(op("ADD", x(3, 4), weights := w(3, 4)))
    model.tables.buffers[1] = schema.BufferT(None, 1001, weights.values.nbytes)
    data = bytes(model).ljust(1001, b"\0") + weights.values.tobytes()
    with netlap_engine.load(data).compile(threads=1) as runner:
        np.testing.assert_array_equal(runner.run(model.inputs)["t2"], model.inputs["t0"] + weights.values)
    with pytest.raises(ModelError, match="cut short"):
        netlap_engine.load(data[:-1])


def test_tensors_may_share_a_name_or_have_none():
    named = {"fields": {"name": "same"}}
    network = load(op("NEG", op("TANH", op("ABS", x(2, **named), to=T(**named)), to=T(fields={"name": ""}))))
    assert network.inputs == ("same",)
    assert [layer.name for layer in network.graph().layers] == ["same@1", "tensor_2", "t3"]


def test_a_file_that_we_cannot_run_is_described_and_all_that_we_lack_is_listed(tmp_path):
    ids = ints(1, 5, fields={"shapeSignature": [-1, 5]})
    noise = op("Unheard", op("Unheard", op("RANDOM_UNIFORM", ids)), to=q(1, 2))
    (path := tmp_path / "a.tflite").write_bytes(bytes(Model(noise)))
    ports = (Port("t0", "int32", (None, 5)),), (Port("t3", "int8", (1, 2)),)
    assert format_of(path).describe(path) == ModelInfo(*ports, quantized=True, random=True)
    with pytest.raises(
        UnsupportedError, match=r"a\.tflite: not supported: RANDOM_UNIFORM; Unheard \(2 times\)"
    ):
        netlap_engine.load(path)


def test_a_file_that_is_cut_short_or_of_another_kind_is_named_as_such(tmp_path):
    data, path = bytes(Model(picture_network())), tmp_path / "a.tflite"
    for length in range(8, len(data) - 8, 97):
        path.write_bytes(data[:length])
        with pytest.raises(ModelError, match=r"a\.tflite: .*cut short or damaged"):
            netlap_engine.load(path)
    path.write_bytes(b"PK\3\4" + data)
    with pytest.raises(ModelError, match="not a TFLite model"):
        netlap_engine.load(path)


def test_an_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("netlap_engine.formats.tflite.translation.MAX_STEPS", 50)
    table, value = options("While", cond_subgraph_index=1, body_subgraph_index=2), x(2)
    model = Model(op("WHILE", x(2), options=table), ([const(True)], [value]), ([value], [value]))
    with pytest.raises(ModelError, match="over the limit of 50 operators"):
        netlap_engine.load(bytes(model))


def test_without_its_package_the_error_says_how_to_install_it():
    code = "import sys; sys.modules['tflite'] = None; import netlap_engine; netlap_engine.load('a.tflite')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "TFLite files need netlap's tflite extra; run: " in result.stderr
