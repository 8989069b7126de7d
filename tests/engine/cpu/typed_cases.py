"""Random graphs for the kernels of typed tensors. It needs no pytest, so emulators can use it.

A case takes a `Trial`, adds inputs and nodes to it, and returns the outputs.
"""

import math

import numpy as np

from netlap_engine import ops
from netlap_engine.graph import DTYPES, INTEGER_TYPES
from netlap_engine.ops.arithmetic import BINARY_FUNCTIONS, COMPARISONS
from netlap_engine.ops.recurrent import GATES, USUAL_ACTIVATIONS
from netlap_engine.weights import Stored
from tests.engine.cpu.guarded import run_on_cpu
from tests.engine.graphs import Sketch, reference_outputs

NUMBERS = ("float32", *INTEGER_TYPES)
SPECIAL = (0.0, -0.0, 1, -1, 0.5, -2.5, 3, 255.5, 2.0**31, -(2.0**63), 3e38, np.inf, -np.inf, np.nan)
ON_BITS = ("and", "or", "xor", "shl", "shr")


class Trial(Sketch):
    def __init__(self, seed):
        super().__init__()
        self.random = np.random.default_rng(seed)
        self.values = {}

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def between(self, low, high):
        return int(self.random.integers(low, high + 1))

    def any_shape(self, least_rank=1, sizes=(1, 2, 3, 5, 9, 17, 35, 70)):
        shape = tuple(self.pick(*sizes) for _ in range(self.between(least_rank, 4)))
        return shape if math.prod(shape) < 12_000 else self.any_shape(least_rank, sizes)

    def given(self, values):
        """An input whose axes lie in any order in memory."""
        order, name = self.random.permutation(values.ndim), f"x{len(self.values)}"
        self.values[name] = np.array(values.transpose(np.argsort(order)), order="C")
        stored = self.input(name, self.values[name].shape, values.dtype.name)
        return self.add(ops.Transpose(tuple(order.tolist())), stored)

    def plain(self, shape, dtype="float32", low=-4, high=4):
        if dtype == "float32":
            return self.given(self.random.uniform(low, high, shape).astype(dtype))
        return self.given(self.random.integers(low, high, shape).astype(dtype))

    def awkward(self, shape, dtype):
        """Few different values, so that there are ties, and among them the type's extremes."""
        if dtype == "bool":
            return self.plain(shape, dtype, 0, 2)
        if dtype == "float32":
            few = np.array([*SPECIAL, *self.random.uniform(-9, 9, 30)], dtype)
        else:
            limits = np.iinfo(dtype)
            few = np.array(
                [limits.min, limits.max, *self.random.integers(limits.min, limits.max, 4, dtype)], dtype
            )
            few = np.concatenate([few, np.array([-2, -1, 0, 1, 2, 3, 7, 8, 31, 64]).astype(dtype)])
        return self.given(np.asarray(self.random.choice(few, shape)))

    def weight(self, *shape):
        return Stored(self.random.uniform(-1, 1, shape).astype(np.float32) / math.sqrt(shape[-1]))


def arithmetic(trial):
    shape, dtype = trial.any_shape(), trial.pick("float32", *DTYPES)
    a, b = trial.awkward(shape, dtype), trial.awkward([trial.pick(1, size, size) for size in shape], dtype)
    kinds = {*BINARY_FUNCTIONS} - ({*ON_BITS} if dtype == "float32" else {"atan2"})
    kinds = sorted([*COMPARISONS, *ON_BITS[:3]] if dtype == "bool" else kinds)
    return [trial.add(ops.Binary(str(kind)), a, b) for kind in trial.random.choice(kinds, 6, replace=False)]


def casts(trial):
    x = trial.awkward(trial.any_shape(), trial.pick("float32", "float32", *DTYPES))
    return [trial.add(ops.Cast(dtype), x) for dtype in DTYPES]


def expressions(trial):
    shape = trial.any_shape()
    values = [trial.plain([trial.pick(1, size, size) for size in shape], "int32") for _ in range(3)]
    for _ in range(trial.between(3, 14)):
        a, b, c = (trial.pick(*values[-4:]) for _ in range(3))
        rounded = trial.add(
            ops.Activation("floor"),
            trial.add(ops.Activation("affine", 0.5), trial.add(ops.Cast("float32"), a)),
        )
        chosen = trial.add(ops.Where(), trial.add(ops.Binary("less"), a, b), c, a)
        values.append(
            trial.pick(chosen, trial.add(ops.Binary("sub"), a, b), trial.add(ops.Cast("int32"), rounded))
        )
    return list({values[-1], trial.pick(*values)})


