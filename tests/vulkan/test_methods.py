"""Winograd's method, staged depthwise tiles, and reading through images."""

import pytest

from netlap_engine import ops
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import depthwise, winograd
from netlap_engine.backends.vulkan.plan.lower import lower
from netlap_engine.rounding import ceil_div
from tests.vulkan import checks
from tests.vulkan.checks import Drawing, check, each_precision, kernels


@pytest.mark.parametrize(("mode", "tile"), [("board", 2), ("board", 4), ("portable", 2)])
@pytest.mark.parametrize("ending", ["residual", "pool"])
def test_winograd(gpu, monkeypatch, mode, tile, ending):
    def always(builder, window, source, filters):
        patches = (ceil_div(side, tile) for side in window.output_size(*source.shape[-2:]))
        return winograd.Method(tile, *patches, ceil_div(source.lanes, builder.vector), filters)

    monkeypatch.setattr(winograd, "choose", always)
    monkeypatch.setitem(checks.TOLERANCE, "fp32", 3e-5)
    g = Drawing()
    x = g.relu(g.conv(g.input("x", (13, 11, 14)), 21, window=ops.Window((3, 3), pads=(1, 0, 1, 1))))
    if ending == "pool":
        g.add(ops.Pool("max", ops.Window((2, 2), (2, 2))), x)
    else:
        g.add(ops.Binary("add"), x, g.input("other", g.shape(x)))
    first, _, last = kernels(check(g.leaves(), gpu, monkeypatch, mode))
    assert (first, last) == ("winograd_input", "winograd_output")


@pytest.mark.parametrize(("mib", "layers"), [(0, 0), (2, 1), (64, 2)])
def test_transformed_weights_stay_within_their_memory(mib, layers):
    g = Drawing()
    g.conv(g.conv(g.input("x", (128, 40, 40)), 128, 3), 128, 3)
    plan = lower(g.leaves(), Limits(winograd_mib=mib), "fp32")
    assert sum(each.step.kernel == "winograd_input" for each in plan.dispatches) == layers


@each_precision
@pytest.mark.parametrize(
    ("rank", "window"),
    [
        (0, ops.Window((7, 7), pads=(3, 3, 3, 3))),
        (-1, ops.Window((5, 6), (2, 1), (2, 0, 1, 3))),
        (0, ops.Window((5, 5), (1, 2), (4, 4, 4, 4), (2, 2))),
    ],
)
def test_large_depthwise_windows_through_shared_memory(gpu, monkeypatch, mode, rank, window):
    monkeypatch.setattr(depthwise, "spreads", lambda *given: (list(depthwise._tiled(*given))[rank], []))
    g = Drawing()
    x = g.relu(g.conv(g.input("x", (37, 13, 18)), 37, groups=37, window=window))
    g.add(ops.Binary("add"), x, g.input("other", g.shape(x)))
    assert kernels(check(g.leaves(), gpu, monkeypatch, mode)) == ["conv_depthwise_shared"]


def of_every_kind():
    g = Drawing()
    g.conv(g.conv(g.conv(g.input("x", (10, 9, 8)), 12, 3, 2), 12, 3, groups=12), 18, 3, groups=3)
    return g.leaves()


@each_precision
def test_products_can_be_made_to_read_through_images(gpu, monkeypatch, mode):
    runner = check(of_every_kind(), gpu, monkeypatch, mode, "textures=1")
    assert [kernel.endswith("_images") for kernel in kernels(runner)] == [True] * 3


def test_a_tensor_over_the_image_limit_is_read_as_a_buffer(gpu, monkeypatch):
    runner = check(of_every_kind(), gpu, monkeypatch, "board", "textures=1,texels=200")
    assert [kernel.endswith("_images") for kernel in kernels(runner)][:2] == [False, True]


def test_the_tuner_is_offered_both_unless_images_are_forced():
    for textures, offered in ((0, {False, True}), (1, {True})):
        for dispatch in lower(of_every_kind(), Limits(textures=textures), "fp32").dispatches[1:-1]:
            assert {bool(dispatch.varied(each).kernel.texel_bytes) for each in dispatch.variants()} == offered
