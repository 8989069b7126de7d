"""From options to cells, on real boards' topologies."""

from dataclasses import replace

import pytest

from netlap.measure.driver import advice
from netlap.measure.driver.session import SweepRun
from netlap.measure.planning.plan import make_plan
from netlap.measure.planning.sweep import make_sweep
from netlap.measure.planning.sweep_file import with_sweep_file
from netlap.measure.protocol.orders import Method
from netlap_engine import Gpu, GpuSurvey, UsageError
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.internal import read_topology
from tests import boards
from tests.bench.harness import TINY


def gpu(index, name, kind, **others):
    return Gpu(
        index, name, kind, "driver", "1.3", "uuid", None, 1 << 30, (), True, True, 1.0, Limits(), **others
    )


V3D, LLVMPIPE = gpu(0, "V3D 7.1.7", "integrated"), gpu(1, "llvmpipe", "software")


@pytest.fixture
def plan(desk):
    def plan(board=boards.RK3399, allowed=None, gpus=(), **options):
        topology = read_topology(boards.build(desk.folder / "root", board), allowed)
        sweep = make_sweep({"models": desk.model(), **options})
        return make_plan(sweep, topology, lambda: GpuSurvey(tuple(gpus), ()))

    return plan


def seats(plan):
    return [(planned.cell.threads, planned.cell.cpus) for planned in plan.cells]


@pytest.mark.parametrize(
    ("board", "expected"),
    [
        (boards.RK3399, [(1, "4-5"), (2, "4-5"), (4, "0-3"), (6, "0-5")]),
        (boards.RK3588_UNEVEN, [(1, "4-7"), (2, "4-7"), (4, "4-7"), (4, "0-3"), (8, "0-7")]),
        (boards.PI5, [(1, "0-3"), (2, "0-3"), (4, "0-3")]),
        (boards.ORIN, [(1, "0-11"), (2, "0-11"), (4, "0-11"), (8, "0-11"), (12, "0-11")]),
        (boards.PHONE, [(1, "4-7"), (2, "4-7"), (4, "4-7"), (4, "0-3"), (8, "0-7")]),
        (boards.HYBRID_INTEL, [*((n, "0-11") for n in (1, 2, 4, 6)), (10, "12-21"), (16, "0-21")]),
    ],
)
def test_the_default_cells_follow_the_topology(plan, board, expected):
    assert seats(plan(board)) == expected


def test_threads_go_to_the_big_cores_while_they_fit_and_a_mixed_mask_is_labelled(plan):
    two, six = plan(threads="2,6").cells
    assert (two.request.cpus, two.seat.placement.cores) == ((4, 5), "big")
    assert (six.request.cpus, six.seat.placement.cores) == ((4, 5, 0, 1, 2, 3), "big+little")
    assert [[a.kind for a in advice.about_seat(each.seat)] for each in (two, six)] == [[], ["mixed cores"]]


def test_a_mask_without_a_thread_count_gets_a_thread_for_each_core(plan):
    assert seats(plan(cpus=["big,little", "0,1"])) == [(2, "4-5"), (4, "0-3"), (2, "0-1")]


def test_the_prime_core_alone_is_a_default_cell(plan):
    first = plan(boards.PHONE).cells[0]
    assert (first.request.cpus, first.seat.placement.masks) == ((7,), {"big": "4-7", "prime": "7"})


def test_masks_that_come_to_the_same_cpus_are_one_cell_and_the_plan_says_so(plan):
    made = plan(boards.PI5, cpus=["all", "big", "0-3", "0xf"], threads=[4, 4])
    assert seats(made) == [(4, "0-3")]
    assert "'all' and 'big' use the same CPUs" in made.notes[0]


def test_a_uniform_cpu_has_no_little_mask(plan):
    with pytest.raises(UsageError, match="all alike"):
        plan(boards.PI5, cpus="little")


def test_under_taskset_the_default_is_one_thread_and_other_cpus_are_refused(plan, desk):
    assert seats(plan(allowed=[0])) == [(1, "0")]
    topology = read_topology(desk.folder / "root", [0])
    with pytest.raises(UsageError, match="asks for CPUs 4-5, but only 0 are allowed"):
        make_plan(make_sweep({"models": "cifar", "cpus": "4,5"}), topology)


def test_a_cpu_quota_caps_the_default_and_more_threads_are_oversubscribed(desk):
    root = boards.build(desk.folder / "root", boards.ORIN)
    boards.add_cgroup_v2(root, "/docker", {"/docker": {"cpu.max": "200000 100000"}})

    def cells(**options):
        return make_plan(
            make_sweep({"models": "cifar", "device": "cpu", **options}), read_topology(root)
        ).cells

    assert [planned.cell.threads for planned in cells()] == [1, 2]
    assert [each.kind for each in advice.about_seat(cells(threads=4)[0].seat)] == ["oversubscribed"]


