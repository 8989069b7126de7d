"""The results of small models, which between them use every builtin operator and each of its options."""

import itertools

import numpy as np

from tests.tflite_files.models import RELU, RELU1, RELU6, SAME, TANH, VALID, Model, const, op, options, w, x

POSITIVE = {"within": (0.5, 3)}


def ints(*shape, **others):
    return x(*shape, dtype="int32", **others)


def conv(image, filters, bias=None, kind="Conv2D", stride=(1, 1), dilation=(1, 1), to=None, **others):
    table = options(
        kind,
        stride_h=stride[0],
        stride_w=stride[1],
        dilation_h_factor=dilation[0],
        dilation_w_factor=dilation[1],
        **others,
    )
    is_depthwise = kind != "Conv2D"
    bias = bias or w(filters.shape[-is_depthwise])
    return op("DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D", image, filters, bias, options=table, to=to)


def turned(*shape):
    """An image that the graph holds channel-first."""
    return conv(x(*shape), w(shape[3], 1, 1, shape[3]))


def pool(kind, image, size, stride, **others):
    sizes = {"filter_height": size[0], "filter_width": size[1], "stride_h": stride[0], "stride_w": stride[1]}
    return op(f"{kind}_POOL_2D", image, options=options("Pool2D", **sizes, **others))


def deconv(image, filters, size, stride, bias=None, to=None, **others):
    table = options("TransposeConv", stride_h=stride[0], stride_w=stride[1], **others)
    shape = [image.shape[0], *size, filters.shape[0]]
    return op(
        "TRANSPOSE_CONV", shape, filters, image, *filter(None, [bias]), options=table, to=to or "float32"
    )


def dense(rows, filters, bias=None, to=None, **others):
    return op("FULLY_CONNECTED", rows, filters, bias, options=options("FullyConnected", **others), to=to)


def strided(tensor, begin, end, strides, **masks):
    return op("STRIDED_SLICE", tensor, begin, end, strides, options=options("StridedSlice", **masks))


def state(*shape):
    return x(*shape, fields={"isVariable": True})


def lstm(
    steps, batch, *, peepholes=False, coupled=False, projection=(), norms=False, one_step=False, **others
):
    cells, width = 5, 3 if projection else 5
    seeds = itertools.count(1)

    def group(*shape, present=True, count=4):
        return [
            w(*shape, seed=next(seeds), within=(-0.8, 1)) if present and (gate or not coupled) else None
            for gate in range(count)
        ]

    shape = (batch, 4) if one_step else (steps, batch, 4) if others.get("time_major") else (batch, steps, 4)
    inputs = [
        x(*shape),
        *group(cells, 4),
        *group(cells, width),
        *group(cells, present=peepholes, count=3),
        *group(cells),
    ]
    inputs += [*projection, None, None][:2]
    inputs += [
        state(batch, width),
        state(batch, cells),
        *group(cells, present=norms),
    ]
    others.setdefault("fused_activation_function", TANH)
    if one_step:
        return op("LSTM", *inputs, options=options("LSTM", **others))
    return op(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", *inputs, options=options("UnidirectionalSequenceLSTM", **others)
    )


