"""Seeded awkward cases for int8 and the 16-bit floats. They need no pytest, so emulators run them too."""

import random
from dataclasses import replace

import numpy as np

from netlap_engine import calibration, ops
from netlap_engine.weights import Quantized, Stored, Unset
from tests.engine.cpu.guarded import check_on_cpu, run_on_cpu
from tests.engine.graphs import Sketch, assert_close, reference_outputs, signed_inputs

FAMILIES = ("pointwise", "windowed", "deep", "stem", "depthwise", "narrow_groups", "dense", "square")
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2, "bf16": 3e-2}
_CHANNELS = (5, 8, 13, 16, 24, 33, 58, 64, 70)
_ACTIVATIONS = (None, *(ops.Activation(*a) for a in (["relu"], ["leaky", 0.1], ["clip", -0.5, 2], ["swish"])))


def any_window(draw):
    pairs = [(draw.randint(1, most), draw.randint(1, most)) for most in (5, 3, 2)]
    return ops.Window(pairs[0], pairs[1], tuple(draw.randint(0, 3) for _ in range(4)), pairs[2])


def any_grid(draw, extent):
    extent *= draw.uniform(0.9, 1.1)  # so that the points of one do not fall halfway between another's
    if draw.random() < 0.5:
        return ops.Grid(127 / extent)
    zero = draw.choice([-128, 0, draw.randint(-100, 100)])
    return ops.Grid(128 / extent, zero, -128, 127, halves_away=False)


def product(draw, family, graph, before):
    """One product of the family, on an input that has passed through `before`."""
    depth, filters, groups, window = draw.choice(_CHANNELS), draw.choice(_CHANNELS), 1, any_window(draw)
    size = draw.randint(9, 20), draw.randint(9, 20)
    match family:
        case "pointwise":
            window, groups = ops.Window((1, 1)), draw.choice([1, 1, 2])
            depth, filters = depth * groups, (filters + 1) * groups
        case "deep":  # more than one pass
            depth, window, size = 250, ops.Window((3, 3), (3, 3), (1, 1, 1, 1)), (7, 8)
        case "stem":
            depth = draw.randint(1, 4)
        case "depthwise":
            groups = filters = depth
        case "narrow_groups":
            groups = depth
            filters = depth = groups * draw.choice([2, 4])
        case "square":  # Winograd's, or in slabs on AMX
            depth, filters, window, size = 64, 40, ops.Window((3, 3), pads=(1, 1, 1, 1)), (18, 19)
        case "dense":
            return graph.dense(before(graph.input("x", (depth, *draw.choice([(1, 1), (3, 2)])))), filters)
    return graph.conv(before(graph.input("x", (depth, *size))), filters, groups=groups, window=window)


def with_int8_weights(graph):
    def rounded(node):
        if "weight" not in node.weights:
            return node
        return replace(node, weights={**node.weights, "weight": Quantized.of(node.weights["weight"])})

    return graph.with_nodes(map(rounded, graph.nodes))


