"""Finding the machine's sensors in sysfs, and those of a Raspberry Pi's firmware."""

import math
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from netlap.system.sensors import Kind, Part, Sensor
from netlap_engine.internal import files

_GPU_NAMES = re.compile(r"gpu|mali|v3d|kgsl|nouveau|i915|radeon|\.g[akmpv][12][01][ab]$", re.IGNORECASE)
_CPU_NAMES = re.compile(r"cpu|core|soc|cluster|pkg|k10temp|zenpower|^tj", re.IGNORECASE)
UNDER_VOLTAGE_ONLY = "rpi_volt"  # the one sensor of a Pi's flags that tells nothing of heat
_WHOLE_BOARD_RAILS = ("VDD_IN", "POM_5V_IN")


def discover(root: Path = files.ROOT, is_local: bool = True) -> list[Sensor]:
    """Only names are read here, never values. No program is asked about another machine's files."""
    finders = [
        _temperatures,
        _clocks,
        _throttling,
        _rapl,
        _hwmon_power,
        *[_vcgencmd] * is_local,
        _raspberry_pi,
    ]
    unique: dict[tuple[Kind, str], Sensor] = {}
    for sensor in (each for find in finders for each in find(root)):
        name = sensor.name
        while (sensor.kind, name) in unique:
            name += "'"
        unique[sensor.kind, name] = replace(sensor, name=name)
    return list(unique.values())


def governors(root: Path = files.ROOT) -> dict[str, str | None]:
    paths = _matching(root, f"{files.CPU_FOLDER}/cpufreq/policy*/scaling_governor")
    paths += _matching(root, "sys/class/devfreq/*/governor")
    return {path.parent.name: files.read_text(path) or None for path in paths}


def _matching(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern))
    except OSError:
        return []


def _number(path: Path, scale: float = 1.0) -> float | None:
    try:
        value = float(files.read_text(path)) * scale
    except ValueError:
        return None
    return value if math.isfinite(value) else None


def _part(name: str) -> Part:
    """By name, since a board's other sensors can read anything: a Jetson's PMIC always says 100 C."""
    return "gpu" if _GPU_NAMES.search(name) else "cpu" if _CPU_NAMES.search(name) else "other"


def _celsius(path: Path) -> float | None:
    value = _number(path, 1e-3)
    return round(value, 1) if value is not None and -60 < value < 200 else None  # -256 means switched off


def _temperatures(root: Path) -> Iterator[Sensor]:
    zones = set()
    for zone in _matching(root, "sys/class/thermal/thermal_zone*"):
        name = files.read_text(zone / "type") or zone.name
        zones.add(name.replace("-", "_"))
        yield Sensor("celsius", name, partial(_celsius, zone / "temp"), _part(name))
    for path in _matching(root, "sys/class/hwmon/hwmon*/temp1_input"):
        name = files.read_text(path.with_name("name"))
        if name not in zones and _part(name) != "other":  # asking a disk's sensor can wake the disk
            yield Sensor("celsius", name, partial(_celsius, path), _part(name))


def _related_cpus(policy: Path) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"[0-9]+", files.read_text(policy / "related_cpus"))))


def _cluster_of(root: Path, cpu: int) -> tuple[int, ...]:
    clusters = map(_related_cpus, _matching(root, f"{files.CPU_FOLDER}/cpufreq/policy*"))
    return next((cpus for cpus in clusters if cpu in cpus), ())


def _clocks(root: Path) -> Iterator[Sensor]:
    for policy in _matching(root, f"{files.CPU_FOLDER}/cpufreq/policy*"):
        cpus = _related_cpus(policy)
        yield Sensor("mhz", policy.name, partial(_number, policy / "scaling_cur_freq", 1e-3), "cpu", cpus)
    for path in _matching(root, "sys/class/devfreq/*/cur_freq"):
        name = path.parent.name
        part: Part = "gpu" if _part(name) == "gpu" else "other"
        yield Sensor("mhz", name, partial(_number, path, 1e-6), part)


