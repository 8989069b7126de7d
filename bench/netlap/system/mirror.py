"""A copy of another machine's /sys and /proc, for the code that reads this one's."""

import contextlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

_CPUS = "/sys/devices/system/cpu"


def _under(folder: str, names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names.split()]


# Patterns for the files that the topology, the fingerprint and the sensors are read from.
FIXED = (
    *_under("/proc", "cpuinfo meminfo self/status device-tree/model sys/kernel/arch"),
    *("/etc/os-release", "/sys/class/dmi/id/product_name", "/sys/devices/cpu_*/cpus"),
    *_under(_CPUS, "online isolated cpufreq/policy*/related_cpus"),
    *_under(f"{_CPUS}/cpu[0-9]*", "cpu_capacity cpufreq/cpuinfo_max_freq regs/identification/midr_el1"),
    f"{_CPUS}/cpu[0-9]*/topology/thread_siblings_list",
    *_under(f"{_CPUS}/cpu[0-9]*/cache/index*", "type size level shared_cpu_list"),
    *_under("/sys/class", "thermal/*/type hwmon/hwmon*/name hwmon/hwmon*/in[0-9]_label"),
    *_under("/sys/class/powercap/intel-rapl:*", "name max_energy_range_uj"),
)
CHANGING = (
    "/proc/stat",
    *_under(f"{_CPUS}/cpufreq/policy*", "scaling_cur_freq scaling_governor"),
    f"{_CPUS}/cpu[0-9]*/thermal_throttle/core_throttle_count",
    *_under("/sys/class", "thermal/thermal_zone*/temp thermal/cooling_device*/cur_state"),
    *_under("/sys/class", "devfreq/*/cur_freq devfreq/*/governor powercap/intel-rapl:*/energy_uj"),
    *_under("/sys/class/hwmon/hwmon*", "power[0-9]_input in[0-9]_input curr[0-9]_input in0_lcrit_alarm"),
    "/sys/devices/platform/soc*/*firmware/get_throttled",
)


def update(root: Path, files: Mapping[str, str]) -> None:
    """The texts hold bytes, as Latin-1. A path that could lead out of `root` is no kernel's file."""
    for name, text in files.items():
        path = PurePosixPath(name)
        if path.parts[:2] in (("/", "sys"), ("/", "proc"), ("/", "etc")) and ".." not in path.parts:
            with contextlib.suppress(OSError, ValueError):
                (copy := root.joinpath(*path.parts[1:])).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(text.encode("latin-1", "replace"))
