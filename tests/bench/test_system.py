"""Sensors, load and the fingerprint, on files laid out as real boards have them."""

import shutil
import sys
import threading
import types
from dataclasses import replace
from functools import partial

import pytest

from netlap.measure.driver import advice
from netlap.measure.driver.rig import Rig
from netlap.measure.driver.session import SweepRun
from netlap.measure.protocol.orders import Method
from netlap.results.records import Check, Conditions, Round
from netlap.system import fingerprint, nvml
from netlap.system.activity import Activity
from netlap.system.discovery import discover
from netlap.system.monitor import Monitor, Target
from netlap.system.sensors import Sensor, Sensors
from netlap_engine import UsageError
from netlap_engine.internal import read_topology
from tests import boards
from tests.bench.harness import QUICK, cell
from tests.boards import write

POLICY = f"{boards.CPU_FOLDER}/cpufreq/policy"
BIG = Target((4, 5))


@pytest.fixture
def root(tmp_path, monkeypatch):
    """A board. Its programs are those in tmp_path/bin, and not this machine's `vcgencmd`."""
    programs = types.SimpleNamespace(which=partial(shutil.which, path=tmp_path / "bin"))
    monkeypatch.setattr("netlap.system.discovery.shutil", programs)
    return boards.build(tmp_path / "root", boards.RK3399)


def zones(root, **millidegrees):
    for index, (name, value) in enumerate(millidegrees.items()):
        write(root, f"sys/class/thermal/thermal_zone{index}/type", name.replace("_", "-"))
        write(root, f"sys/class/thermal/thermal_zone{index}/temp", value)


def watch(root, *steps, target=BIG, runs=10, sensors=None):
    """A round of one second for each step, which changes files: {path: value}. The last step ends it."""
    seconds = [0.0]
    monitor = Monitor(Sensors(sensors or discover(root), patience_s=30), target, root, lambda: seconds[0])
    for index, step in enumerate(steps or [{}], 1):
        seconds[0] += 1
        for path, value in step.items():
            write(root, path, value)
        if index < len(steps):
            monitor.poll()
    conditions = monitor.finish(runs, own_cpu_s=0, warmup_s=0.5)
    return conditions, warnings(conditions, monitor.clock_series())


def warnings(conditions, clocks=()):
    record = Round("s", cell(), 0, "ok", check=Check("right"), conditions=conditions)
    return {each.kind: each.message for each in advice.about_round(record, Method(), clocks)}


def test_the_temperature_is_chosen_by_name_not_by_index_or_maximum(root):
    zones(root, PMIC_Die=100_000, GPU_therm=41_000, CPU_therm=35_500, CV0_therm=-256_000, SOC2_therm="")
    conditions, _ = watch(root)
    assert conditions.celsius == 35.5
    celsius = {"PMIC-Die": 100, "GPU-therm": 41, "CPU-therm": 35.5, "CV0-therm": None, "SOC2-therm": None}
    assert [(r.time_s, r.celsius) for r in conditions.readings] == [(-0.5, celsius), (0.5, celsius)]
    assert watch(root, target=Target(gpu="Tegra"))[0].celsius == 41


def test_clocks_and_governors_are_those_of_the_cells_cpus_and_of_devfreq(root):
    write(root, "sys/class/devfreq/dmc/cur_freq", 528_000_000)
    write(root, "sys/class/devfreq/dmc/governor", "dmc_ondemand")
    write(root, "sys/class/devfreq/ff9a0000.gpu/cur_freq", 200_000_000)
    conditions, found = watch(root, {}, {})
    assert (conditions.mhz, found) == (1800, {})
    assert conditions.readings[0].mhz == {"policy4": 1800, "dmc": 528, "ff9a0000.gpu": 200}
    assert conditions.governors == {"policy0": "schedutil", "policy4": "schedutil", "dmc": "dmc_ondemand"}
    assert watch(root, target=Target(gpu="Mali-T860"))[0].mhz == 200


def test_a_falling_clock_is_throttling_but_the_idle_end_is_not(root):
    def at(*mhz):
        return [{f"{POLICY}4/scaling_cur_freq": 1000 * value} for value in mhz]

    assert watch(root, *at(1800, 1800, 1800, 408))[1] == {}
    assert "fell from 1800 to 1200 MHz" in watch(root, *at(1800, 1800, 1200, 1200))[1]["throttled"]


def test_the_kernels_thermal_throttling_is_flagged_but_a_fan_is_not(root):
    for index, name in enumerate(["pwm-fan", "cpufreq-cpu4"]):
        write(root, f"sys/class/thermal/cooling_device{index}/type", name)
        write(root, f"sys/class/thermal/cooling_device{index}/cur_state", 0)
    count = f"{boards.CPU_FOLDER}/cpu4/thermal_throttle/core_throttle_count"
    write(root, count, 17)
    assert watch(root, {"sys/class/thermal/cooling_device0/cur_state": 3})[1] == {}
    assert watch(root, {count: 19})[0].throttle_events == 2
    assert "--cool-to" in watch(root, {"sys/class/thermal/cooling_device1/cur_state": 2})[1]["throttled"]


