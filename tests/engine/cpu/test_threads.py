import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from netlap_engine import UsageError, affinity, ops
from netlap_engine.backends.base import BuildOptions
from netlap_engine.backends.cpu.program import CpuProgram
from tests.engine.cpu.guarded import GuardedMemory
from tests.engine.graphs import Sketch, assert_close, compile_graph, reference_outputs, signed_inputs


@pytest.fixture(scope="module")
def graph():
    graph = Sketch()
    x = graph.input("x", (16, 40, 40))
    for _ in range(12):
        x = graph.add(ops.Activation("relu"), graph.conv(x, 16))
        x = graph.conv(x, 16, 3, groups=16)
    return graph.done(x)


@pytest.fixture(autouse=True)
def others_workers_renamed():
    """The traceback of an earlier test may keep its runner alive."""
    for thread in workers():
        thread.name = f"earlier-{thread.name}"


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("netlap-cpu-")]


@pytest.mark.parametrize("threads", [2, 3, 16])
def test_many_runs_give_the_same_bits_even_with_more_threads_than_cpus(graph, threads):
    inputs = [signed_inputs(graph, seed) for seed in range(2)]
    with compile_graph(graph, threads=threads) as runner:
        first = [runner.run(x)[graph.outputs[0]] for x in inputs]
        for turn in range(200):
            if turn % 40 == 0:
                time.sleep(0.005)  # the workers fall asleep
            assert np.array_equal(runner.run(inputs[turn % 2])[graph.outputs[0]], first[turn % 2])
    assert_close(first[1], reference_outputs(graph, inputs[1])[graph.outputs[0]])


def test_every_worker_takes_tasks():
    graph = Sketch()
    graph = graph.done(graph.add(ops.Softmax(1), graph.input("x", (4096, 256))))  # it works in scratch
    program = CpuProgram(graph, BuildOptions(threads=3), GuardedMemory())
    scratch, inputs = program._executable._scratch.reshape(3, -1), signed_inputs(graph)
    deadline = time.monotonic() + 60
    try:
        while np.isnan(scratch[:, 0]).any():
            assert time.monotonic() < deadline, "a thread never ran a task"
            program.run(inputs)
    finally:
        program.close()


def test_workers_wake_and_then_sleep(graph):
    def nanoseconds_on_cpu(thread):
        return time.clock_gettime_ns(time.pthread_getcpuclockid(thread.ident))

    with compile_graph(graph, threads=3) as runner:
        before = [nanoseconds_on_cpu(thread) for thread in workers()]
        for _ in range(20):
            runner.run(signed_inputs(graph))
        deadline = time.monotonic() + 30
        while any(psutil.Process(t.native_id).status() != psutil.STATUS_SLEEPING for t in workers()):
            assert time.monotonic() < deadline, "a worker never went to sleep"
            time.sleep(0.01)
        asleep = [nanoseconds_on_cpu(thread) for thread in workers()]
        time.sleep(0.2)
        assert [nanoseconds_on_cpu(thread) for thread in workers()] == asleep
        assert len(asleep) == 2 and all(now > then for now, then in zip(asleep, before, strict=True))
    assert not workers()


def test_each_thread_gets_its_own_cpu_and_the_caller_its_mask_back(graph, monkeypatch):
    allowed = affinity.current()
    cpus = allowed[::-1][:4]
    with compile_graph(graph, cpus=cpus) as runner:
        assert (runner.settings.threads, runner.settings.cpus) == (len(cpus), cpus)
        assert [affinity.current(thread.native_id) for thread in workers()] == [(cpu,) for cpu in cpus[1:]]
        during = []
        monkeypatch.setattr(runner._program._pool, "_run", lambda *_: during.append(affinity.current()))
        runner.run(signed_inputs(graph))
    assert during == [cpus[:1]]
    assert affinity.current() == allowed


def test_nothing_is_pinned_unless_asked(graph):
    with compile_graph(graph, threads=2) as runner:
        assert runner.settings.cpus is None
        assert [affinity.current(thread.native_id) for thread in workers()] == [affinity.current()]


def test_a_cpu_that_is_not_allowed_is_refused(graph):
    with pytest.raises(UsageError, match="4000"):
        compile_graph(graph, cpus=(affinity.current()[0], 4000))
    assert not workers()


def test_a_cpu_outside_tasksets_mask_is_refused(graph):
    allowed = affinity.current()
    affinity.pin(allowed[:1])
    try:
        with pytest.raises(UsageError, match=f"only {allowed[0]} "):
            compile_graph(graph, cpus=(allowed[0] + 1,))
        with compile_graph(graph) as runner:
            assert runner.settings.threads == 1
    finally:
        affinity.pin(allowed)


@pytest.mark.parametrize("threads", [1, 3])
def test_denormals_are_flushed_in_a_run_and_only_there(threads):
    graph = Sketch()
    graph = graph.done(graph.add(ops.Activation("affine", 0.5), graph.input("x", (1 << 20,))))
    tiny = np.full(1 << 20, 1e-39, np.float32)
    with compile_graph(graph, threads=threads) as runner:
        for _ in range(10):
            assert not runner.run(tiny)[graph.outputs[0]].view(np.uint32).any()
    assert (tiny * np.float32(0.5)).view(np.uint32).all()


def test_runners_on_different_threads_are_independent_and_one_runner_takes_turns(graph):
    def job(runner, seed):
        x = signed_inputs(graph, seed)
        expected = reference_outputs(graph, x)[graph.outputs[0]]
        for _ in range(20):
            assert_close(runner.run(x)[graph.outputs[0]], expected)

    with (
        compile_graph(graph, threads=2) as a,
        compile_graph(graph, threads=2) as b,
        ThreadPoolExecutor(4) as pool,
    ):
        list(pool.map(job, [a, b, a, b], range(4)))


def test_a_run_is_one_native_call_and_a_profile_times_every_step(graph, monkeypatch):
    with compile_graph(graph, threads=2) as runner:
        timing = runner.profile(signed_inputs(graph))
        assert len(timing.steps_ms) == len(runner.steps) == 25
        assert min(timing.steps_ms) > 0 and timing.unattributed_ms >= 0
        pool, calls = runner._program._pool, []
        monkeypatch.setattr(pool, "_run", lambda *arguments, run=pool._run: calls.append(run(*arguments)))
        runner.run(signed_inputs(graph))
        assert len(calls) == 1


def test_exiting_with_a_runner_open_is_harmless_and_a_forked_child_is_refused():
    program = """
import os, sys, warnings, netlap_engine
from netlap import zoo
runner = netlap_engine.load(zoo.path("cifar")).compile(threads=3)
x = runner.synthetic_inputs()
runner.run(x)
warnings.simplefilter("ignore", DeprecationWarning)
if (child := os.fork()) == 0:
    try:
        runner.run(x)
    except netlap_engine.UsageError as error:
        sys.exit("fork" not in str(error))
    sys.exit(1)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120, env=os.environ)
    assert (done.returncode, done.stderr) == (0, b"")
