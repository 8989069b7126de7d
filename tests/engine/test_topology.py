import os
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from netlap_engine import affinity
from netlap_engine.cpulist import format_cpus, parse_cpus
from netlap_engine.errors import UsageError
from netlap_engine.topology import Caches, read_topology
from netlap_engine.topology.machine import Cpu
from tests import boards
from tests.boards import (
    A53,
    A55,
    A76,
    A78,
    HYBRID_INTEL,
    ORIN,
    PHONE,
    PI5,
    RK3399,
    RK3588_UNEVEN,
    X1,
    Cluster,
)

KIB = 1024


@pytest.fixture
def read(tmp_path):
    def read(board, allowed=None, offline=()):
        return read_topology(boards.build(tmp_path, board, offline), allowed)

    return read


@pytest.fixture(scope="module")
def rk3399(tmp_path_factory):
    return read_topology(boards.build(tmp_path_factory.mktemp("rk3399"), RK3399))


def tiers(topology):
    names = {cpu.tier for cpu in topology.cpus}
    return {name: format_cpus(cpu.index for cpu in topology.cpus if cpu.tier == name) for name in names}


def without(board, *fields):
    return [replace(cluster, **dict.fromkeys(fields)) for cluster in board]


def clusters(*rows):
    """A board from rows of (CPU count, MHz, MIDR, capacity)."""
    board, first = [], 0
    for count, *facts in rows:
        board.append(Cluster(range(first, first + count), *facts))
        first += count
    return board


@pytest.mark.parametrize(
    ("board", "expected", "default_cpus"),
    [
        pytest.param(RK3399, {"little": "0-3", "big": "4-5"}, (4, 5), id="rk3399"),
        pytest.param(RK3588_UNEVEN, {"little": "0-3", "big": "4-7"}, (6, 7, 4, 5), id="rk3588"),
        pytest.param(PI5, {"big": "0-3"}, (0, 1, 2, 3), id="pi5"),
        pytest.param(ORIN, {"big": "0-11"}, tuple(range(12)), id="orin"),
        pytest.param(PHONE, {"little": "0-3", "big": "4-6", "prime": "7"}, (7, 4, 5, 6), id="phone"),
        pytest.param(HYBRID_INTEL, {"big": "0-11", "little": "12-21"}, (8, 10, 0, 2, 4, 6), id="intel"),
    ],
)
@pytest.mark.parametrize("unknown", [(), ("capacity",)], ids=["complete", "no-capacity"])
def test_boards_get_their_tiers_and_default_cores(read, board, expected, default_cpus, unknown):
    topology = read(without(board, *unknown))
    assert tiers(topology) == expected
    assert topology.fastest_first(topology.allowed)[: topology.default_threads()] == default_cpus
    assert topology.quota is None


UNUSUAL = {
    "little cores clocked higher": (clusters((2, 1896, A53), (4, 1800, 0x410FD092)), "", "2-5", "0-1"),
    "one design at two clocks": (clusters((4, 1804, A53), (4, 1401, A53)), "", "0-3", "4-7"),
    "two little clusters": (clusters((4, 1400, A53), (4, 2000, A53), (2, 2300, A76)), "", "8-9", "0-7"),
    "2+2+4": (clusters((4, 1800, A55, 160), (2, 2250, A76, 498), (2, 2800, X1, 1024)), "6-7", "4-5", "0-3"),
    "prime by design": (clusters((4, 1800, A55), (3, 2800, A78), (1, 2840, X1)), "7", "4-6", "0-3"),
    "unknown designs": (clusters((4, 2064, 0x611F0221, 493), (4, 3204, 0x611F0231, 1024)), "", "4-7", "0-3"),
    "two designs, one speed": (clusters((2, 2035, 0x4E0F0030), (4, 2035, 0x411FD073)), "", "0-5", ""),
    "x86 favoured cores": (clusters((2, 5300), (6, 4900)), "", "0-7", ""),
    "x86 compact cores": (clusters((4, 5100, None, 1024), (8, 3300, None, 1024)), "", "0-3", "4-11"),
    "one clock unknown": (clusters((2, 2400, A76), (2, None, A76)), "", "0-3", ""),
    "ARM without clocks": (without(RK3399, "max_mhz", "capacity"), "", "4-5", "0-3"),
    "Intel without clocks": (without(HYBRID_INTEL, "max_mhz"), "", "0-11", "12-21"),
}


@pytest.mark.parametrize(("board", "prime", "big", "little"), UNUSUAL.values(), ids=UNUSUAL)
def test_unusual_machines_get_their_tiers(read, board, prime, big, little):
    expected = {"prime": prime, "big": big, "little": little}
    assert tiers(read(board)) == {tier: cpus for tier, cpus in expected.items() if cpus}


def test_a_cpu_record_holds_what_sysfs_says(rk3399):
    assert rk3399.cpu(5) == Cpu(5, "big", 5, "Cortex-A72", 1800, 1024, 32 * KIB, 1024 * KIB, None, 2)


