"""Sweeps through real worker processes, on scripted engines."""

import os
import subprocess
import sys
import threading
import types
from unittest import mock

import onnx
import pytest

import netlap
from netlap.measure.driver import reference
from netlap.measure.driver.preparation import Preparation
from netlap.measure.driver.session import SweepRun
from netlap.measure.protocol import messages, orders, process
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Method
from netlap.measure.worker import rounds as round_worker
from netlap.results.reader import read_records
from netlap.system import memory
from netlap_engine import NetlapWarning, UsageError, affinity
from tests import vulkan_tools
from tests.bench.harness import QUICK, is_gone, two_cpus, wait_until
from tests.onnx_files.models import make_model


def sweep(desk, *models, **options):
    table = netlap.run_sweep(models, out=desk.out, **{**QUICK, **options})
    return table.set_index("model"), read_records(desk.out).rounds


def test_rounds_are_interleaved_and_each_has_a_fresh_process(desk):
    table, rounds = sweep(desk, desk.model("a"), desk.model("b"), rounds=2)
    assert [(each.cell.model, each.round) for each in rounds] == [("a", 0), ("b", 0), ("a", 1), ("b", 1)]
    assert len({each.effective.details["pid"] for each in rounds} - {os.getpid()}) == 4
    assert table.loc["a", ["status", "rounds", "loops", "check"]].tolist() == ["ok", 2, 6, "right"]
    assert table.min_ms["a"] <= table.median_ms["a"] <= table.max_ms["a"]
    assert table.equals(netlap.read_results(desk.out).set_index("model"))


def test_load_compile_first_run_warm_up_and_steady_state_are_recorded_apart(desk):
    _, (record,) = sweep(desk, desk.model(fault="slow set-up"), warmup=2, loops=5, seed=7)
    assert (record.load_ms >= 50, record.compile_ms >= 100, record.first_ms >= 150) == (True, True, True)
    assert (len(record.warmup_ms), len(record.samples_ms)) == (2, 5)
    assert min(record.samples_ms) < 50
    assert 10e6 < record.peak_memory_bytes < 500e6
    assert (record.model.weights, record.model.seed, record.model.fork) == ("synthetic", 7, "pjreddie")
    assert len(record.model.hash) == 64
    (session,) = read_records(desk.out).sessions.values()
    assert {"python", "netlap", "numpy", "pytest"} <= session.versions.keys()
    assert session.method["loops"] == 5
    assert session.machine["memory_bytes"] > 0


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("wrong", "wrong output", "is off by"),
        ("wrong later", "wrong output", "is off by"),
        ("nan", "wrong output", "NaN"),
        ("segfault", "crashed", "SIGSEGV"),
        ("greedy", "out of memory", "MemoryError"),
        ("no device", "unavailable", "no such device"),
        ("device lost", "error", "was lost"),
        ("unsupported", "unsupported", "layer_1"),
        ("other threads", "mismatch", "asked for threads 1, but 2 took effect"),
        ("other precision", "mismatch", "asked for precision fp32, but bf16 took effect"),
        ("other device", "mismatch", "asked for device cpu, but reference took effect"),
    ],
)
def test_a_failure_is_the_cells_status_and_gives_no_time(desk, fault, status, words):
    table, (record,) = sweep(desk, desk.model(fault=fault), rounds=3)
    assert table.status["tiny"] == status
    assert words in table.message["tiny"]
    assert table.loc["tiny", ["min_ms", "max_ms", "avg_ms", "median_ms"]].isna().all()
    assert bool(record.samples_ms) == (fault == "wrong later")


def test_a_crash_costs_its_own_cell_alone(desk):
    table, rounds = sweep(desk, desk.model("bad", "segfault"), desk.model("good"), rounds=2)
    assert table.status.to_dict() == {"bad": "crashed", "good": "ok"}
    assert [each.cell.model for each in rounds] == ["bad", "good", "good"]


def test_a_hang_is_a_timeout_and_leaves_no_process(desk, monkeypatch):
    tell = process.Worker.tell

    def tell_impatiently(worker, kind):  # so that a slow start on a busy machine is not the timeout
        tell(worker, kind)
        desk.announced_pids()
        worker._timeout_s = 0.2

    monkeypatch.setattr(process.Worker, "tell", tell_impatiently)
    table, _ = sweep(desk, desk.model(fault="hang"))
    assert table.status["tiny"] == "timeout"
    assert "a longer --timeout needs a new result file" in table.message["tiny"]
    wait_until(lambda: all(map(is_gone, desk.announced_pids())), 10)