@pytest.mark.parametrize(
    ("before", "after", "kind", "words"),
    [
        ("0x50005", "0x50005", "throttled", "power supply"),
        ("0x50000", "0x50000", "earlier throttling", "not during this round"),
        ("0x0", "0x80000", "throttled", "soft temperature limit"),
    ],
)
def test_a_raspberry_pis_flags(root, tmp_path, before, after, kind, words):
    write(tmp_path, "bin/vcgencmd", f'#!/bin/sh\ncat "{root}/answers/$1"')
    (tmp_path / "bin/vcgencmd").chmod(0o755)
    write(root, "answers/get_throttled", f"throttled={before}")
    write(root, "answers/measure_clock", "frequency(48)=600117184")
    conditions, found = watch(root, {"answers/get_throttled": f"throttled={after}"})
    assert list(found) == [kind]
    assert words in found[kind]
    assert conditions.readings[0].mhz["firmware:arm"] == 600.117
    assert conditions.mhz == 600.117


PI_5_FLAGS = "sys/devices/platform/soc@107c000000/soc@107c000000:firmware/get_throttled"


@pytest.mark.parametrize("path", ["sys/devices/platform/soc/soc:firmware/get_throttled", PI_5_FLAGS])
def test_a_pis_file_is_read_even_where_vcgencmd_fails(root, tmp_path, path):
    write(tmp_path, "bin/vcgencmd", '#!/bin/sh\necho "Can\'t open device file: /dev/vcio"; exit 255')
    (tmp_path / "bin/vcgencmd").chmod(0o755)
    assert list(watch(root)[1]) == ["throttling unseen"]
    write(root, path, "50005")
    assert list(watch(root)[1]) == ["throttled"]


def test_a_pis_voltage_alarm_counts_and_what_cannot_be_seen_is_said(root):
    assert watch(root)[1] == {}
    write(root, "proc/device-tree/model", "Raspberry Pi 5 Model B Rev 1.0")
    assert list(watch(root)[1]) == ["throttling unseen"]
    write(root, "sys/class/hwmon/hwmon2/name", "rpi_volt")
    write(root, "sys/class/hwmon/hwmon2/in0_lcrit_alarm", 1)
    conditions, found = watch(root)
    assert "under-voltage" in found["throttled"] and conditions.throttling_hidden


def test_one_clusters_throttling_does_not_mark_another(root):
    write(root, "sys/class/thermal/cooling_device0/type", "cpufreq-cpu4")
    write(root, "sys/class/thermal/cooling_device0/cur_state", 3)
    assert watch(root, target=Target((0, 1)))[1] == {}
    assert "throttled" in watch(root, target=Target((5,)))[1]


@pytest.mark.parametrize("name", ["17000000.ga10b", "17000000.gv11b", "17000000.gpu"])
def test_a_jetsons_gpu_clock(root, name):
    write(root, f"sys/class/devfreq/{name}/cur_freq", 624_000_000)
    assert watch(root, {}, {}, target=Target(gpu="Tegra"))[0].mhz == 624


def test_isolated_cpus_can_be_named_but_are_no_default(root):
    write(root, f"{boards.CPU_FOLDER}/isolated", "4-5")
    topology = read_topology(root, range(4))
    assert (topology.mask("4,5"), topology.mask("all")) == ((4, 5), (0, 1, 2, 3))
    with pytest.raises(UsageError, match="taskset"):
        read_topology(root, range(3)).mask("3")


def test_rapl_wraps_and_its_packages_add_up_without_their_parts(root):
    def zone(number, file="energy_uj"):
        return f"sys/class/powercap/intel-rapl:{number}/{file}"

    for number, name, value in [
        ("0", "package-0", 262_142_999_938),
        ("0:0", "core", 0),
        ("1", "package-1", 0),
    ]:
        write(root, zone(number, "name"), name)
        write(root, zone(number), value)
        write(root, zone(number, "max_energy_range_uj"), 262_143_999_938)
    conditions, _ = watch(root, {zone("0"): 19_000_000, zone("0:0"): 5_000_000, zone("1"): 10_000_000})
    assert conditions.joules["rapl:package-0"] == pytest.approx(2)
    assert conditions.joules[conditions.energy_meter] == pytest.approx(3)
    (root / zone("0")).unlink()  # as unreadable as it is without root
    (root / zone("1")).unlink()
    conditions, _ = watch(root)
    assert (conditions.energy_meter, conditions.joules["rapl:package-0"]) == (None, None)


def test_a_jetsons_total_rail_is_not_added_to(root):
    rails = [("VDD_IN", 1230), ("VDD_CPU_GPU_CV", 280), ("NC", 0), ("sum of shunt voltages", 1510)]
    for channel, (label, milliamps) in enumerate(rails, 1):
        for name, value in [("in{}_label", label), ("in{}_input", 4980), ("curr{}_input", milliamps)]:
            write(root, f"sys/class/hwmon/hwmon1/{name.format(channel)}", value)
    conditions, _ = watch(root, {}, {}, runs=20)
    assert (conditions.energy_meter, list(conditions.joules)) == ("VDD_IN", ["VDD_IN", "VDD_CPU_GPU_CV"])
    assert conditions.joules["VDD_IN"] == pytest.approx(4.98 * 1.23 * 2 / 20)