def test_core_types_come_from_cpuinfo_when_sysfs_lacks_midr(tmp_path):
    root = boards.build(tmp_path, RK3399)
    for folder in list(root.glob(f"{boards.CPU_FOLDER}/cpu*/regs")):
        shutil.rmtree(folder)
    assert [cpu.core_type for cpu in read_topology(root).cpus] == ["Cortex-A53"] * 4 + ["Cortex-A72"] * 2


def test_smt_siblings_come_after_every_physical_core(read):
    topology = read(HYBRID_INTEL)
    assert topology.cpu(9).core == 8
    assert topology.fastest_first() == (8, 10, 0, 2, 4, 6, *range(12, 22), 9, 11, 1, 3, 5, 7)
    assert topology.fastest_first([12, 3, 1, 0]) == (0, 3, 12, 1)
    assert topology.default_threads([0, 1, 3]) == 2


def test_little_cores_count_as_threads_only_when_named_or_alone(rk3399):
    assert rk3399.default_threads(rk3399.mask("all")) == 6
    assert replace(rk3399, allowed=(0, 1, 2)).default_threads() == 3
    assert replace(rk3399, allowed=(0, 1, 4)).default_threads() == 1


@pytest.mark.parametrize(
    ("board", "cpus", "kib"),
    [
        (RK3399, [4, 5], (32, 512, 1024)),
        (RK3399, None, (32, 128, 512)),
        (RK3588_UNEVEN, [4, 7], (64, 512, 3072)),
        (HYBRID_INTEL, [0, 1], (48, 2048, 24576)),
        (HYBRID_INTEL, [0, 12], (32, 512, 24576)),
        (PHONE, None, (32, 256, 256)),
    ],
)
def test_caches_are_the_smallest_among_the_cpus(read, board, cpus, kib):
    assert read(board).caches(cpus) == Caches(*(size * KIB for size in kib))


@pytest.mark.parametrize(
    ("text", "cpus"),
    [
        ("4,5", (4, 5)),
        (" 5, 4,4 ", (4, 5)),
        ("0-3", (0, 1, 2, 3)),
        ("0-5:2,1", (0, 1, 2, 4)),
        ("0x30", (4, 5)),
        ("0X0,0000000A", (1, 3)),
        ("all", (0, 1, 2, 3, 4, 5)),
        ("Big", (4, 5)),
        ("little", (0, 1, 2, 3)),
    ],
)
def test_masks_are_read_as_taskset_reads_them(rk3399, text, cpus):
    assert rk3399.mask(text) == cpus


def test_big_includes_the_prime_core(read):
    topology = read(PHONE)
    assert (topology.mask("prime"), topology.mask("big")) == ((7,), (4, 5, 6, 7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("litle", "did you mean 'little'"),
        ("prime", "no prime cores; it has little 0-3 and big 4-5"),
        ("", "names no CPU"),
        ("0x0", "names no CPU"),
        ("3-1", "runs backwards"),
        ("0-3:0", "step of 0"),
        ("-1", "'-1' is not a CPU number"),
        ("4,,5", "'' is not a CPU number"),
        ("4 5", "'4 5' is not a CPU number"),
        ("f0", "write 4,5 or 0-3 or 0x30"),
        ("0-99999999999", "no CPU 99999999999"),
        ("4-7", r"CPUs 4-7, but only 0-5 are allowed \(offline or absent: 6-7\)"),
    ],
)
def test_a_bad_mask_says_what_is_wrong(rk3399, text, message):
    with pytest.raises(UsageError, match=message):
        rk3399.mask(text)


def test_a_uniform_machine_says_that_it_has_no_little_cores(read):
    with pytest.raises(UsageError, match="no little cores; its online cores are all alike"):
        read(PI5).mask("little")


def test_taskset_narrows_masks_but_leaves_the_tiers(read):
    topology = read(RK3399, allowed=[0])
    assert tiers(topology) == {"little": "0-3", "big": "4-5"}
    assert (topology.mask("all"), topology.mask("little"), topology.default_threads()) == ((0,), (0,), 1)
    for text in ("4,5", "big"):
        with pytest.raises(UsageError, match="CPUs 4-5, but only 0 are allowed"):
            topology.mask(text)


def test_offline_cores_are_left_out(read):
    topology = read(RK3588_UNEVEN, allowed=range(8), offline=[1, 6, 7])
    assert topology.allowed == tuple(cpu.index for cpu in topology.cpus) == (0, 2, 3, 4, 5)
    assert (topology.mask("big"), topology.default_threads()) == ((4, 5), 2)
    with pytest.raises(UsageError, match="CPUs 6 are not among the online 0,2-5"):
        topology.fastest_first([5, 6])
    with pytest.raises(UsageError, match="empty"):
        topology.caches([])