def movements(trial):
    shape, dtype = trial.any_shape(2), trial.pick(*DTYPES)
    x = trial.awkward(shape, dtype)
    repeated = trial.add(ops.Broadcast(shape), trial.awkward(shape[1:], dtype))
    joined = trial.add(
        ops.Concat(trial.between(0, len(shape) - 1)), x, repeated, trial.add(ops.Cast(dtype), x)
    )
    padded = trial.add(ops.Pad(tuple((trial.between(0, 2), trial.between(0, 2)) for _ in shape), 1), x)
    return [joined, padded, trial.add(ops.Reshape(shape[::-1]), x), repeated]


def reductions(trial):
    shape, dtype = trial.any_shape(), trial.pick("float32", *NUMBERS)
    axes = tuple(axis for axis in range(len(shape)) if trial.pick(True, False))
    wild = trial.awkward(shape, dtype)
    tame = trial.plain(shape, low=0.99, high=1.01) if dtype == "float32" else wild
    running = ops.CumSum(trial.between(0, len(shape) - 1), trial.pick(True, False), trial.pick(True, False))
    return [
        trial.add(running, tame),
        *(trial.add(ops.Reduce(kind, axes), tame) for kind in ("sum", "mean", "prod")),
        *(trial.add(ops.Reduce(kind, axes), wild) for kind in ("max", "min")),
    ]


def rankings(trial):
    shape = trial.any_shape()
    x, axis = (
        trial.awkward(shape, trial.pick("float32", "float32", *NUMBERS)),
        trial.between(0, len(shape) - 1),
    )
    best = ops.ArgMax(axis, trial.pick(True, False), trial.pick(True, False))
    counts = (trial.between(1, shape[axis]), shape[axis])
    return [trial.add(best, x), *(trial.add(ops.TopK(axis, k, trial.pick(True, False)), x) for k in counts)]


def indexing(trial):
    shape, dtype = trial.any_shape(), trial.pick("float32", *NUMBERS)
    data, axis = trial.plain(shape, dtype), trial.between(0, len(shape) - 1)
    reduction, index_type = trial.pick(None, None, "add", "mul", "max", "min"), trial.pick("int32", "int64")

    def indices(form, sizes):
        return trial.given(
            np.asarray(trial.random.integers(np.negative(sizes), sizes, form)).astype(index_type)
        )

    def scattered(op, places, like):
        return trial.add(op, data, places, trial.plain(trial.shape(like), dtype, -1, 2))

    few = [trial.between(1, 5) for _ in range(trial.between(0, 2))]
    each = indices([trial.between(1, size + 3 * (a == axis)) for a, size in enumerate(shape)], shape[axis])
    stop = trial.between(axis + 1, len(shape))
    points = indices([*few, stop], shape[:stop])
    batched = indices([*shape[:axis], *few, stop - axis], shape[axis:stop])
    elements, rows = trial.add(ops.GatherElements(axis), data, each), trial.add(ops.GatherND(), data, points)
    return [
        trial.add(ops.Gather(axis), data, indices(few, shape[axis])),
        trial.add(ops.GatherND(axis), data, batched),
        elements,
        rows,
        scattered(ops.ScatterElements(axis, reduction), each, elements),
        scattered(ops.ScatterND(reduction), points, rows),
    ]


def sampling(trial):
    rank, batch = trial.pick(1, 2, 2, 3), trial.between(1, 2)
    data = trial.plain([batch, *(trial.between(1, 7) for _ in range(1 + rank))])
    grid = trial.random.uniform(-3, 3, [batch, *(trial.between(1, 11) for _ in range(rank)), rank])
    padding = trial.pick("zeros", "border", "reflection")
    strays = (np.nan, np.inf, -1, 1, *[1e30] * (padding != "reflection"))
    grid.flat[:: trial.between(5, 50)] = trial.pick(*strays)
    grid, corners = trial.given(grid.astype(np.float32)), trial.pick(True, False)
    return [
        trial.add(ops.GridSample(mode, padding, corners), data, grid)
        for mode in ("nearest", "linear", "cubic")
    ]