def assert_same_codes(got, expected, step, label):
    """The last bit of a float may tip a value to the next code, but only one in hundreds."""
    apart = np.abs(got - expected) / step
    assert apart.max() < 1.01 and (apart > 0.01).mean() <= 0.005 + 1 / apart.size, f"{label}: {apart.max()}"
    assert len(np.unique(expected)) > min(3, expected.size // 4), "the case tests too little"


def check_integer_sums(family, seed, **target):
    """With all scales 1 and codes up to both ends of their range, the output is the exact sum."""
    draw, graph, values = random.Random(seed), Sketch(), np.random.default_rng(seed)
    grid = ops.Grid(1, draw.choice([0, 0, -128, 37]), -128, 127)
    graph = graph.done(product(draw, family, graph, lambda x: graph.add(ops.Quantize(grid), x)))

    def extreme(shape):
        return values.integers(-200, 200, shape).clip(-128, 127).astype(np.float32)

    quantize, node = graph.nodes
    shape = node.weights["weight"].shape
    weight = Quantized(Stored(extreme(shape)), Stored(np.ones(shape[0])))
    graph = graph.with_nodes([quantize, replace(node, weights={"weight": weight})])
    inputs = {"x": extreme(graph.shape("x")) - grid.zero}
    (expected,) = reference_outputs(graph, inputs).values()
    outputs, kernels = run_on_cpu(graph, inputs, precision="int8", **target)
    assert np.abs(expected).max() < 2**24 and np.array_equal(outputs[node.name], expected), kernels
    assert "int8" in kernels[1], kernels
    return kernels


def check_requantisation(family, seed, **target):
    """A product with any epilogue, whose output is codes, floats or both."""
    draw, graph = random.Random(seed), Sketch()

    def rounded(x, extent=3):
        return graph.add(ops.Quantize(any_grid(draw, extent)), x)

    def activated(x):
        return graph.add(activation, x) if (activation := draw.choice(_ACTIVATIONS)) else x

    x = activated(product(draw, family, graph, rounded))
    ending = draw.choice(["plain", "pool", "add", "add codes", "add rounded"])
    if ending == "pool" and min(graph.shape(x)[1:]) > 1:
        x = graph.add(ops.Pool("max", ops.Window((2, 2), (2, 2))), x)
    elif ending.startswith("add"):
        other = graph.input("residual", graph.shape(x))
        other = other if ending == "add" else rounded(other)
        x = activated(graph.add(ops.Binary("add"), other, rounded(x, 2) if "rounded" in ending else x))
    grid = any_grid(draw, 5)
    codes = graph.add(ops.Quantize(grid), x)
    floats = [x] * (draw.random() < 0.3 and "rounded" not in ending)
    graph = with_int8_weights(graph.done(codes, *floats))
    inputs = signed_inputs(graph, seed)
    expected = reference_outputs(graph, inputs)
    outputs, kernels = run_on_cpu(graph, inputs, precision="int8", **target)
    assert_same_codes(outputs[codes], expected[codes], 1 / grid.scale, kernels)
    for name in floats:
        assert_close(outputs[name], expected[name], 1e-5, kernels)
    return kernels


def check_sixteen_bits(family, seed, precision, **target):
    """A product that reads and writes tensors between convolutions, which may be held in 16 bits."""
    draw, graph = random.Random(seed), Sketch()
    x = product(draw, family, graph, lambda x: graph.add(ops.Activation("tanh"), x))
    if activation := draw.choice(_ACTIVATIONS):
        x = graph.add(activation, x)
    if draw.random() < 0.4:
        other = graph.add(ops.Activation("tanh"), graph.input("residual", graph.shape(x)))
        x = graph.add(ops.Binary("add"), other, x)
    elif draw.random() < 0.5 and min(graph.shape(x)[1:]) > 1:
        x = graph.add(ops.Pool("max", ops.Window((2, 2), (2, 2))), x)
    graph = graph.done(x, graph.conv(x, 7))
    return check_on_cpu(graph, precision=precision, tolerance=TOLERANCES[precision], **target)


def any_operator(draw, graph, tensors):
    """One that is not a product, of the latest tensor."""
    x, (channels, height, width) = tensors[-1], graph.shape(tensors[-1])
    match draw.choice(["max", "max", "mean", "relu", "shuffle", "slice", "concat", "resize", "pad", "gate"]):
        case "max" | "mean" as kind:  # a mean of an even count of codes would often fall halfway between two
            window = ops.Window((3, 2 + (kind == "mean")), (1, draw.randint(1, 2)), (1, 1, 1, 1))
            return graph.add(ops.Pool(kind, window, count_padding=True), x)
        case "relu":
            return graph.add(ops.Activation("relu"), x)
        case "shuffle":
            groups = draw.choice([g for g in (1, 2, 3, 4) if channels % g == 0][-2:])
            x = graph.add(ops.Reshape((groups, channels // groups, height, width)), x)
            return graph.add(
                ops.Reshape((channels, height, width)), graph.add(ops.Transpose((1, 0, 2, 3)), x)
            )
        case "slice":
            return graph.add(ops.Slice.along(graph.shape(x), 0, range(channels // 3, channels)), x)
        case "concat":
            return graph.add(
                ops.Concat(0), x, draw.choice([t for t in tensors if graph.shape(t)[1:] == (height, width)])
            )
        case "resize":
            return graph.add(ops.Resize((height + 2, 7), "floor", (0.8, width / 7)), x)
        case "pad":
            return graph.add(ops.Pad(((0, 1), (1, 0), (0, 2))), x)
    return graph.add(ops.Binary("mul"), x, graph.add(ops.Reduce("max", (1, 2)), x))


def check_codes_through_operators(seed, **target):
    """Grids that agree and grids that differ, around operators that keep them and ones that do not."""
    draw, graph = random.Random(seed), Sketch()
    grids = [any_grid(draw, extent) for extent in (3, 2)]
    tensors = [graph.input("x", (draw.choice([3, 12, 58, 140, 600]), draw.randint(2, 6), draw.randint(2, 6)))]
    for _ in range(6):
        tensors.append(any_operator(draw, graph, tensors))
        if draw.random() < 0.5:
            tensors.append(graph.add(ops.Quantize(grids[draw.random() < 0.2]), tensors[-1]))
    output = graph.add(ops.Quantize(ops.Grid(29.37)), tensors[-1])
    graph = graph.done(output)
    inputs = signed_inputs(graph, seed)
    outputs, kernels = run_on_cpu(graph, inputs, precision="int8", **target)
    wrong = np.abs(outputs[output] - reference_outputs(graph, inputs)[output]) > 1e-4
    assert wrong.mean() < 0.01, kernels
    return kernels


def small_network():
    """A residual block, a depthwise one with a gate, a concatenation and a classifier."""
    graph, relu = Sketch(), ops.Activation("relu")
    x = graph.add(relu, graph.conv(graph.input("x", (3, 30, 26)), 24, 7, 2))
    x = graph.add(ops.Pool("max", ops.Window((3, 3), (2, 2))), x)
    x = graph.add(
        relu, graph.add(ops.Binary("add"), x, graph.conv(graph.add(relu, graph.conv(x, 16)), 24, 3))
    )
    y = graph.add(ops.Activation("swish"), graph.conv(x, 24, 5, groups=24))
    gate = graph.add(ops.Activation("sigmoid"), graph.dense(graph.add(ops.Reduce("mean", (1, 2)), y), 24))
    x = graph.add(ops.Concat(0), graph.conv(graph.add(ops.Binary("mul"), y, gate), 20), graph.conv(x, 12))
    return graph.done(graph.add(ops.Linear(9), graph.conv(x, 8), weights={"weight": Unset((9, 6))}))


def check_network(precision, **target):
    graph = small_network()
    if precision == "int8":
        graph = calibration.calibrated(graph, [signed_inputs(graph)])
    return check_on_cpu(graph, precision=precision, tolerance=3e-2, **target)


def check_everything(precision, seeds, threads=2):
    """Returns the names of the kernels that ran."""
    kernels = check_network(precision, threads=threads)
    for seed in seeds:
        for number, family in enumerate(FAMILIES, seed * len(FAMILIES)):
            target = {"threads": 1 + number % threads}
            if precision == "int8":
                kernels += check_integer_sums(family, number, **target)
                kernels += check_requantisation(family, number, **target)
                kernels += check_codes_through_operators(number, **target) if number % 2 else []
            else:
                kernels += check_sixteen_bits(family, number, precision, **target)
    return kernels
