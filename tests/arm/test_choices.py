"""What netlap picks for a board."""

from importlib import metadata

import pytest
from packaging.requirements import Requirement

from netlap_engine import UnsupportedError
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.cpu import isa, program
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.lowering.costs import best_tile
from netlap_engine.topology import read_topology
from tests import boards

A55_WITH_EXYNOS_M3 = (
    boards.Cluster(range(4), 1794, boards.A55, 350),
    boards.Cluster(range(4, 8), 2704, 0x531F0020, 1024),
)


class Chosen(Exception):
    pass


@pytest.fixture
def choice(monkeypatch, tmp_path):
    """The instruction set of a program on a board whose kernel lists fp16 and dot products."""

    def stop(graph, machine):
        raise Chosen(machine.isa)

    def choice(board, cpus, precision):
        topology = read_topology(boards.build(tmp_path, board))
        with pytest.raises(Chosen) as chosen:
            program.CpuProgram(
                None, BuildOptions(precision=precision, cpus=cpus, common={"topology": topology})
            )
        return chosen.value.args[0]

    monkeypatch.delenv("NETLAP_ISA", raising=False)
    monkeypatch.setattr(isa, "supported", lambda: [isa.INSTRUCTION_SETS[n] for n in ("neon-v8.2", "neon")])
    monkeypatch.setattr(program, "lower_within_memory", stop)
    return choice


@pytest.mark.parametrize(
    ("board", "cpus", "name", "in_order"),
    [
        (boards.RK3588_UNEVEN, (4, 5, 6, 7), "neon-v8.2", False),
        (boards.RK3588_UNEVEN, (0, 1), "neon-v8.2", True),
        (boards.RK3588_UNEVEN, None, "neon-v8.2", True),
        (boards.PI5, None, "neon-v8.2", False),
        (boards.RK3399, (4, 5), "neon", False),
        (boards.RK3399, (3, 4), "neon", True),
        (A55_WITH_EXYNOS_M3, (0, 1), "neon-v8.2", True),
        (A55_WITH_EXYNOS_M3, (3, 4), "neon", True),
    ],
)
def test_features_and_tuning_follow_the_cores_of_the_mask(choice, board, cpus, name, in_order):
    chosen = choice(board, cpus, "int8")
    assert (chosen.name, chosen.in_order) == (name, in_order)


def test_the_override_cannot_ask_for_what_a_core_lacks(choice, monkeypatch):
    monkeypatch.setenv("NETLAP_ISA", "neon-v8.2")
    with pytest.raises(UnsupportedError, match=r"has only neon$"):
        choice(A55_WITH_EXYNOS_M3, None, "fp16")


def test_an_in_order_core_gets_a_tile_with_fewer_loads():
    def loads_per_product(core):
        tile = best_tile(Arithmetic(isa.INSTRUCTION_SETS["neon"].tuned_for([core])), 3136, 128, 128)
        return (tile.rows + tile.columns) / (tile.rows * tile.columns)

    assert loads_per_product("Cortex-A53") < loads_per_product("Cortex-A72")


@pytest.mark.parametrize("machine", ["armv6l", "armv7l", "armv8l", "aarch64", "arm64", "x86_64"])
def test_llvmlite_is_required_only_where_it_has_wheels(machine):
    (llvmlite,) = (Requirement(text) for text in metadata.requires("netlap") if text.startswith("llvmlite"))
    assert llvmlite.marker.evaluate({"platform_machine": machine}) == (not machine.startswith("armv"))
