"""int8, fp16 and bf16 on every x86 instruction set, real or emulated. tests/arm has ARM's."""

import contextlib
import os
import re
from dataclasses import replace

import numpy as np
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine import NetlapWarning, calibration, ops
from netlap_engine.backends.cpu import compiler, isa
from netlap_engine.backends.cpu.kernels import cook_toom
from netlap_engine.backends.cpu.kernels.arithmetic import arithmetic_for
from netlap_engine.backends.cpu.kernels.tile import Tile
from netlap_engine.backends.cpu.lowering import costs, lower, winograd
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.synthetic import make_input
from netlap_engine.weights import Quantized, Stored, Unset
from tests.engine.cpu import emulated, narrow_cases
from tests.engine.cpu.guarded import check_on_cpu, run_on_cpu
from tests.engine.cpu.random_graphs import random_graph
from tests.engine.cpu.test_compiling import CACHES, innermost_loops
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs

SEEDS = int(os.environ.get("NETLAP_TEST_EXAMPLES", "25")) // 25
EXPECTED = {
    ("sse", "int8"): "int8-pmaddwd",
    ("avx2", "int8"): "int8-pmaddwd",
    ("avx512", "int8"): "int8-pmaddwd",
    ("avx2-vnni", "int8"): "int8-vnni",
    ("avx512-vnni", "int8"): "int8-vnni",
    ("amx", "int8"): "amx_int8",
    ("sse", "fp16"): "fp16-weights",
    ("avx2", "fp16"): "fp16-weights",
    ("avx2", "bf16"): "bf16-weights",
    ("avx512-bf16", "bf16"): "bf16-dot",
    ("amx", "bf16"): "amx_bf16",
}


def on(name, monkeypatch):
    if isa.INSTRUCTION_SETS[name] in isa.supported():
        return monkeypatch.setenv("NETLAP_ISA", name) or contextlib.nullcontext()
    if isa.INSTRUCTION_SETS["avx2"] not in isa.supported():
        pytest.skip("emulating other x86 instruction sets takes AVX2")
    return emulated.instruction_set(name)


@pytest.mark.parametrize(("name", "precision"), EXPECTED)
def test_every_kernel_family(name, precision, monkeypatch):
    first = list(EXPECTED).index((name, precision)) * SEEDS  # each instruction set sees other cases
    with on(name, monkeypatch):
        kernels = narrow_cases.check_everything(precision, range(first, first + SEEDS))
    assert any("gemm" in kernel and EXPECTED[name, precision] in kernel for kernel in kernels)


@pytest.mark.parametrize(
    "window",
    [
        ops.Window((3, 3)),
        ops.Window((2, 1), (1, 2), (3, 0, 0, 0), (2, 1)),
        ops.Window((5, 2), (1, 3), (0, 1, 2, 2), (1, 2)),
    ],
)
def test_amx_gathers_a_row_of_taps_once_for_the_windows_above_one_another(window, monkeypatch):
    graph = Sketch()
    x = graph.add(ops.Quantize(ops.Grid(40, 5)), graph.input("x", (128, 13, 11)))
    graph = narrow_cases.with_int8_weights(graph.done(graph.conv(x, 38, groups=2, window=window)))
    machine = Machine(arithmetic_for(isa.INSTRUCTION_SETS["amx"], "int8"), CACHES, 3)
    assert lower(graph, machine).launches[1].kernel.slabs == window.kernel[0]
    with on("amx", monkeypatch):
        check_on_cpu(graph, threads=3, tolerance=1e-6, precision="int8")


@pytest.mark.parametrize(
    ("name", "precision", "multiply"),
    [
        ("avx2", "int8", "vpmaddwd"),
        ("avx2-vnni", "int8", "vpdpbusd"),
        ("avx512-vnni", "int8", "vpdpbusd"),
        ("avx512-bf16", "bf16", "vdpbf16ps"),
    ],
)
def test_the_real_instructions_make_a_products_inner_loop_in_registers(name, precision, multiply):
    graph = Sketch()
    graph = graph.done(graph.conv(graph.conv(graph.conv(graph.input("x", (3, 24, 24)), 8), 128, 5, 3), 96))
    graph = calibration.calibrated_for_timing(graph) if precision == "int8" else graph
    machine = Machine(arithmetic_for(isa.INSTRUCTION_SETS[name], precision), CACHES, 1)
    products = [launch for launch in lower(graph, machine).launches if "gemm" in launch.kernel.name]
    assert len(products) == 2
    for launch in products:
        assembly = compiler.assembly(launch.typed, machine.isa)
        hottest = max(innermost_loops(assembly), key=lambda loop: loop.count(multiply))
        assert hottest.count(multiply) >= 24
        spills = re.findall(r"mm\d+, .*\(%r[sb]p\)$", hottest, re.MULTILINE)
        assert len(spills) <= (name == "avx2")  # at times one in 48 products, even with a smaller tile
        assert "call" not in assembly  # the loader has no library to link to