def recurrence(trial):
    kind, steps, batch, cells = (
        trial.pick(*GATES),
        trial.between(1, 6),
        trial.between(1, 9),
        trial.pick(1, 7, 16, 35, 70),
    )
    reverse, has_lengths, is_plain, variant = (trial.pick(True, False) for _ in range(4))
    width = trial.pick(cells, cells, 5, 41) if kind == "lstm" else cells
    weights = {"weight": trial.weight(GATES[kind] * cells, width)}
    weights |= {"projection": trial.weight(width, cells)} if width != cells else {}
    weights |= {"peepholes": trial.weight(3 * cells)} if kind == "lstm" and not is_plain else {}
    weights |= {"bias": trial.weight(cells)} if kind == "gru" and variant else {}
    usual = USUAL_ACTIVATIONS[kind]
    activations = usual if is_plain else (ops.Activation("hard_sigmoid", 0.2, 0.5), *usual[1:])
    clip = None if is_plain else 1.5
    op = ops.Recurrent(
        kind, activations, reverse, clip, variant and kind == "gru", variant and kind == "lstm"
    )
    states = [trial.plain((batch, size)) for size in (width, cells)[: op.states]]
    lengths = [trial.plain((batch,), "int32", -1, steps + 2)] if has_lengths else []
    return [
        trial.add(op, trial.plain((steps, batch, GATES[kind] * cells)), *states, *lengths, weights=weights)
    ]


def integer_products(trial):
    dtype, filters, depth = (
        trial.pick("int8", "uint8"),
        trial.pick(1, 6, 16, 50),
        trial.pick(1, 3, 16, 67, 300),
    )
    if trial.pick(True, False):
        op, shape, by_filter = ops.IntegerLinear(filters), (2, trial.between(1, 9), depth), (filters,)
        weight_shape = (filters, depth)
    else:
        groups, kernel = trial.between(1, 3), (trial.between(1, 3), trial.between(1, 3))
        window = ops.Window(kernel, (1, trial.between(1, 2)), tuple(trial.between(0, 1) for _ in range(4)))
        op, shape = ops.IntegerConv(groups * filters, window, groups), (1, groups * depth, 4, 7)
        weight_shape, by_filter = (groups * filters, depth, *kernel), (groups * filters, 1, 1)
    extremes = trial.pick((-64, 64), (-128, 127))
    weights = {
        "weight": Stored(trial.random.choice([*extremes, *extremes, 3, -17], weight_shape).astype(np.float32))
    }
    operands = trial.awkward(shape, dtype), trial.awkward((), dtype)
    exact, x = (trial.add(op, *operands, weights=weights) for _ in range(2))
    x = trial.add(ops.Cast("float32"), x)
    for kind, other in (("mul", trial.pick((), by_filter)), ("add", by_filter), ("add", trial.shape(x))):
        x = trial.add(ops.Binary(kind), trial.plain(other), x) if trial.between(0, 3) else x
        x = x if trial.between(0, 3) else trial.add(ops.Activation("relu"), x)
    a, b = trial.awkward((2, 3, depth), "int32"), trial.awkward((depth, filters), "int32")
    return [exact, x, trial.add(ops.MatMul(), a, b)]


CASES = [
    arithmetic,
    casts,
    expressions,
    movements,
    reductions,
    rankings,
    indexing,
    sampling,
    recurrence,
    integer_products,
]


def check(case, seed, isa=None, precision="fp32"):
    """Integers must be the reference's exactly. Returns the kernels."""
    trial = Trial(seed)
    graph = trial.done(*case(trial))
    got, kernels = run_on_cpu(graph, trial.values, isa, trial.between(1, 4), precision)
    nodes = {node.name: node.op for node in graph.nodes}
    for name, expected in reference_outputs(graph, trial.values).items():
        label = f"{nodes[name]} in {case.__name__} {seed}, after {kernels}"
        assert (got[name].dtype, got[name].shape) == (expected.dtype, expected.shape), label
        if expected.dtype.kind == "f":
            largest = min(
                np.abs(expected[np.isfinite(expected)]).max(initial=0), 1e6 if case is integer_products else 1
            )
            np.testing.assert_allclose(got[name], expected, 1e-4, 1e-5 * largest + 1e-35, err_msg=label)
        else:
            np.testing.assert_array_equal(got[name], expected, label)
    return kernels
