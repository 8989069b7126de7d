"""The manual's Python examples, each page's in order, on tiny models."""

import re

import numpy as np
import pytest

import netlap_engine
from netlap_engine.formats import custom
from tests.manual import pages, stand_ins
from tests.onnx_files.models import load, make_model

SLOW_PAGES = ("docs/commands.md", "docs/vulkan.md")  # a whole sweep, and tuning in software


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(custom, "_REGISTERED", {})


def run_examples(page, gpu="vulkan"):
    x = np.full((3, 16, 16), 0.5, np.float32)
    names = {"netlap_engine": netlap_engine, "numpy": np, "net": stand_ins.detector()}
    names |= {"x": x, "picture": x, "samples": [x]}
    for code in pages.blocks(page, "python"):
        for name in re.findall(r'(?<!out=)(?<!save\()"([\w-]+\.\w+)"', code):
            stand_ins.provide(name)
        exec(compile(code.replace('"vulkan"', repr(gpu)), page, "exec"), names)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=pytest.mark.slow) if page in SLOW_PAGES else page
        for page in pages.PAGES
        if pages.blocks(page, "python")
    ],
)
def test_the_examples_run(page, request):
    run_examples(page, request.getfixturevalue("gpu") if page == "docs/vulkan.md" else "vulkan")


def test_the_custom_operator_computes_what_its_name_says():
    run_examples("docs/custom-operators.md")
    with load(make_model("y = my.Extremes(x)")).compile("reference") as runner:
        x = runner.synthetic_inputs()["x"]
        assert np.array_equal(runner.run(x)["y"], np.stack([x.min(1), x.max(1)], 1))
