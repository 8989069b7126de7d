"""Reasons to doubt a round's number, each with what to do about it."""

from collections.abc import Iterator, Sequence
from statistics import median

from netlap.measure.planning.seats import Seat
from netlap.measure.protocol.orders import MAX_LOOPS, Method
from netlap.results import statistics
from netlap.results.records import Advice, Conditions, Round
from netlap.text import counted
from netlap_engine.internal import cpulist

# Each is where the effect begins to outweigh the usual difference between two processes.
_NOISY_SPREAD = 0.15
_DRIFT = 0.10
_CLOCK_DROP = 0.10
_STEAL = 0.05
_OTHER_LOAD = 0.15
_FEWEST_TO_JUDGE = 8
_PI_FLAGS = ("under-voltage", "a capped clock", "throttling", "its soft temperature limit")  # by bit
_WITHOUT_INSTRUCTIONS = ("-weights", "-pmaddwd", "-smull", "-widening")  # how such arithmetics' names end
_COOL_IT = "improve the cooling, or pause between rounds with --cool or --cool-to"
_TIMING_ONLY = (
    "int8 was calibrated on synthetic input, so its error says nothing of real data; "
    "`netlap quantize` calibrates on pictures"
)


def about_seat(seat: Seat) -> Iterator[Advice]:
    if seat.threads is None:
        return
    if seat.threads > max(1.0, seat.capacity):
        problem = (
            f"{seat.threads} threads share the time of {seat.capacity:g} CPU{'s' * (seat.capacity != 1)}"
        )
        yield Advice("oversubscribed", f"{problem}; use fewer threads or allow more CPUs")
    cores = seat.placement.cores or ""
    if "little" in cores and "+" in cores:
        problem = f"CPUs {cpulist.format_cpus(seat.cpus or ())} mix {cores} cores"
        yield Advice("mixed cores", f"{problem}, which can be slower than the big ones alone; try --cpus big")


def about_round(record: Round, method: Method, clocks_mhz: Sequence[float] = ()) -> Iterator[Advice]:
    """`clocks_mhz` are the device's clock readings under load."""
    effective = record.effective
    if effective.software:
        yield Advice("software", "this device is emulated on the CPU, so its time says nothing of a real one")
    if effective.fallbacks:
        more = f" (and {len(effective.fallbacks) - 1} more)" * (len(effective.fallbacks) > 1)
        yield Advice("fallback", effective.fallbacks[0] + more)
    if effective.details.get("calibration") == "synthetic":
        yield Advice("timing only", _TIMING_ONLY)
    if str(effective.details.get("arithmetic")).endswith(_WITHOUT_INSTRUCTIONS):
        problem = f"this CPU has no fast instructions for {effective.precision}"
        yield Advice(
            "slow precision",
            f"{problem}, so fp32 may be faster; compare with --precision fp32,{effective.precision}",
        )
    if record.samples_ms and record.check.verdict == "unchecked":
        yield Advice("unchecked", f"the output was not checked: {record.check.message}")
    yield from _about_throttling(record.conditions, () if record.cell.pace else clocks_mhz)
    yield from _about_load(record.conditions)
    yield from _about_samples(record, method)


def _about_throttling(conditions: Conditions, clocks_mhz: Sequence[float]) -> Iterator[Advice]:
    flags = conditions.pi_throttled or 0
    causes = [name for bit, name in enumerate(_PI_FLAGS) if flags >> bit & 1]
    third = len(clocks_mhz) // 3
    early, late = (median(clocks_mhz[:third]), median(clocks_mhz[-third:])) if third else (0.0, 0.0)
    if causes:
        problem = f"the Raspberry Pi reports {' and '.join(causes)} (throttled={flags:#x})"
        remedy = "use a stronger power supply and cable" if "under-voltage" in causes else _COOL_IT
        yield Advice("throttled", f"{problem}; {remedy}")
    elif conditions.throttle_events:
        yield Advice("throttled", f"the kernel lowered the clock for heat; {_COOL_IT}")
    elif conditions.thermal_status:
        yield Advice(
            "throttled", f"Android reports the thermal status {conditions.thermal_status}; {_COOL_IT}"
        )
    elif late < early * (1 - _CLOCK_DROP):
        yield Advice("throttled", f"the clock fell from {early:.0f} to {late:.0f} MHz; {_COOL_IT}")
    elif flags:
        note = f"the Raspberry Pi was throttled earlier (throttled={flags:#x}), but not during this round"
        yield Advice("earlier throttling", note)
    if conditions.throttling_hidden:
        problem = "this Raspberry Pi's firmware cannot be asked, so it may have lowered the clock unseen"
        yield Advice("throttling unseen", f"{problem}; install vcgencmd, and join the group video")


def _about_load(conditions: Conditions) -> Iterator[Advice]:
    if periods := conditions.quota_throttled_periods:
        problem = f"a cgroup's CPU limit stopped the run in {counted(periods, 'period')}"
        yield Advice("quota", f"{problem}; use fewer threads or raise the limit (docker --cpus)")
    if (steal := conditions.steal or 0.0) > _STEAL:
        yield Advice("steal", f"the hypervisor took {steal:.0%} of the CPUs' time; use a dedicated machine")
    if (load := conditions.other_load or 0.0) > _OTHER_LOAD:
        problem = f"other processes took {load:.0%} of the CPUs' time"
        yield Advice("load", f"{problem}; stop them, or choose idle CPUs with --cpus")


def _about_samples(record: Round, method: Method) -> Iterator[Advice]:
    samples = record.samples_ms
    if not samples:
        return
    if (pace := record.cell.pace) and median(samples) > 1e3 / pace:
        yield Advice("pace", f"a run takes longer than the {1e3 / pace:.3g} ms between frames; lower --pace")
    if method.until and statistics.median_uncertainty(samples) > method.until / 100:
        problem = f"time ran out before the median was known within {method.until:g}%"
        yield Advice("unsettled", f"{problem}; allow more with --seconds")
    if len(samples) == MAX_LOOPS and not method.loops:
        yield Advice("cut short", f"the round ended early, at the limit of {MAX_LOOPS:,} runs; try --pace")
    if len(samples) < _FEWEST_TO_JUDGE:
        return
    quarter = max(len(samples) // 4, _FEWEST_TO_JUDGE // 2)
    first, last = median(samples[:quarter]), median(samples[-quarter:])
    if method.soak:
        first, last = statistics.burst_and_sustained(
            samples, statistics.start_times(samples, record.starts_s)
        )
    change = f"its time went from {first:.2f} to {last:.2f} ms within a round"
    if last > first * (1 + _DRIFT):
        remedy = "plan for the sustained speed" if method.soak else "--soak 60 shows the sustained speed"
        yield Advice("drift", f"{change}; check the cooling and other load, and {remedy}")
    elif first > last * (1 + _DRIFT):
        yield Advice("drift", f"{change}; raise --warmup, or set the performance governor")
    elif (spread := statistics.spread(samples)) > _NOISY_SPREAD:
        problem = f"the middle half of a round's times spans {spread:.0%} of the median"
        yield Advice("noise", f"{problem}; close other programs, or time for longer with --seconds")