def _images():
    for padding in (SAME, VALID):
        yield conv(
            x(1, 8, 9, 3), w(5, 3, 2, 3), stride=(2, 3), padding=padding, fused_activation_function=RELU6
        )
        yield conv(x(2, 9, 8, 4), w(6, 3, 3, 2), dilation=(2, 3), padding=padding)
        yield conv(
            x(1, 7, 8, 3),
            w(1, 3, 2, 6),
            kind="DepthwiseConv2D",
            stride=(2, 1),
            padding=padding,
            depth_multiplier=2,
        )
        for kind in ("MAX", "AVERAGE", "L2"):
            yield pool(kind, x(2, 7, 8, 3), (3, 2), (2, 3), padding=padding, fused_activation_function=RELU1)
        yield pool("AVERAGE", x(1, 4, 6, 3), (4, 6), (2, 6), padding=padding)
    yield deconv(x(1, 3, 4, 2), w(5, 3, 4, 2), (6, 8), (2, 2), w(5), fused_activation_function=RELU)
    yield deconv(x(2, 3, 4, 2), w(5, 3, 2, 2), (5, 10), (2, 3))
    yield deconv(x(1, 3, 4, 2), w(5, 3, 3, 2), (8, 6), (2, 1), padding=VALID)
    for kind, table in (("BILINEAR", "ResizeBilinear"), ("NEAREST_NEIGHBOR", "ResizeNearestNeighbor")):
        for flags in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
            for size in ([8, 12], [3, 17], [1, 6]):
                yield op(f"RESIZE_{kind}", x(2, 4, 6, 3), size, options=options(table, **flags))
    yield op("RESIZE_NEAREST_NEIGHBOR", x(1, 26, 2, 1), [22, 82], options=options("ResizeNearestNeighbor"))
    yield op(
        "RESIZE_NEAREST_NEIGHBOR",
        x(1, 3, 2, 2, dtype="uint8"),
        [5, 7],
        options=options("ResizeNearestNeighbor"),
    )
    yield op("DEPTH_TO_SPACE", x(2, 2, 3, 8), options=options("DepthToSpace", block_size=2))
    yield op("SPACE_TO_DEPTH", ints(1, 6, 3, 2), options=options("SpaceToDepth", block_size=3))
    spread = op("SPACE_TO_BATCH_ND", x(1, 7, 8, 3), [2, 3], [[2, 3], [3, 4]])
    yield op("BATCH_TO_SPACE_ND", conv(spread, w(4, 3, 3, 3), padding=VALID), [2, 3], [[0, 1], [1, 0]])
    yield op("BATCH_TO_SPACE_ND", op("SPACE_TO_BATCH_ND", x(2, 7, 3), [2], [[1, 0]]), [2], [[0, 3]])


def _elementwise():
    plain = "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC NEG ROUND SIGN SIN"
    plain += " RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1"
    yield from (op(kind, x(3, 9, within=(-7, 7))) for kind in (*plain.split(), "SQUARE", "TANH"))
    yield from (op(kind, x(3, 5, **POSITIVE)) for kind in ("LOG", "SQRT", "RSQRT"))
    yield from (op(kind, ints(3, 5)) for kind in ("ABS", "NEG", "SIGN"))
    yield op("LEAKY_RELU", turned(1, 2, 3, 4), options=options("LeakyRelu", alpha=0.3))
    yield from (op("GELU", x(30), options=options("Gelu", approximate=each)) for each in (False, True))
    yield from (op("PRELU", turned(1, 2, 3, 4), each) for each in (w(1), w(1, 1, 4), w(2, 3, 4), x(4)))
    for kind in ("Add", "Sub", "Mul", "Div"):
        table = options(kind, fused_activation_function=RELU6)
        for other in (
            w(**POSITIVE),
            w(4, **POSITIVE),
            w(3, 1, **POSITIVE),
            w(3, 4, **POSITIVE),
            x(2, 1, 4, **POSITIVE),
        ):
            yield [
                op(kind.upper(), *pair, options=table)
                for pair in itertools.permutations([turned(1, 2, 3, 4), other])
            ]
        yield op(kind.upper(), ints(3, 4), ints(4, within=(1, 3)), options=table)
    yield op("ADD", turned(1, 2, 3, 4), x(5, 1, 1, 1, 4))
    for kind in ("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE", "FLOOR_DIV", "FLOOR_MOD"):
        yield [op(kind, x(3, 4), other) for other in (x(4), const(0.7))]
        yield op(kind, ints(3, 8), [-3, -2, -1, 1, 2, 3, 4, 5])
    yield [op("POW", x(3, 4, **POSITIVE), other) for other in (x(4), 2.0, 0.5, -1.3)]
    yield op("POW", ints(6), 3)
    yield op("ATAN2", x(3, 4), x(3, 4))
    yield op("ADD_N", turned(1, 2, 3, 4), x(1, 2, 3, 4), w(1, 2, 3, 4))
    for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield [op(kind, ints(9, 8), ints(8), to="bool"), op(kind, x(5), 0.5, to="bool")]
    yield from (op(kind, x(4, 5, dtype="bool"), x(5, dtype="bool")) for kind in ("LOGICAL_AND", "LOGICAL_OR"))
    yield op("LOGICAL_NOT", x(7, dtype="bool"))
    yield from (op(kind, ints(9), ints(9, within=(0, 3))) for kind in ("BITWISE_XOR", "RIGHT_SHIFT"))
    yield op("SELECT", x(4, dtype="bool"), x(4, 4), x(4, 4), to="float32")
    yield op("SELECT_V2", x(4, dtype="bool"), ints(4, 4), 3, to="int32")
    for source, target in itertools.permutations(("float32", "int64", "uint8", "bool"), 2):
        yield op("CAST", x(9, dtype=source, within=(0, 1) if source == "bool" else (0, 90)), to=target)
    yield op("CAST", x(9, dtype="uint8", scale=0.5, zero=3), to="float32")
    yield op("ADD", x(4), op("DEQUANTIZE", w(4, dtype="float16"), to="float32"))