def test_having_no_usable_cpu_is_an_error(read):
    with pytest.raises(UsageError, match=r"\[4-5\] can be used: only 0-3"):
        read(RK3399, allowed=[4, 5], offline=[4, 5])


def test_a_v2_cpuset_is_inherited_and_limits_the_allowed_cpus(tmp_path):
    root = boards.build(tmp_path, RK3399)
    files = {"/": {"cpuset.cpus.effective": "0-5"}, "/a": {"cpuset.cpus.effective": "2-4"}}
    boards.add_cgroup_v2(root, "/a/b", files)
    assert read_topology(root).allowed == (2, 3, 4)
    assert read_topology(root, allowed=[4, 5]).allowed == (4,)


def test_a_v1_cpuset_limits_the_allowed_cpus(tmp_path):
    root = boards.build(tmp_path, RK3399)
    boards.add_cgroup_v1(root, "cpuset", "/background", {"/background": {"cpuset.effective_cpus": "0-1"}})
    assert read_topology(root).allowed == (0, 1)


@pytest.mark.parametrize(
    ("group", "limits", "quota", "threads"),
    [
        ("/", {"/": "200000 100000"}, 2.0, 2),
        ("/a/b", {"/a": "150000 50000", "/a/b": "max 100000"}, 3.0, 3),
        ("/a/b", {"/a": "250000 100000", "/a/b": "800000 100000"}, 2.5, 2),
        ("/a/b:c", {"/a": "800000 100000", "/a/b:c": "50000 100000"}, 0.5, 1),
        ("/a", {"/a": "6400000 100000"}, 64.0, 12),
        ("/a", {"/a": "max 100000", "/a/child": "100000 100000"}, None, 12),
        ("/../elsewhere", {"/": "100000 100000"}, None, 12),
        ("/a", {"/a": "100000 0"}, None, 12),
    ],
)
def test_the_tightest_cpu_max_caps_the_threads(tmp_path, group, limits, quota, threads):
    root = boards.build(tmp_path, ORIN)
    boards.add_cgroup_v2(root, group, {path: {"cpu.max": text} for path, text in limits.items()})
    topology = read_topology(root)
    assert topology.quota == quota
    assert topology.default_threads() == topology.default_threads(range(12)) == threads


@pytest.mark.parametrize(
    ("group", "top", "folder", "microseconds", "quota"),
    [
        ("/docker/abc", "/", "/docker", 150000, 1.5),
        ("/docker/abc", "/docker/abc", "/", 200000, 2.0),
        ("/my jobs/one", r"/my\040jobs", "/one", 300000, 3.0),
        ("/docker/abc", "/", "/docker/abc", -1, None),
    ],
)
def test_a_v1_quota_is_found_wherever_it_is_mounted(tmp_path, group, top, folder, microseconds, quota):
    root = boards.build(tmp_path, PI5)
    boards.add_cgroup_v2(root, "/", {})
    boards.add_cgroup_v1(root, "cpuset", "/other", {})
    files = {folder: {"cpu.cfs_quota_us": microseconds, "cpu.cfs_period_us": 100000}}
    boards.add_cgroup_v1(root, "cpu,cpuacct", group, files, top)
    assert read_topology(root).quota == quota


def test_without_sysfs_or_affinity_every_cpu_is_a_big_core(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "sched_setaffinity", raising=False)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 10)
    topology = read_topology(tmp_path)
    assert tiers(topology) == {"big": "0-9"}
    assert (topology.allowed, topology.quota, topology.default_threads()) == (tuple(range(10)), None, 10)
    assert topology.caches() == Caches(32 * KIB, 256 * KIB, 256 * KIB)


@pytest.mark.parametrize("junk", [b"", b"<unknown>\n", b"-1\n", b"\xff\xfe"])
def test_unreadable_values_are_unknown(tmp_path, junk):
    root = boards.build(tmp_path, PI5)
    boards.add_cgroup_v2(root, "/", {"/": {"cpu.max": "100000 100000"}})
    for file in root.rglob("*"):
        if file.is_file() and file.name != "online":
            file.write_bytes(junk)
    topology = read_topology(root)
    assert topology.cpus == tuple(Cpu(index, "big", index) for index in range(4))
    assert topology.quota is None


def test_this_machine_allows_the_calling_threads_cpus():
    topology = read_topology()
    assert topology.allowed == affinity.current()
    assert sorted(topology.fastest_first()) == list(topology.allowed)


def test_cpus_are_written_as_ranges():
    assert format_cpus([6, 0, 1, 2, 3, 3, 8, 9]) == "0-3,6,8-9"


@given(st.sets(st.integers(0, 70)))
def test_written_cpus_read_back(cpus):
    assert (
        parse_cpus(format_cpus(cpus)) == parse_cpus(hex(sum(1 << cpu for cpu in cpus))) == tuple(sorted(cpus))
    )
