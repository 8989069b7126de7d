"""Limits, barriers, memory and submits. Planning is plain Python, so none of this needs Vulkan."""

import itertools
from dataclasses import replace

import pytest

import netlap_engine
from netlap import zoo
from netlap.measure.worker import peaks
from netlap_engine import DeviceError, UsageError, ops
from netlap_engine.backends.vulkan import spirv
from netlap_engine.backends.vulkan.gpu import Gpu, GpuSurvey, Limits, choose, find_original
from netlap_engine.backends.vulkan.plan import costs, schedule
from netlap_engine.backends.vulkan.plan.dispatch import Binding
from netlap_engine.backends.vulkan.plan.lower import lower, obstacle
from netlap_engine.backends.vulkan.plan.tiling import Problem, Tiling
from netlap_engine.backends.vulkan.timestamps import elapsed_ms
from netlap_engine.passes import simplify
from tests.vulkan.checks import Drawing, arena_blocks

BOARD = Limits()
HOPPER = Limits(1024, 48 << 10, 2**32 - 1, 2**31 - 1, 132, True, 32, (16, 16, 16), 64, 100_000)
QUICK = ("vgg-16", "resnext50", "yolov3-spp", "yolov2-tiny")
ZOO = [
    pytest.param(name, marks=() if name in QUICK else pytest.mark.slow) for name in zoo.groups()["darknet"]
]


def plan_of(name, limits, precision):
    graph = netlap_engine.load(zoo.path(name)).graph()
    assert not any(obstacle(graph, node, limits, precision) for node in graph.nodes)
    return graph, lower(graph, limits, precision)


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_fits_a_boards_limits(name):
    _, plan = plan_of(name, BOARD, "fp32")
    for dispatch in plan.dispatches:
        constants = dict(dispatch.kernel.constants)
        assert constants.keys() <= spirv.load(dispatch.kernel.shader).constants.keys()
        assert constants["THREADS"] <= 128
        assert 16 * constants.get("SHARED_VECTORS", 0) <= 16384
        assert all(binding.block.nbytes <= 128 << 20 for binding in dispatch.bindings)
    covered = dict.fromkeys(plan.dispatches, 0)
    for launches in schedule.submits(schedule.waves(plan.dispatches), BOARD):
        flops = sum(each.dispatch.step.flops * len(each.groups) / each.dispatch.groups for each in launches)
        assert flops <= 500e6
        for launch in launches:
            assert launch.groups.start == covered[launch.dispatch] and len(launch.groups) <= 65535
            covered[launch.dispatch] = launch.groups.stop
    assert all(count == dispatch.groups for dispatch, count in covered.items())


@pytest.mark.parametrize("name", ZOO)
def test_the_steps_account_for_every_layer_that_computes(name):
    graph, plan = plan_of(name, HOPPER, "fp16")
    steps = [dispatch.step for dispatch in plan.dispatches if not dispatch.is_transfer]
    needed = simplify(graph).nodes
    assert {layer for step in steps for layer in step.sources} == {s for node in needed for s in node.sources}
    assert all(step.sources for step in steps)


def test_the_arena_is_reused_but_never_by_two_live_tensors():
    _, plan = plan_of("resnet18", HOPPER, "fp16")
    waves = schedule.waves(plan.dispatches)
    offsets, total = schedule.arena(waves, 256)
    assert total < sum(block.nbytes for block in offsets) / 2
    used = [set().union(*map(arena_blocks, wave)) for wave in waves]
    for index in range(len(waves)):
        alive = sorted(set().union(*used[: index + 1]) & set().union(*used[index:]), key=offsets.get)
        assert all(offsets[a] + a.nbytes <= offsets[b] for a, b in itertools.pairwise(alive))


def test_the_bandwidth_probe_reads_tensors_as_large_as_it_counts():
    layers = peaks._streams(4 << 20, on_gpu=True)
    net = netlap_engine.load("\n".join(["7767517", f"{len(layers)} {len(layers)}", *layers]).encode())
    (addition,) = (each for each in lower(net.graph(), BOARD, "fp32").dispatches if each.step.name == "sum")
    assert sum(block.nbytes for block in arena_blocks(addition)) == addition.step.bytes == 12 << 20


@pytest.mark.parametrize(
    ("problem", "faster", "slower"),
    [  # on an H200, these took 17 and 22 us, and 119 and 197 us
        (Problem(784, 128, 288), Tiling(16, 16, 16, 128, 4, 4, 8, 4), Tiling(16, 16, 32, 128, 8, 4, 16, 4)),
        (Problem(5776, 256, 288), Tiling(64, 64, 8, 128, 8, 4, 1, 4), Tiling(64, 64, 2, 128, 8, 8, 2, 4)),
    ],
)
def test_a_tiling_whose_operands_crowd_a_workgroup_off_the_core_ranks_lower(problem, faster, slower):
    nanoseconds = dict(costs.ranked(problem, HOPPER, "fp32"))
    assert nanoseconds[faster] < nanoseconds[slower]


def test_independent_branches_have_no_barrier_between_them():
    g = Drawing()
    x = g.input("x", (8, 6, 6))
    g.add(ops.Binary("mul"), g.conv(g.conv(x, 8), 8), g.conv(g.conv(x, 8, 3), 8))
    (launches,) = schedule.submits(schedule.waves(lower(g.leaves(), BOARD, "fp32").dispatches), BOARD)
    assert [(launch.dispatch.step.type, launch.after_barrier) for launch in launches] == [
        ("Upload", False),
        *[("Conv", True), ("Conv", False)] * 2,
        ("Binary", True),
        ("Copy", True),
    ]