def _along_axes():
    for kind in ("MEAN", "SUM", "REDUCE_PROD", "REDUCE_MAX", "REDUCE_MIN"):
        for axes, keeps in (([1, 2], False), ([-1, 3], True), (1, False), ([0, 1, 2, 3], False)):
            yield op(kind, turned(1, 2, 3, 2), axes, options=options("Reducer", keep_dims=keeps))
        yield op(kind, ints(3, 4), [0], options=options("Reducer"))
    yield from (
        op(kind, x(8, 2, dtype="bool"), [1], options=options("Reducer"))
        for kind in ("REDUCE_ANY", "REDUCE_ALL")
    )
    yield op("ARG_MAX", turned(1, 3, 4, 5), -1, options=options("ArgMax", output_type=4), to="int64")
    yield op("ARG_MIN", ints(30, 4), [0], options=options("ArgMin", output_type=2), to="int32")
    yield op("TOPK_V2", ints(3, 20), 6, to=["int32", "int32"])
    for exclusive, reverse in itertools.product((False, True), repeat=2):
        yield op("CUMSUM", x(3, 4), -2, options=options("Cumsum", exclusive=exclusive, reverse=reverse))
    yield op("SOFTMAX", turned(1, 2, 3, 4), options=options("Softmax", beta=0.6))
    yield op("LOG_SOFTMAX", x(3, 7, within=(-90, 90)))
    yield op("L2_NORMALIZATION", x(3, 7), options=options("L2Norm"))
    yield op("L2_NORMALIZATION", x(3, 7, within=(0, 1e-8)), options=options("L2Norm"))


def _products():
    yield dense(turned(1, 2, 3, 4), w(5, 24), w(5), fused_activation_function=RELU)
    yield from (dense(x(2, 3, 4), w(5, 4), keep_num_dims=keeps) for keeps in (False, True))
    yield from (dense(x(3, 4), *operands) for operands in ((x(5, 4), w(5)), (x(5, 4), None), (w(5, 4), x(5))))
    for left, right in itertools.product((False, True), repeat=2):
        table = options("BatchMatMul", adj_x=left, adj_y=right)
        yield [op("BATCH_MATMUL", x(2, 1, 4, 4), other, options=table) for other in (x(3, 4, 4), w(4, 4))]
    for shape, lengths in (((3, 1, 12), [1, 16]), ((2, 5, 9), [4, 8]), ((3, 8), [4, 8])):
        spectrum = op("RFFT2D", x(*shape), lengths, to="complex64")
        flat = op("RESHAPE", spectrum, [-1])
        yield [
            op("COMPLEX_ABS", flat, to="float32"),
            op("REAL", spectrum, to="float32"),
            op("IMAG", flat, to="float32"),
        ]


