"""The CPU's int8 cases, on the GPU."""

import pytest

from netlap_engine import ops
from tests import vulkan_tools
from tests.engine.cpu import guarded, narrow_cases
from tests.engine.graphs import compile_graph
from tests.vulkan.checks import Drawing, assert_right

LIMITS = {"dot": "", "board": f"{vulkan_tools.BOARD},dot_product=0", "images": "textures=1"}
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]


@pytest.fixture(params=["dot", "board", pytest.param("images", marks=pytest.mark.slow)])
def limits(request, gpu, monkeypatch):
    def run(graph, inputs, isa=None, threads=1, precision="int8"):
        with compile_graph(graph, gpu, precision=precision) as runner:
            assert not runner.settings.fallbacks
            return runner.run(inputs), [step.kernel for step in runner.steps]

    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", LIMITS[request.param])
    for module in (guarded, narrow_cases):
        monkeypatch.setattr(module, "run_on_cpu", run)
    return request.param


def number(limits, family, seed):
    return 3 * (8 * seed + narrow_cases.FAMILIES.index(family)) + list(LIMITS).index(limits)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("family", narrow_cases.FAMILIES)
def test_products_are_exact_and_requantised_as_by_the_reference(limits, family, seed):
    kernels = narrow_cases.check_integer_sums(family, number(limits, family, seed))
    assert ("int8-dot" in " ".join(kernels)) == (limits != "board" and family != "depthwise")
    narrow_cases.check_requantisation(family, number(limits, family, seed))


@pytest.mark.parametrize("seed", SEEDS)
def test_codes_go_through_the_other_operators(limits, seed):
    for family in narrow_cases.FAMILIES[:3]:
        narrow_cases.check_codes_through_operators(number(limits, family, seed))


def test_a_whole_network(limits):
    assert sum("int8" in kernel for kernel in narrow_cases.check_network("int8")) >= 8


def test_a_border_and_a_constant_are_rounded_to_the_grid_that_holds_them(gpu):
    g, grid = Drawing(), ops.Grid(9.0, -20, -128, 127, halves_away=False)
    padded = g.add(ops.Pad(((0, 0), (1, 1), (1, 1)), 1.3), g.input("x", (5, 6, 6)))
    g.add(ops.Quantize(grid), g.add(ops.Concat(0), padded, g.constant((3, 8, 8))))
    with compile_graph(graph := g.leaves(), gpu, precision="int8") as runner:
        assert_right(runner, graph)