@pytest.mark.parametrize("halves_away", [True, False])
def test_halves_round_as_the_grid_says_and_nothing_wraps_around(halves_away):
    graph = Sketch()
    graph = graph.done(
        graph.add(ops.Quantize(ops.Grid(4, halves_away=halves_away)), graph.input("x", (519,)))
    )
    inputs = {"x": np.float32([*np.arange(-256, 257) / 8, 1e5, -1e5, 1e30, -1e30, np.inf, -np.inf])}
    (got,) = run_on_cpu(graph, inputs, precision="int8")[0].values()
    (expected,) = reference_outputs(graph, inputs).values()
    assert np.array_equal(got, expected)
    assert (got[256 + 1], got[256 - 5], got[-2]) == (
        (0.25, -0.75, 31.75) if halves_away else (0, -0.5, 31.75)
    )


def test_a_scale_of_one_saturates_like_any_other():
    graph = Sketch()
    y = graph.add(ops.Quantize(ops.Grid(1, 0, -128, 127, halves_away=False)), graph.input("x", (4,)))
    outputs, _ = run_on_cpu(graph.done(y), {"x": np.float32([2.5, 1e10, np.inf, -1e10])}, precision="int8")
    assert outputs[y].tolist() == [2, 127, 127, -128]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize(
    ("name", "precision"), [("avx2-vnni", "int8"), ("amx", "int8"), ("amx", "bf16"), ("avx2", "fp16")]
)
def test_random_graphs(name, precision, seed, monkeypatch):
    """The tolerance lets a value round the other way, and the next layers spread that."""
    graph = random_graph(f"{name} {precision} {seed}", quantized=precision == "int8")
    with on(name, monkeypatch):
        check_on_cpu(graph, threads=3 - seed % 3, tolerance=5e-2, precision=precision)


@pytest.mark.parametrize("name", ["avx2-vnni", "amx"])
def test_rows_in_reverse_are_not_read_beyond_their_buffer(name, monkeypatch):
    graph = Sketch()
    x = graph.add(ops.Quantize(ops.Grid(30)), graph.input("x", (4, 25)))
    x = graph.add(ops.Slice.along((4, 25), 0, range(3, -1, -1)), x)
    y = graph.add(ops.Linear(16), x, weights={"weight": Unset((16, 25))})
    with on(name, monkeypatch):
        check_on_cpu(narrow_cases.with_int8_weights(graph.done(y)), precision="int8")


def step_types(graph):
    with compile_graph(graph, precision="int8") as runner:
        return [step.type for step in runner.steps]


def test_casts_are_only_at_the_borders_with_float():
    graph = narrow_cases.small_network()
    types = step_types(calibration.calibrated(graph, [signed_inputs(graph)]))
    assert types[0] == "Quantize" and types.count("Quantize") == 1
    assert not {"Concat", "Activation"} & set(types) and types.count("Binary") == 1  # the gate


def test_a_float_trunk_as_ncnn_has_it_needs_no_cast_either():
    graph, rounding = Sketch(), ops.Quantize(ops.Grid(20))
    x = graph.conv(graph.add(rounding, graph.input("x", (8, 9, 9))), 16)
    for _ in range(2):
        left, right = (graph.conv(graph.add(rounding, x), 8, size) for size in (1, 3))
        branch = graph.conv(graph.add(rounding, graph.add(ops.Concat(0), left, right)), 16)
        x = graph.add(ops.Activation("relu"), graph.add(ops.Binary("add"), x, branch))
    graph = narrow_cases.with_int8_weights(graph.done(x))
    assert step_types(graph) == ["Quantize", *["Conv"] * 7, "Output"]
    inputs = signed_inputs(graph)
    assert_close(run_on_cpu(graph, inputs, precision="int8")[0][x], reference_outputs(graph, inputs)[x], 5e-3)


def test_a_product_with_float_weights_in_an_int8_graph_runs_in_float():
    graph = Sketch()
    x = graph.conv(graph.add(ops.Quantize(ops.Grid(30)), graph.input("x", (24, 12, 12))), 24, 3, groups=24)
    graph = graph.done(x, graph.conv(graph.add(ops.Quantize(replace(ops.Grid(30), zero=9)), "x"), 20, 3))
    inputs = signed_inputs(graph)
    outputs, kernels = run_on_cpu(graph, inputs, precision="int8")
    for name, expected in reference_outputs(graph, inputs).items():
        assert_close(outputs[name], expected)
    assert not any("int8" in kernel for kernel in kernels)