def _recurrent():
    yield from (lstm(6, 2, time_major=major) for major in (False, True))
    yield lstm(6, 2, cell_clip=0.4, peepholes=True)
    yield lstm(3, 2, peepholes=True, projection=[w(3, 5)], fused_activation_function=RELU6)
    yield lstm(4, 2, coupled=True, peepholes=True, projection=[w(3, 5), w(3)], proj_clip=1.0, cell_clip=0.6)
    yield lstm(3, 2, norms=True, peepholes=True)
    yield lstm(1, 2, one_step=True)
    weights = w(5, 4), w(5, 5), w(5)
    for major in (False, True):
        table = options("SequenceRNN", time_major=major, fused_activation_function=TANH)
        yield op("UNIDIRECTIONAL_SEQUENCE_RNN", x(3, 3, 4), *weights, state(3, 5), options=table)
    yield op("RNN", x(2, 4), *weights, state(2, 5), options=options("RNN"))


def _movement():
    image = turned(1, 4, 5, 6)
    yield [op("RESHAPE", image, [2, -1]), op("RESHAPE", image, options=options("Reshape", new_shape=[-1, 6]))]
    yield from (
        op("SQUEEZE", turned(1, 3, 1, 4), options=options("Squeeze", squeeze_dims=axes))
        for axes in ([], [-2])
    )
    yield [op("EXPAND_DIMS", image, axis) for axis in (1, -1)]
    yield [op("TRANSPOSE", each, [2, 0, -1, 1]) for each in (image, x(2, 3, 4, 5))]
    for axis in (1, -1):
        parts = image, x(1, 4, 5, 6), w(1, 4, 5, 6)
        yield op("CONCATENATION", *parts, options=options("Concatenation", axis=axis))
        yield op("PACK", *parts, options=options("Pack", values_count=3, axis=axis))
    yield op("UNPACK", image, options=options("Unpack", num=4, axis=-3), to=[None] * 4)
    yield op("SPLIT", -1, image, options=options("Split", num_splits=3), to=["float32"] * 3)
    yield op("SPLIT_V", image, [1, -1, 2], 2, options=options("SplitV", num_splits=3), to=[None] * 3)
    yield op("SLICE", image, [0, 1, 2, 3], [1, -1, 2, 3])
    yield op("SLICE", x(5, 6, 2), op("MUL", ints(3, within=(1, 2)), [1, 1, 0]), [2, 3, 2])
    yield strided(image, [0, -1, 1, 9], [1, -9, 4, 0], [1, -2, 2, -1])
    yield strided(image, [0, 2, 3], [1, 3, 3], [1, 1, -1], begin_mask=1, end_mask=4, shrink_axis_mask=2)
    yield strided(
        image, [0, 0, -2], [0, 0, -1], [1, 1, 1], ellipsis_mask=1, new_axis_mask=2, shrink_axis_mask=4
    )
    yield strided(x(9, 5), [2, 1], [3, 2], [1, 1], offset=True)
    yield op("REVERSE_V2", image, [1, 2])
    yield op("TILE", image, [2, 1, 3, 2])
    yield conv(op("PAD", x(1, 4, 5, 3), [[0, 0], [1, 0], [2, 1], [0, 0]]), w(2, 3, 3, 3), padding=VALID)
    yield [op("PAD", ints(2, 3), [[1, 0], [2, 1]]), op("PADV2", image, [[0, 1], [1, 0], [2, 1], [0, 3]], 2.5)]
    for mode in (0, 1):
        yield op(
            "MIRROR_PAD",
            image,
            [[0, 0], [3 + mode, 1], [0, 2], [1, 0]],
            options=options("MirrorPad", mode=mode),
        )
    yield op("BROADCAST_TO", x(3, 1), op("BROADCAST_ARGS", [3, 1], [2, 1, 4]))
    shape = op("SHAPE", image, options=options("Shape", out_type=2), to="int32")
    count = op("REDUCE_PROD", strided(shape, [1], [3], [1]), [0], options=options("Reducer"))
    yield op("RESHAPE", image, op("PACK", count, -1, options=options("Pack", values_count=2)))
    yield [
        shape,
        op("FILL", shape, x(), to="float32"),
        op("RANK", image, to="int32"),
        op("ZEROS_LIKE", image),
    ]
    yield [op("ADD", ints(3), op("RANGE", 9, 1, -3)), op("ADD", x(4), op("RANGE", 0.5, 1.5, 0.3))]