def _throttling(root: Path) -> Iterator[Sensor]:
    for device in _matching(root, "sys/class/thermal/cooling_device*"):
        name = files.read_text(device / "type")
        if "freq" in name:  # not a fan
            part: Part = "cpu" if "cpufreq" in name else "gpu" if _part(name) == "gpu" else "other"
            first = re.fullmatch("cpufreq-cpu([0-9]+)", name)  # a cluster's, by its first CPU
            cpus = _cluster_of(root, int(first[1])) if first else ()
            yield Sensor("throttling", name, partial(_number, device / "cur_state"), part, cpus)
    for path in _matching(root, f"{files.CPU_FOLDER}/cpu[0-9]*/thermal_throttle/core_throttle_count"):
        name = path.parent.parent.name
        yield Sensor("throttle_count", name, partial(_number, path), "cpu", (int(name.removeprefix("cpu")),))


def _rapl(root: Path) -> Iterator[Sensor]:
    for zone in _matching(root, "sys/class/powercap/intel-rapl:*"):
        name = files.read_text(zone / "name")
        part: Part = "cpu" if name.startswith("package") else "other"  # the other zones overlap these
        read = partial(_number, zone / "energy_uj", 1e-6)
        wraps_at = _number(zone / "max_energy_range_uj", 1e-6)
        yield Sensor("joules", f"rapl:{name}", read, part, wraps_at=wraps_at)


def _hwmon_power(root: Path) -> Iterator[Sensor]:
    for chip in _matching(root, "sys/class/hwmon/hwmon*"):
        chip_name = files.read_text(chip / "name")
        meters = _matching(chip, "power[0-9]_input") or _matching(chip, "power[0-9]_average")
        for path in meters:
            name = f"{chip_name}:{path.name.partition('_')[0]}"
            yield Sensor("watts", name, partial(_number, path, 1e-6), _part(chip_name))
        if not meters:
            yield from _rails(chip)


def _rails(chip: Path) -> Iterator[Sensor]:
    """Of a chip that gives only a voltage and a current for each channel, as a Jetson's does."""
    for label_file in _matching(chip, "in[0-9]_label"):
        label, channel = files.read_text(label_file), label_file.name[len("in")]
        current = chip / f"curr{channel}_input"
        if current.exists() and label != "NC" and not label.lower().startswith("sum of"):
            read = partial(_rail_watts, chip / f"in{channel}_input", current)
            yield Sensor("watts", label, read, "board" if label in _WHOLE_BOARD_RAILS else _part(label))


def _rail_watts(millivolts: Path, milliamps: Path) -> float | None:
    volts, amps = _number(millivolts, 1e-3), _number(milliamps, 1e-3)
    return None if volts is None or amps is None else volts * amps


def _ask_firmware(program: str, question: str, scale: float) -> float | None:
    """The number in an answer such as `throttled=0x50005`."""
    answer = subprocess.run(
        [program, *question.split()], stdin=subprocess.DEVNULL, capture_output=True, timeout=2, check=True
    )
    return int(answer.stdout.partition(b"=")[2], 0) * scale


def _vcgencmd(root: Path) -> Iterator[Sensor]:
    if program := shutil.which("vcgencmd"):  # cpufreq does not show what the firmware does to the clock
        clock = partial(_ask_firmware, program, "measure_clock arm", 1e-6)
        yield Sensor("mhz", "firmware:arm", clock, "cpu", costly=True)
        yield Sensor("pi_flags", "vcgencmd", partial(_ask_firmware, program, "get_throttled", 1), costly=True)


def _raspberry_pi(root: Path) -> Iterator[Sensor]:
    """These too, since vcgencmd fails for a user outside the group video."""
    for flags in _matching(root, "sys/devices/platform/soc*/*firmware/get_throttled"):
        yield Sensor("pi_flags", "firmware", partial(_hexadecimal, flags))
    for alarm in _matching(root, "sys/class/hwmon/hwmon*/in0_lcrit_alarm"):
        if files.read_text(alarm.with_name("name")) == UNDER_VOLTAGE_ONLY:  # as the flags' lowest bit
            yield Sensor("pi_flags", UNDER_VOLTAGE_ONLY, partial(_number, alarm))


def _hexadecimal(path: Path) -> int:
    return int(files.read_text(path), 16)


def is_raspberry_pi(root: Path) -> bool:
    paths = (root / folder / "model" for folder in ("proc/device-tree", "sys/firmware/devicetree/base"))
    return any(files.read_text(path).startswith("Raspberry Pi") for path in paths)