def test_the_sweep_is_the_product_of_its_axes_without_repeats(plan):
    made = plan(
        size="16,16x16,20x12",
        engine="netlap,fake",
        precision="fp32,fp16",
        threads="1,2",
        cpus=["big", "little"],
    )
    cells = [planned.cell for planned in made.cells]
    assert len(cells) == len(set(cells)) == 2 * 2 * 2 * 2 * 2
    assert {each.input_shape for each in cells} == {"3x16x16", "3x12x20"}
    assert [each.engine for each in cells[:2]] == ["netlap", "fake"]


def test_each_hardware_gpu_is_a_default_cell_but_no_software_or_repeated_one(plan):
    made = plan(boards.PI5, gpus=[V3D, LLVMPIPE, replace(V3D, index=2, duplicate_of=0)])
    assert [(p.cell.device, p.cell.threads) for p in made.cells if p.gpu] == [("vulkan:0", None)]


def test_a_gpu_has_one_cell_whatever_the_thread_counts_and_its_names(plan):
    made = plan(gpus=[V3D, LLVMPIPE], device="vulkan,vulkan:0,vulkan:1", threads="1,2,4")
    assert [(p.cell.device, p.gpu.software) for p in made.cells] == [("vulkan:0", False), ("vulkan:1", True)]


def test_plain_vulkan_never_becomes_a_software_gpu(plan):
    (planned,) = plan(gpus=[replace(LLVMPIPE, index=0)], device="vulkan").cells
    assert (planned.device, planned.gpu) == ("vulkan", None)


def test_files_with_one_stem_get_distinct_names(plan, desk):
    for folder in ("old", "new"):
        (desk.folder / folder).mkdir()
        (desk.folder / folder / "cifar.cfg").write_text(TINY)
    made = plan(models=["old/cifar.cfg", "new/cifar.cfg", "cifar"], threads=1)
    assert [planned.cell.model for planned in made.cells] == ["old/cifar.cfg", "new/cifar.cfg", "cifar"]


def test_a_huge_sweep_is_refused(plan):
    with pytest.raises(UsageError, match="over the limit of 100,000"):
        plan(threads=range(1, 1001), size=range(8, 208))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"loops": 0}, "bad loops 0"),
        ({"loops": True}, "expected a number"),
        ({"threads": "1,two"}, "bad threads 'two'"),
        ({"threads": []}, "the list is empty"),
        ({"seconds": "nan"}, "bad seconds"),
        ({"pace": -1}, "bad pace"),
        ({"device": "vulcan"}, "did you mean 'vulkan'"),
        ({"precision": "fp61"}, "unknown precision"),
        ({"cpus": [4, 5]}, "write each mask as text"),
        ({"thread": 2}, "did you mean 'threads'"),
        ({"loops": 5, "soak": 60}, "loops and soak each say when to stop"),
    ],
)
def test_a_bad_option_is_named(options, words):
    with pytest.raises(UsageError, match=words):
        make_sweep(options)


SWEEP_FILE = (
    '# my sweep\nmodels = ["my net.cfg", "cifar"]\nthreads = [1]\nsize = 32\nuntil = "2%"\ncool-to = 55'
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_sweep_file_is_the_same_sweep_as_its_options(desk, encoding):
    folder = desk.folder / "模型"
    folder.mkdir()
    (folder / "my net.cfg").write_text(TINY)
    (folder / "sweep.toml").write_bytes(SWEEP_FILE.replace("\n", "\r\n").encode(encoding))
    options = {
        "models": [folder / "my net.cfg", "cifar"],
        "threads": "1",
        "size": "32",
        "until": 2,
        "cool_to": 55,
    }
    assert SweepRun({"models": "模型/sweep.toml"}).sweep == make_sweep(options)
    overridden = SweepRun({"models": "模型/sweep.toml", "loops": "7"}).sweep
    assert (overridden.loops, overridden.until, overridden.cool_to) == (7, None, 55)


@pytest.mark.parametrize(
    ("in_file", "given", "expected"),
    [
        ("until = 1\nseconds = 60", {"until": 2}, Method(until=2, seconds=60)),
        ("until = 1\nseconds = 60", {"seconds": 5}, Method(until=1, seconds=5)),
        ("until = 1\nseconds = 60", {"soak": 5}, Method(soak=5)),
        ("seconds = 0.1", {"until": 2}, Method(until=2)),
        ("loops = 5", {"seconds": 5}, Method(seconds=5)),
    ],
)
def test_a_rule_for_stopping_replaces_a_sweep_files_unless_it_adjusts_it(desk, in_file, given, expected):
    (desk.folder / "s.toml").write_text(in_file)
    assert make_sweep(with_sweep_file({"models": "s.toml", **given})).method == expected


def test_a_sweep_file_may_start_with_a_tilde_as_a_model_may(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "s.toml").write_text("rounds = 2")
    assert with_sweep_file({"models": "~/s.toml"}) == {"rounds": 2}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "s.toml: the sweep file is empty"),
        ("models = [", "s.toml: not valid TOML"),
        ("round = 3", "s.toml:1: unknown option 'round'"),
    ],
)
def test_a_bad_sweep_file_is_named(desk, text, words):
    (desk.folder / "s.toml").write_text(text)
    with pytest.raises(UsageError, match=words):
        SweepRun({"models": "s.toml"})