def test_nvml_counts_millijoules_and_an_unsupported_query_is_null(root, monkeypatch):
    millijoules = iter([1_000, 31_000])
    library = types.SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetCount=lambda: 1,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetName=lambda gpu: "NVIDIA H100",
        nvmlDeviceGetTotalEnergyConsumption=lambda gpu: next(millijoules),
    )
    monkeypatch.setitem(sys.modules, "pynvml", library)
    conditions, _ = watch(root, target=Target(gpu="NVIDIA H100"), sensors=nvml.discover())
    assert (conditions.joules[conditions.energy_meter], conditions.celsius) == (3, None)
    del library.nvmlInit
    assert nvml.discover() == []


@pytest.mark.parametrize(("other", "expected"), [("NVIDIA L40S", (3, 1980)), ("NVIDIA L40", (None, None))])
def test_an_nvidia_gpu_has_energy_and_a_clock_only_if_no_other_has_its_name(root, other, expected):
    def gpu(name, joules, mhz):
        counter = iter([0, joules])
        return [Sensor("joules", name, counter.__next__, "gpu"), Sensor("mhz", name, lambda: mhz, "gpu")]

    sensors = [*gpu("nvml0:NVIDIA L40", 30, 1980), *gpu(f"nvml1:{other}", 7, 345)]
    conditions, _ = watch(root, target=Target(gpu="NVIDIA L40"), sensors=sensors)
    assert (conditions.joules.get(conditions.energy_meter), conditions.mhz) == expected


def test_a_sensor_that_hangs_or_raises_is_null_and_the_others_are_read():
    forever, asked = threading.Event(), []

    def hang():
        asked.append(1)
        forever.wait()

    reads = [lambda: 1.0, hang, lambda: None + 1, lambda: 4.0]
    sensors = Sensors([Sensor("celsius", str(index), read) for index, read in enumerate(reads)])
    assert [list(sensors.read().values()) for _ in range(2)] == [[1, None, None, 4]] * 2
    assert len(asked) == 1
    forever.set()


def test_steal_other_load_and_a_cgroups_limit_are_measured_and_warned_of(root):
    boards.add_cgroup_v2(root, "/docker", {"/docker": {"cpu.stat": "nr_periods 9\nnr_throttled 2"}})
    write(root, "proc/stat", "\n".join(f"cpu{cpu} 0 0 0 0 0 0 0 0 0 0" for cpu in (0, 4, 5)))
    start = Activity.read(root)
    write(root, "proc/stat", "cpu0 500 0 0 500 0 0 0 0\ncpu4 700 0 100 0 0 0 0 200\ncpu5 900 100 0 0 0 0 0 0")
    write(root, "sys/fs/cgroup/docker/cpu.stat", "nr_periods 99\nnr_throttled 42")
    end = replace(Activity.read(root), at=start.at + 10)
    shares = end.shares_since(start, (4, 5), own_cpu_s=12)
    assert shares == (0.1, 0.3, 0.5)
    conditions = Conditions(quota_throttled_periods=end.throttled_since(start), **shares._asdict())
    assert list(warnings(conditions)) == ["quota", "steal", "load"]
    assert "40 periods" in warnings(conditions)["quota"]


def test_a_round_records_the_sensors_after_cooling_to_a_temperature(desk, root):
    (planned,) = SweepRun({"models": desk.model(), **QUICK}).plan.cells
    with pytest.raises(UsageError, match="no sensor gives one"):
        Rig(Method(cool_to=50), 60, root=root)
    zones(root, cpu_thermal=70_000)
    with Rig(Method(loops=3, cool_to=50, cool=0.1), 60, root=root) as rig:
        record = rig.measure(planned)
    assert (record.status, record.conditions.celsius) == ("ok", 70)
    assert any("was still 70 C" in each.message for each in record.warnings)


def test_the_fingerprint_names_the_board_and_hides_its_identity(root):
    write(root, "proc/device-tree/model", "Firefly-RK3399 Board\0")
    write(root, "etc/machine-id", "0123456789abcdef")
    machine = fingerprint.machine(read_topology(root), root)
    assert (machine["board"], machine["cpu"]) == ("Firefly-RK3399 Board", "Cortex-A53 + Cortex-A72")
    assert [(c["cpus"], c["tier"], c["max_mhz"]) for c in machine["clusters"]] == [
        ("0-3", "little", 1416),
        ("4-5", "big", 1800),
    ]
    assert machine["id"] not in (None, "0123456789abcdef")


@pytest.mark.parametrize(
    ("process", "kernel", "emulated"),
    [("aarch64", "x86_64", True), ("armv7l", "aarch64", False), ("x86_64", "x86_64", False)],
)
def test_an_emulated_cpu_is_recognised(root, process, kernel, emulated):
    write(root, "proc/sys/kernel/arch", kernel)
    assert fingerprint.is_emulated(process, root) == emulated