@pytest.mark.parametrize(
    ("precision", "tolerance", "share"), [("fp16", 3e-2, 2), ("bf16", 1e-1, 2), ("int8", 1e-1, 4)]
)
def test_a_zoo_network_says_what_ran_and_needs_less_memory(precision, tolerance, share):
    network = netlap_engine.load(zoo.path("ncnn-squeezenet"))
    logits = [network.graph().nodes[-1].inputs[0]]
    options = {"outputs": logits, "input_shapes": {network.inputs[0]: (3, 67, 67)}, "threads": 2}
    x = make_input((3, 67, 67))
    warned = (
        pytest.warns(NetlapWarning, match="timing only") if precision == "int8" else contextlib.nullcontext()
    )
    with (
        warned,
        network.compile(**options) as full,
        network.compile(precision=precision, **options) as narrow,
    ):
        assert_close(narrow.run(x)[logits[0]], full.run(x)[logits[0]], tolerance)
        settings = narrow.settings
        assert settings.precision == precision and settings.details["arithmetic"].startswith(precision)
        assert settings.details["arithmetic"] in settings.description
        assert settings.details["weight_bytes"] < 1.5 * full.settings.details["weight_bytes"] / share


@pytest.mark.parametrize("kernel", [(3, 3), (1, 3), (4, 4), (5, 1)])
@pytest.mark.parametrize("stride", [1, 2])
def test_winograd_on_codes_gives_the_exact_sums_under_every_scheme(kernel, stride, monkeypatch):
    strides = tuple(stride if taps > 1 else 1 for taps in kernel)
    window = ops.Window(kernel, strides, (1, 2, 1, 0))

    def product(draw, family, graph, before):
        return graph.conv(before(graph.input("x", (22, 13, 14))), 19, window=window)

    monkeypatch.setattr(narrow_cases, "product", product)
    schemes = cook_toom.schemes(window, whole=True)
    for seed, scheme in enumerate(schemes):
        choice = costs.WinogradChoice(scheme, Tile(3, 16), 6, 16, bool(seed % 2))
        monkeypatch.setattr(winograd, "choose", lambda *_, choice=choice: choice)
        assert "winograd" in narrow_cases.check_integer_sums("any", seed, isa="sse")[1]
    assert schemes


@pytest.mark.parametrize(("code", "scheme"), [(3, "f4k3"), (-128, "f3k3")])
def test_winograd_on_codes_is_only_as_large_as_32_bits_allow(code, scheme):
    graph = Sketch()
    graph = graph.done(
        graph.conv(
            graph.add(ops.Quantize(ops.Grid(1, -128, -128, 127)), graph.input("x", (128, 24, 24))), 64, 3
        )
    )
    weight = Quantized(Stored(np.full((64, 128, 3, 3), code, np.float32)), Stored(np.ones(64)))
    graph = graph.with_nodes([graph.nodes[0], replace(graph.nodes[1], weights={"weight": weight})])
    inputs = {"x": np.full((128, 24, 24), 255, np.float32)}
    assert scheme in check_on_cpu(graph, "sse", inputs=inputs, precision="int8")[1]


@pytest.mark.parametrize(
    ("count", "length", "depth", "width"), [(50, 151, 40, 24), (7, 34, 64, 32), (17, 3, 5, 5)]
)
@pytest.mark.parametrize("name", ["amx", "avx512-bf16"])
@pytest.mark.filterwarnings("ignore:without AMX")
def test_a_transformers_block_in_bf16(name, count, length, depth, width, monkeypatch):
    graph = Sketch()
    x = graph.add(ops.MatMul(), graph.input("q", (2, count, depth)), graph.input("k", (2, depth, length)))
    x = graph.add(
        ops.Binary("add"), graph.add(ops.Activation("affine", 0.3), x), graph.input("mask", (count, length))
    )
    x = graph.add(ops.MatMul(), graph.add(ops.Softmax(2), x), graph.input("v", (2, length, width)))
    for inputs, outputs in ((width, 64), (64, 8)):
        x = graph.add(ops.Linear(outputs), x, weights={"weight": Unset((outputs, inputs))})
    with on(name, monkeypatch):
        kernels = check_on_cpu(graph.done(x), precision="bf16", tolerance=2e-2)
    assert ("attention_amx" in kernels[0]) == (name == "amx") and kernels[2].startswith("gemm")


@pytest.mark.parametrize("is_amd", [False, True])
def test_bf16_without_amx_warns_only_where_it_is_slower(is_amd, monkeypatch, recwarn):
    graph = Sketch()
    graph = graph.done(graph.conv(graph.input("x", (16, 4, 4)), 16))
    monkeypatch.setattr("netlap_engine.backends.cpu.host.is_amd", lambda: is_amd)
    with on("avx512-bf16", monkeypatch):
        check_on_cpu(graph, precision="bf16", tolerance=2e-2)
    assert any("slower than fp32" in str(each.message) for each in recwarn) != is_amd