@pytest.mark.parametrize(("by_lanes", "sizes"), [(True, [1, 2, 1, 1]), (False, [1, 1, 1, 1, 1])])
def test_the_parts_of_a_concatenation_are_written_side_by_side(by_lanes, sizes):
    g = Drawing()
    x = g.input("x", (8, 6, 6))
    g.conv(g.add(ops.Concat(0), g.conv(x, 8), g.conv(x, 6, 3)), 8)
    assert [*map(len, schedule.waves(lower(g.leaves(), BOARD, "fp32").dispatches, by_lanes))] == sizes


def test_bindings_overlap_if_they_share_any_vector():
    places = [(offset, width) for offset in range(7) for width in range(1, 6)]
    for first, second in itertools.product(places, repeat=2):
        used = [{(offset + i) % 5 for i in range(width)} for offset, width in (first, second)]
        a, b = (Binding(None, offset, 5, width=width) for offset, width in (first, second))
        assert a.may_overlap(b) == bool(used[0] & used[1])
    assert Binding(None, 0, 4, width=1).may_overlap(Binding(None, 1, 5, width=1))
    assert Binding(None, 0, 4).may_overlap(Binding(None, 1, 4, width=1))


@pytest.mark.parametrize("obstacle", ["overhang", "stride", "mean", "swish", "leaky", "second reader"])
def test_a_pooling_that_cannot_be_taken_along_is_a_step_of_its_own(obstacle):
    g = Drawing()
    y = g.conv(g.input("x", (8, 7, 7)), 8)
    y = g.add(ops.Activation(obstacle, -0.1) if obstacle in ("swish", "leaky") else ops.Activation("relu"), y)
    stride, pad = 1 if obstacle == "stride" else 2, int(obstacle == "overhang")
    window = ops.Window((2, 2), (stride, stride), (0, 0, pad, pad))
    g.add(ops.Pool("mean" if obstacle == "mean" else "max", window), y)
    if obstacle == "second reader":
        g.conv(y, 8)
    assert "pool" in [each.step.kernel for each in lower(g.leaves(), BOARD, "fp32").dispatches]


@pytest.mark.parametrize(
    ("start", "end", "bits", "period_ns", "expected_ms"),
    [
        (100, 1_000_100, 64, 1.0, 1.0),
        (0, 19_200, 64, 52.0833, 1.0),
        (2**36 - 1, 0, 36, 1.0, 1e-6),
        (2**64 - 10, 10, 64, 1000.0, 0.02),
        (2**40 + 5, 7, 36, 1.0, 2e-6),  # bits beyond the valid ones are ignored
    ],
)
def test_timestamps_honour_period_and_wrap_around(start, end, bits, period_ns, expected_ms):
    assert elapsed_ms(start, end, bits, period_ns) == pytest.approx(expected_ms, rel=1e-5)


def listed(*kinds):
    rest = None, 0, (), False, False, 1.0, BOARD
    return [
        Gpu(i, f"GPU {i}", kind, "driver", "1.3.0", f"{i + 1:032x}", *rest) for i, kind in enumerate(kinds)
    ]


def test_plain_vulkan_is_the_best_hardware_and_never_software():
    assert choose(listed("software", "integrated", "discrete", "discrete"), None).index == 2
    assert choose(listed("software", "integrated"), 0).software
    with pytest.raises(DeviceError, match=r"no hardware GPU.*ask for vulkan:0"):
        choose(listed("software"), None)
    with pytest.raises(DeviceError, match=r"no vulkan:1; Vulkan lists vulkan:0 \(GPU 0"):
        choose(listed("discrete"), 1)


def test_one_card_under_two_drivers_is_a_duplicate_but_twin_cards_are_not():
    first, second = listed("discrete", "discrete")
    assert find_original(second, [first]) is None
    assert find_original(replace(second, uuid=first.uuid), [first]) == 0
    first = replace(first, pci_address="0000:01:00.0")
    assert find_original(replace(second, pci_address="0000:01:00.0", driver="another"), [first]) == 0
    assert find_original(replace(second, uuid=first.uuid, pci_address="0000:02:00.0"), [first]) is None
    duplicate = replace(second, duplicate_of=0)
    assert GpuSurvey((first, duplicate), ()).hardware == (first,)
    assert GpuSurvey((replace(first, problem="crashed"), duplicate), ()).hardware == (duplicate,)


def test_overrides_lower_limits_but_cannot_raise_the_hardwares(monkeypatch):
    monkeypatch.setenv(
        "NETLAP_VULKAN_LIMITS", "invocations=256, shared_bytes=999999,matrix=0,timeout_ms=99000,"
    )
    assert HOPPER.overridden() == replace(HOPPER, invocations=256, matrix=None, timeout_ms=99000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("invocation=64", "did you mean 'invocations'"),
        ("groups=many", "whole number"),
        ("fp16=1", "switched off"),
    ],
)
def test_a_bad_override_is_refused(monkeypatch, text, message):
    monkeypatch.setenv("NETLAP_VULKAN_LIMITS", text)
    with pytest.raises(UsageError, match=message):
        BOARD.overridden()
