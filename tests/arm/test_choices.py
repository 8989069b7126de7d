"""The code that netlap generates for a board."""

import functools
import re
from importlib import metadata
from unittest import mock

import numpy as np
import pytest
from packaging.requirements import Requirement

import netlap_engine
from netlap_engine.backends.cpu import compiler, isa, program
from netlap_engine.topology import read_topology
from tests import boards
from tests.arm.loops import loads_per_multiply, multiplying_loops

A55_WITH_EXYNOS_M3 = (
    boards.Cluster(range(4), 1794, boards.A55, 350),
    boards.Cluster(range(4, 8), 2704, 0x531F0020, 1024),
)
POINTWISE = (
    "[net]\nwidth=56\nheight=56\nchannels=128\n[convolutional]\nfilters=128\nsize=1\nactivation=relu\n"
)


class Generated(Exception):
    """Ends a compilation with its assembly, which this machine could not run."""


@pytest.fixture
def assembly(monkeypatch, tmp_path):
    """Compiles a convolution on a board whose Linux lists fp16 and dot products, whatever its cores have."""

    def stop(library, instruction_set, functions, meanwhile):
        raise Generated("".join(compiler.assembly(each, instruction_set) for each in functions))

    @functools.cache
    def topology(board):
        return read_topology(boards.build(tmp_path, board))

    def assembly(board, cpus, precision):
        monkeypatch.setattr(program, "read_topology", lambda: topology(board))
        network = netlap_engine.load(tmp_path / "net.cfg")
        if precision == "int8":
            network = network.quantize([np.ones((128, 56, 56))])
        with pytest.raises(Generated) as generated:
            network.compile("cpu", precision=precision, cpus=cpus)
        return str(generated.value)

    (tmp_path / "net.cfg").write_text(POINTWISE)
    monkeypatch.delenv("NETLAP_ISA", raising=False)
    monkeypatch.setattr(isa, "supported", lambda: [isa.INSTRUCTION_SETS[n] for n in ("neon-v8.2", "neon")])
    monkeypatch.setattr(program, "Pool", mock.Mock())
    monkeypatch.setattr(compiler.Library, "__init__", stop)
    return assembly


@pytest.mark.parametrize(
    ("board", "cpus", "all_have_them"),
    [
        (boards.RK3588_UNEVEN, (0, 4), True),
        (boards.PI5, None, True),
        (boards.RK3399, (4, 5), False),
        (A55_WITH_EXYNOS_M3, (0, 1), True),
        (A55_WITH_EXYNOS_M3, (3, 4), False),
        (A55_WITH_EXYNOS_M3, None, False),
    ],
)
def test_dot_products_are_used_where_every_core_of_the_mask_has_them(assembly, board, cpus, all_have_them):
    assert bool(re.search(r"\tsdot\t", assembly(board, cpus, "int8"))) == all_have_them


def test_the_override_cannot_ask_for_what_a_core_lacks(assembly, monkeypatch):
    monkeypatch.setenv("NETLAP_ISA", "neon-v8.2")
    with pytest.raises(netlap_engine.UnsupportedError, match=r"has only neon$"):
        assembly(A55_WITH_EXYNOS_M3, None, "fp16")


@pytest.mark.parametrize(
    ("board", "masks"), [(boards.RK3588_UNEVEN, [(0, 1), None]), (boards.RK3399, [(3, 4)])]
)
def test_a_mask_with_an_in_order_core_gets_a_loop_with_fewer_loads(assembly, board, masks):
    def loads(cpus):
        return min(map(loads_per_multiply, multiplying_loops(assembly(board, cpus, "fp32"))))

    assert max(map(loads, masks)) < loads((4, 5))


@pytest.mark.parametrize("machine", ["armv6l", "armv7l", "armv8l", "aarch64", "arm64", "x86_64"])
def test_llvmlite_is_required_only_where_it_has_wheels(machine):
    (llvmlite,) = (Requirement(text) for text in metadata.requires("netlap") if text.startswith("llvmlite"))
    assert llvmlite.marker.evaluate({"platform_machine": machine}) == (not machine.startswith("armv"))