def _indexing():
    places = {"within": (0, 2)}
    yield op("EMBEDDING_LOOKUP", ints(5, **places), w(3, 4), to="float32")
    yield op(
        "EMBEDDING_LOOKUP", ints(5, **places), w(3, 4, dtype="int8", scale=[0.1, 0.2, 0.3]), to="float32"
    )
    table = op("DEQUANTIZE", w(3, 4, dtype="uint8", scale=0.1, zero=9), to="float32")
    yield op("GATHER", table, ints(2, 5, **places), options=options("Gather", axis=1))
    for axis, shared in ((0, 0), (-2, 0), (1, 1), (2, 1), (2, -1)):
        table = options("Gather", axis=axis, batch_dims=shared)
        yield op("GATHER", x(3, 4, 5, 2), x(3, 4, dtype="int64", **places), options=table)
    yield op("GATHER_ND", x(3, 4, 5), ints(6, 2, **places))
    yield op("SCATTER_ND", ints(9, 2, **places), x(9, 5), [3, 4, 5], to="float32")
    for axis in (-1, 1):
        yield op(
            "ONE_HOT",
            ints(4, 6, within=(-1, 5)),
            5,
            0.9,
            0.1,
            options=options("OneHot", axis=axis),
            to="float32",
        )
    for within in ((1, 2), (-3, -1), (7, 9)):
        yield op("DYNAMIC_UPDATE_SLICE", x(2, 6, 5), x(2, 2, 3), ints(3, within=within))


def _flow():
    def like(*shapes):
        return [x(*shape) for shape in shapes]

    a, b = like((2, 3), (2, 3))
    branches = ([op("TANH", a)], [a]), ([op("ADD", b, w(3))], [b])
    table = options("If", then_subgraph_index=1, else_subgraph_index=2)
    for condition in (const([False]), *(x(1, dtype="bool", within=(each, each)) for each in (0, 1))):
        yield Model(op("IF", condition, x(2, 3), options=table, to=x(2, 3)), *branches)
    (count, step), (unused, total), (rows, others) = (ints(), ints()), like((3,), (3,)), like((4, 3), (4, 3))
    goes_on = [op("LESS", count, 4, to="bool")], [count, unused, others]
    row = op("GATHER", rows, step, options=options("Gather"))
    body = [op("ADD", step, 1), op("TANH", op("ADD", total, row)), op("NEG", rows)], [step, total, rows]
    table = options("While", cond_subgraph_index=1, body_subgraph_index=2)
    yield Model(op("WHILE", 0, x(3), x(4, 3), options=table, to=[ints(), x(3), x(4, 3)]), goes_on, body)
    table = options(
        "StableHLOComposite", name="own.tanh", composite_attributes=[0, 0, 1], decomposition_subgraph_index=1
    )
    yield Model(op("STABLEHLO_COMPOSITE", x(2, 3), options=table, to=x(2, 3)), branches[0])


def _models(*groups):
    return [each if isinstance(each, Model) else Model(each) for group in groups for each in group()]


