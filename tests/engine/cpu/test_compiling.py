"""The code cache, the choice of instruction set, and what the plan does with memory."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import netlap_engine
from netlap import zoo
from netlap_engine import NetlapWarning, UnsupportedError, UsageError, ops
from netlap_engine.backends.cpu import compiler, isa
from netlap_engine.backends.cpu.kernels.arithmetic import Arithmetic
from netlap_engine.backends.cpu.lowering import lower, rows
from netlap_engine.backends.cpu.machine import Machine
from netlap_engine.backends.cpu.threads.scheduler import Quit
from netlap_engine.topology import Caches
from netlap_engine.topology.free_memory import available_memory
from scripts.estimate_arm import innermost_loops
from tests.engine.cpu.guarded import check_on_cpu
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs

CACHES = Caches(32 << 10, 512 << 10, 8 << 20)


def small_graph():
    graph = Sketch()
    return graph.done(graph.conv(graph.input("x", (8, 5, 5)), 8))


def test_cached_code_is_used_without_generating_it(tmp_path, monkeypatch):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    check_on_cpu(small_graph())
    monkeypatch.setattr(compiler.Compiler, "_parse", None)
    assert check_on_cpu(small_graph())


def test_the_settings_say_whether_any_code_had_to_be_generated(tmp_path, monkeypatch):
    def state():
        with compile_graph(small_graph()) as runner:
            return runner.settings.details["code_cache"]

    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    assert [state(), state()] == ["cold", "warm"]
    for entry in list((tmp_path / "cpu").iterdir()):
        entry.unlink()
        assert state() == "cold"


def test_code_is_generated_again_after_a_change_to_any_source(tmp_path, pytestconfig):
    def state():
        program = (
            "from tests.engine.cpu.guarded import *; from tests.engine.graphs import *; g = Sketch(); "
            "print(compile_graph(g.done(g.input('x', (1,)))).settings.details['code_cache'])"
        )
        paths = {"PYTHONPATH": f"{tmp_path}:{pytestconfig.rootpath}", "NETLAP_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", program], env=os.environ | paths, text=True)

    copy = shutil.copytree(Path(netlap_engine.__file__).parent, tmp_path / "netlap_engine")
    assert [state(), state()] == ["cold\n", "warm\n"]
    with (copy / "rounding.py").open("a") as source:
        source.write("\n")
    assert state() == "cold\n"


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:200], lambda b: b[:150] + b"\xcc" * 9 + b[159:]]
)
def test_a_damaged_cache_is_repaired(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    check_on_cpu(small_graph())
    entries = {path: path.read_bytes() for path in (tmp_path / "cpu").iterdir()}
    for path, contents in entries.items():
        path.write_bytes(damage(contents))
    check_on_cpu(small_graph())
    assert entries and {path: path.read_bytes() for path in entries} == entries


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path / "file"))
    with pytest.warns(NetlapWarning, match="cannot write the cache"):
        check_on_cpu(small_graph())


def test_processes_can_fill_one_cache_at_once(tmp_path, monkeypatch, pytestconfig):
    monkeypatch.setenv("NETLAP_CACHE_DIR", str(tmp_path))
    program = "from tests.engine.cpu.test_compiling import *; check_on_cpu(small_graph())"
    racers = [subprocess.Popen([sys.executable, "-c", program], cwd=pytestconfig.rootpath) for _ in range(3)]
    assert [racer.wait(120) for racer in racers] == [0, 0, 0]
    assert not list(tmp_path.rglob("*.part"))


def test_the_override_selects_a_lesser_instruction_set_or_says_why_not(monkeypatch):
    for each in isa.supported():
        monkeypatch.setenv("NETLAP_ISA", each.name)
        with compile_graph(small_graph()) as runner:
            assert runner.settings.details["isa"] == each.name
    monkeypatch.setenv(
        "NETLAP_ISA", next(n for n, each in isa.INSTRUCTION_SETS.items() if each not in isa.supported())
    )
    with pytest.raises(UnsupportedError, match="this CPU has only"):
        compile_graph(small_graph())
    monkeypatch.setenv("NETLAP_ISA", "avx")
    with pytest.raises(UsageError, match="did you mean 'avx2'"):
        compile_graph(small_graph())


def test_without_llvmlite_the_reference_runs_and_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    with pytest.warns(NetlapWarning, match="llvmlite"), compile_graph(small_graph()) as runner:
        assert runner.settings.device == "reference"
        assert "llvmlite" in runner.settings.fallbacks[0]
    with pytest.raises(UnsupportedError, match=r"llvmlite .* no fp16"):
        compile_graph(small_graph(), precision="fp16")


@pytest.mark.parametrize(
    ("name", "multiply", "stack"),
    [
        ("avx512", r"vfmadd\w+.*zmm", r"mm\d+, .*\(%r[sb]p\)$"),
        ("avx2", r"vfmadd\w+.*ymm", r"mm\d+, .*\(%r[sb]p\)$"),
        ("sse", r"mulps", r"mm\d+, .*\(%r[sb]p\)$"),
        ("neon", r"fmla.*\.s\[\d\]", r"st[rp]\s+q.*\[sp"),
    ],
)
def test_inner_loops_are_vector_code_without_spills(name, multiply, stack, monkeypatch):
    graph = Sketch()
    x = graph.conv(graph.conv(graph.input("x", (3, 48, 48)), 64, 3), 64)
    x = graph.conv(graph.conv(x, 64, 3), 96, 3, stride=3)
    machine = Machine(Arithmetic(isa.INSTRUCTION_SETS[name]), CACHES, 1)
    monkeypatch.setattr(rows, "_pays", lambda *_: False)
    launches = lower(graph.done(x), machine).launches[:4]
    assert [each.kernel.name.split("_")[0] for each in launches] == ["stem", "gemm", "winograd", "gather"]
    for launch in launches:
        kernel, loops = launch.kernel, innermost_loops(compiler.assembly(launch.typed, machine.isa))
        hottest = max(loops, key=lambda loop: len(re.findall(multiply, loop)))
        assert len(re.findall(multiply, hottest)) >= 24, kernel.name
        assert not re.findall(stack, hottest, re.MULTILINE), kernel.name


def test_concatenations_and_channel_slices_cost_no_copy():
    graph = Sketch()
    x = graph.conv(graph.input("x", (3, 9, 9)), 10, 3)
    for _ in range(3):
        half = graph.add(ops.Slice.along(graph.shape(x), 0, range(5, 10)), x)
        x = graph.add(ops.Concat(0), graph.conv(half, 7), x)
    kernels = check_on_cpu(graph.done(graph.conv(x, 8)))
    assert [kernel.split("_")[0] for kernel in kernels] == ["stem", "gemm", "gemm", "gemm", "gemm", "copy"]


def test_the_arena_does_not_grow_with_depth():
    def arena_bytes(depth):
        graph = Sketch()
        x = graph.input("x", (16, 32, 32))
        for _ in range(depth):
            x = graph.conv(x, 16)
        with compile_graph(graph.done(x), threads=1) as runner:
            return runner.settings.details["arena_bytes"]

    assert arena_bytes(30) == arena_bytes(3) == 2 * 4 * 16 * 32 * 32


def test_a_plan_that_would_not_fit_gives_up_winograd_and_says_so(monkeypatch):
    graph = netlap_engine.load(zoo.path("cifar"), seed=77).graph()
    x = signed_inputs(graph)
    with compile_graph(graph, threads=1) as runner:  # its size follows from this CPU's vectors and caches
        free = runner.settings.details
    limit = ((free["weight_bytes"] + free["arena_bytes"]) >> 20) - 1
    assert not free["low_memory"]
    monkeypatch.setenv("NETLAP_MEMORY_MIB", "20")
    with pytest.raises(MemoryError, match=r"at least 3\d MiB, and 20 MiB are available"):
        compile_graph(graph, threads=1)
    monkeypatch.setenv("NETLAP_MEMORY_MIB", str(limit))
    with compile_graph(graph, threads=1) as runner:
        details = runner.settings.details
        assert details["low_memory"] and "low-memory" in runner.settings.description
        assert details["weight_bytes"] + details["arena_bytes"] <= limit << 20
        assert_close(runner.run(x)["layer_16"], reference_outputs(graph, x)["layer_16"])
        with compile_graph(graph, threads=1) as second:  # sharing weights does not stretch the limit
            assert second.settings.details == {**details, "code_cache": "warm"}


def test_available_memory_is_within_the_cgroups_limit(tmp_path):
    files = {
        "proc/meminfo": "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n",
        "proc/self/status": "RssAnon:\t 1000 kB\n",
        "proc/self/cgroup": "0::/job\n",
        "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
        "sys/fs/cgroup/job/memory.max": "max\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert available_memory(tmp_path) == 8000 << 10
    (tmp_path / "sys/fs/cgroup/job/memory.max").write_text(str(3000 << 10))
    assert available_memory(tmp_path) == 2000 << 10


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is resident of a mapping")
def test_a_models_file_leaves_memory_once_it_is_packed(tmp_path):
    (tmp_path / "a.cfg").write_text("[net]\nwidth=32\nheight=32\nchannels=1\n[connected]\noutput=2048\n")
    netlap_engine.load(tmp_path / "a.cfg").save(tmp_path / "b.onnx")
    network = netlap_engine.load(tmp_path / "b.onnx")
    with network.compile():
        (mapping,) = (
            each for each in psutil.Process().memory_maps() if each.path == str(tmp_path / "b.onnx")
        )
    assert mapping.rss < mapping.size // 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what is resident")
def test_llvms_pages_are_let_go_and_it_still_works():
    def resident_kb():
        pattern = r"libllvmlite.*\n(?:\w+:.*\n)*?Rss: +(\d+)"
        return sum(map(int, re.findall(pattern, Path("/proc/self/smaps").read_text())))

    graph = Sketch()
    graph = graph.done(graph.conv(graph.input("x", (5, 7, 11)), 3, 3))
    compiler.assembly(Quit(), isa.choose())
    before = resident_kb()
    check_on_cpu(graph)
    assert resident_kb() < before / 2