def test_a_round_may_last_longer_than_the_timeout_while_it_makes_progress(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(process, "time", types.SimpleNamespace(monotonic=lambda: now[0]))
    worker = process.Worker(print, timeout_s=10)  # never started: its messages are scripted
    worker._heard_at = 0.0
    for _ in range(3):
        now[0] += 6
        assert worker.receive(0) is None
        worker._messages.put(messages.Message(messages.PROGRESS, {}))
        assert worker.receive(0).kind == messages.PROGRESS
    now[0] += 11
    with pytest.raises(RoundFailed, match="no sign of life for 10 s"):
        worker.receive(0)


def test_a_worker_gives_signs_of_life_while_it_times(desk, monkeypatch):
    heard = []
    receive = process.Worker.receive
    monkeypatch.setattr(process.Worker, "receive", lambda *args: heard.append(got := receive(*args)) or got)
    _, (record,) = sweep(desk, desk.model(fault="slow"), loops=60)
    kinds = [message.kind for message in heard if message]
    assert kinds.index("timed") - kinds.index("ready") > 2
    assert len(record.samples_ms) == 60


@pytest.mark.parametrize(("counts", "status"), [([0, 1], "out of memory"), ([0, 0], "crashed")])
def test_a_kill_is_out_of_memory_if_the_kernel_counted_one(desk, monkeypatch, counts, status):
    sweep(desk, desk.model())  # the reference's worker would count too
    desk.out.unlink()
    monkeypatch.setattr(memory, "kills", iter(counts).__next__)
    table, _ = sweep(desk, desk.model(fault="killed"))
    assert table.status["tiny"] == status


def test_memory_is_estimated_before_it_is_taken(desk, monkeypatch):
    monkeypatch.setattr(reference, "available_memory", lambda: 400_000_000)
    monkeypatch.setattr(process, "Worker", None)
    table, _ = sweep(desk, "vgg-16")
    assert table.status["vgg-16"] == "out of memory"
    assert "400 MB are available" in table.message["vgg-16"]


def test_a_cell_is_unchecked_where_the_reference_does_not_fit(desk, monkeypatch):
    def starved(*arguments, **options):
        raise RoundFailed("out of memory", "it was killed")

    monkeypatch.setattr(process, "call", starved)
    table, (record, _) = sweep(desk, desk.model(), desk.model("broken", "nan"), seed=101)
    assert table.loc["tiny", ["status", "check"]].tolist() == ["ok", "unchecked"]
    assert any("out of memory" in advice.message for advice in record.warnings if advice.kind == "unchecked")
    assert table.status["broken"] == "wrong output"


def test_the_reference_runs_once_and_is_cached_until_the_model_changes(desk, monkeypatch):
    calls, call = [], process.call
    monkeypatch.setattr(
        process, "call", lambda *args, **options: calls.append(args) or call(*args, **options)
    )
    model = desk.model()
    netlap.run_sweep(model, seed=102, **QUICK)
    netlap.run_sweep(model, seed=102, **QUICK)
    assert len(calls) == 1
    (desk.folder / model).write_text((desk.folder / model).read_text().replace("leaky", "relu"))
    assert netlap.run_sweep(model, seed=102, **QUICK).check.tolist() == ["right"]
    assert len(calls) == 2
    assert len(list(desk.folder.glob("netlap-*.jsonl"))) == 3


def test_a_zoo_network_is_checked_without_a_reference_run(desk, monkeypatch):
    monkeypatch.setattr(process, "call", None)
    table, _ = sweep(desk, "cifar", engine="netlap", device="cpu")
    assert table.loc["cifar", ["status", "check"]].tolist() == ["ok", "right"]
    assert 0 < table.error["cifar"] < 1e-4


def test_every_thread_is_inside_the_mask_blas_pools_included(desk):
    _, second = two_cpus()
    _, (record,) = sweep(desk, desk.model(), engine="netlap", device="reference", threads=3, cpus=str(second))
    assert set(record.effective.thread_masks) == {str(second)}
    assert "oversubscribed" in [advice.kind for advice in record.warnings]


def test_the_reference_gets_the_cells_threads_also_where_it_stands_in_for_the_kernels(monkeypatch):
    def blas_threads(engine, device):
        return process.blas_threads_for(engine, orders.Request(device, "fp32", 3))

    assert (blas_threads("netlap", "reference"), blas_threads("netlap", "cpu")) == (3, 1)
    monkeypatch.setitem(sys.modules, "llvmlite", None)
    assert (blas_threads("netlap", "cpu"), blas_threads("ncnn", "cpu")) == (3, 1)


def test_each_of_the_engines_threads_has_its_own_cpu(desk):
    cpus = two_cpus()
    _, (record,) = sweep(desk, desk.model(), engine="netlap", threads=2, cpus="{},{}".format(*cpus))
    assert (record.status, record.effective.threads, sorted(record.effective.cpus)) == ("ok", 2, cpus)
    assert sorted(record.effective.thread_masks) == sorted(map(str, cpus))


def test_a_thread_outside_the_mask_fails_the_cell(desk):
    table, _ = sweep(desk, desk.model(fault="stray thread"), cpus=str(two_cpus()[0]))
    assert table.status["tiny"] == "mismatch"
    assert "outside CPUs" in table.message["tiny"]


@pytest.mark.parametrize("whose", ["worker", "netlap"])
def test_a_mask_changed_from_outside_is_reported(desk, whose):
    first, second = two_cpus()
    own, thread = affinity.current(), threading.get_native_id()

    def taskset():
        (worker,) = desk.announced_pids()
        affinity.pin([second], worker if whose == "worker" else thread)
        desk.release()

    threading.Thread(target=taskset).start()
    try:
        _, (record,) = sweep(desk, desk.model(fault="waits"), cpus=str(first))
    finally:
        affinity.pin(own)
    if whose == "worker":
        assert record.status == "mismatch"
        assert f"changed in mid-run, from {first} to {second}" in record.message
    else:
        assert (record.status, record.effective.thread_masks[0]) == ("ok", str(first))
        assert [f"to {second}," in advice.message for advice in record.warnings if advice.kind == "mask"] == [
            True
        ]


def test_a_declared_fallback_is_recorded_and_warned_of_once(desk):
    table, (record,) = sweep(desk, desk.model(fault="fallback"))
    assert (record.cell.device, record.effective.device) == ("cpu", "reference")
    assert table.loc["tiny", ["status", "fallbacks"]].tolist() == ["ok", "it all runs in NumPy"]
    assert [advice.kind for advice in record.warnings if "NumPy" in advice.message] == ["fallback"]


def test_an_added_engines_details_that_are_not_scalars_are_recorded_as_text(desk):
    _, (record,) = sweep(desk, desk.model(fault="odd details"))
    assert record.effective.details == {"tile": "(4, 8)", "home": "x", "bits": 8}


def test_paced_and_back_to_back_runs_are_separate_cells(desk):
    table, (free, paced) = sweep(desk, desk.model(), pace="0,50", loops=5)
    assert table.pace.fillna(0).tolist() == [0, 50]
    assert free.starts_s is None
    assert len(paced.starts_s) == 5
    assert paced.starts_s[-1] > 0.03


def test_layers_come_from_a_separate_pass_with_their_source_layers(desk):
    table, rounds = sweep(desk, desk.model(), engine="netlap", layers=True, rounds=2)
    assert [each.profile is not None for each in rounds] == [True, False]
    assert table.loops["tiny"] == 6
    layers, profile = netlap.read_layers(desk.out), rounds[0].profile
    assert {source for sources in layers.sources for source in sources} == {f"layer_{i}" for i in range(4)}
    assert layers.step.tolist() == list(range(len(layers)))
    parts = profile.upload_ms + layers.ms.sum() + profile.download_ms + profile.unattributed_ms
    assert parts == pytest.approx(table.profiled_ms["tiny"])


def test_an_engine_without_a_profile_keeps_its_times(desk):
    table, (record,) = sweep(desk, desk.model(), layers=True)
    assert table.status["tiny"] == "ok"
    assert any("no layer times" in advice.message for advice in record.warnings)
    assert netlap.read_layers(desk.out).empty


def test_a_cold_load_has_an_empty_code_cache_and_cooling_is_recorded(desk):
    _, (record,) = sweep(desk, desk.model(), cold=True, cool=0.1)
    assert record.effective.details["cache"] not in ("", os.environ["NETLAP_CACHE_DIR"])
    assert not os.path.lexists(record.effective.details["cache"])
    assert record.conditions.cooled_s >= 0.1


@pytest.mark.parametrize("cold", [False, True])
def test_rehearsal_and_calibration_are_off_the_clock_and_a_cold_load_has_no_rehearsal(monkeypatch, cold):
    channel, engine = mock.Mock(), mock.Mock()
    engine.compile.return_value.details = {"calibration_ms": 0.25}
    monkeypatch.setattr(round_worker, "_evict", mock.Mock())
    monkeypatch.setattr(
        round_worker, "time", mock.Mock(perf_counter_ns=lambda: 10**6 * len(engine.method_calls))
    )
    order = orders.RoundOrder("fake", mock.Mock(files=()), orders.Request(), Method(cold=cold))
    round_worker._make_ready(channel, engine, order)
    assert [call[0] for call in engine.method_calls] == ["rehearse", "load", "compile"][cold:]
    assert [call.kwargs for call in channel.send.call_args_list] == [{"load_ms": 1}, {"compile_ms": 0.75}]


def test_an_onnx_models_external_data_is_hashed_and_evicted(desk, monkeypatch):
    def subject():
        return SweepRun({"models": "a.onnx", **QUICK}).plan.cells[0].subject

    model, data = make_model("y = Conv(x, w)", w=(5, 4, 3, 3)), desk.folder / "a.data"
    onnx.save(model, desk.folder / "a.onnx", save_as_external_data=True, location=data.name, size_threshold=0)
    before = subject()
    assert subject().facts.hash == before.facts.hash
    with data.open("r+b") as file:
        file.write(bytes(4))
    assert subject().facts.hash != before.facts.hash

    evicted = []
    monkeypatch.setattr(round_worker, "_evict", evicted.append)
    order = orders.RoundOrder("fake", before.workload, orders.Request(), Method(cold=True))
    round_worker._make_ready(mock.Mock(), mock.MagicMock(), order)
    assert data.resolve() in [path.resolve() for path in evicted if path]


def test_a_model_is_converted_once_in_a_process_of_its_own(desk):
    _, rounds = sweep(desk, desk.model(), engine="converting", rounds=2)
    (converter,) = {each.effective.details["converted_by"] for each in rounds}
    assert converter not in [os.getpid(), *(each.effective.details["pid"] for each in rounds)]


def test_an_engine_that_is_not_installed_gives_its_command(desk):
    with pytest.raises(UsageError, match="not installed; run: pip install absent"):
        sweep(desk, desk.model(), engine="absent")
    assert not desk.out.exists()


@pytest.mark.filterwarnings("ignore::netlap_engine.NetlapWarning")
def test_a_gpu_that_is_not_there_is_unavailable(desk):
    table, _ = sweep(desk, desk.model(), engine="netlap", device="vulkan:99")
    assert table.status["tiny"] == "unavailable"


def test_a_gpu_is_checked_timed_profiled_and_labelled(desk, monkeypatch):
    device = vulkan_tools.select(monkeypatch)
    monkeypatch.setattr(Preparation, "peaks", lambda *arguments: None)  # slow in software
    table, (record,) = sweep(desk, desk.model(), engine="netlap", device=device, threads="1,2", layers=True)
    assert table.loc["tiny", ["status", "device", "check"]].tolist() == ["ok", device, "right"]
    assert (record.cell.threads, record.effective.device) == (None, device)
    assert table.software["tiny"] == ("software" in table.device_name["tiny"])
    assert table.software["tiny"] == ("software" in (table.warnings["tiny"] or ""))
    assert netlap.read_layers(desk.out).ms.sum() > 0


def test_without_affinity_cells_run_unpinned_and_say_so(desk, monkeypatch):
    monkeypatch.setattr(affinity, "available", lambda: False)
    with pytest.warns(NetlapWarning, match="cannot pin"):
        table, _ = sweep(desk, desk.model(), cpus=["0", "all"])
    assert (table.status.tolist(), table.cpus.tolist()) == (["ok"], [None])


def test_a_worker_imports_none_of_the_reporting_libraries():
    code = "import sys, netlap.measure.worker.main; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "numpy" in loaded
    assert not loaded & {"pandas", "scipy", "pydantic", "matplotlib", "typer", "rich", "llvmlite"}


def test_peaks_are_probed_once_for_a_request_however_many_models_follow(monkeypatch):
    monkeypatch.setattr(process, "call", probe := mock.Mock())
    with Preparation() as preparation:
        for threads in (1, 2, 1, 2):
            preparation.peaks(orders.Request(threads=threads))
            preparation.forget_models()
    assert [call.args[0].request.threads for call in probe.call_args_list] == [1, 2]