def q(*shape, dtype="int8", scale=0.05, zero=-9):
    return x(*shape, dtype=dtype, scale=scale, zero=zero + 128 * (dtype == "uint8"))


def by_channel(*shape, axis=0, dtype="int8"):
    """Filters, and their bias for an input that `q` made."""
    scales = np.linspace(0.001, 0.003, shape[axis])
    bias = w(shape[axis], dtype="int32", within=(-9000, 9000), scale=0.05 * scales)
    return w(*shape, dtype=dtype, within=(-127, 127), scale=scales, axis=axis), bias


def _quantized():
    yield conv(
        q(1, 7, 8, 5),
        *by_channel(6, 3, 3, 5),
        stride=(2, 1),
        to=q(zero=-100),
        fused_activation_function=RELU6,
    )
    yield conv(
        q(1, 7, 8, 6),
        *by_channel(1, 3, 3, 6, axis=3),
        kind="DepthwiseConv2D",
        to=q(zero=20),
        depth_multiplier=1,
    )
    yield deconv(q(1, 3, 4, 2), *by_channel(5, 3, 3, 2)[:1], (6, 8), (2, 2), by_channel(5, 1)[1], to=q())
    yield dense(q(3, 20), *by_channel(7, 20), to=q(scale=0.1))
    for zero, within in ((120, (0, 247)), (100, (0, 255))):
        filters = w(6, 3, 3, 5, dtype="uint8", within=within, scale=0.002, zero=zero)
        bias = w(6, dtype="int32", within=(-9000, 9000), scale=1e-4)
        yield conv(q(1, 7, 8, 5, dtype="uint8"), filters, bias, to=q(dtype="uint8", scale=0.1))
    for dtype in ("int8", "uint8"):
        image = q(1, 4, 6, 3, dtype=dtype)
        for kind in ("Add", "Sub", "Mul"):
            other = q(3, dtype=dtype, scale=0.02, zero=30)
            yield op(kind.upper(), image, other, options=options(kind), to=q(dtype=dtype, scale=0.07))
        yield [pool(kind, image, (3, 3), (2, 2)) for kind in ("MAX", "AVERAGE")]
        yield op("MEAN", image, [1, 2], options=options("Reducer"), to=q(dtype=dtype, scale=0.02))
        shares = {"dtype": dtype, "scale": 1 / 256, "zero": -128}
        yield [
            op("SOFTMAX", image, options=options("Softmax", beta=1.0), to=q(**shares)),
            op("LOGISTIC", image, to=q(**shares)),
        ]
        yield op("PAD", op("RESHAPE", image, [1, 3, 8, 3]), [[0, 0], [1, 0], [2, 1], [0, 1]])
        yield op("CONCATENATION", image, image, options=options("Concatenation", axis=3))
        yield op("RESIZE_BILINEAR", image, [7, 9], options=options("ResizeBilinear", half_pixel_centers=True))
        yield op("ARG_MAX", image, 3, options=options("ArgMax", output_type=2), to="int32")
        yield [
            op("QUANTIZE", x(40, within=(-9, 9)), to=q(dtype=dtype)),
            op("DEQUANTIZE", image, to="float32"),
        ]
    yield op("QUANTIZE", q(40, dtype="uint8"), to=q(scale=0.03, zero=5))
    yield op("BATCH_MATMUL", q(2, 3, 4), q(4, 5, zero=3), options=options("BatchMatMul"), to=q(scale=0.4))
    filters, bias = by_channel(6, 3, 3, 5)
    bias = const(bias.values, "int64", scale=2e-4 * filters.scale)
    yield conv(x(1, 4, 4, 5, dtype="int16", scale=2e-4), filters, bias, to=x(dtype="int16", scale=3e-4))


EXACT = _models(_images, _elementwise, _along_axes, _products, _recurrent, _movement, _indexing, _flow)
QUANTIZED = _models(_quantized)
