"""How much work goes into one submit. Panfrost and the Raspberry Pi's driver reset a job after 500 ms."""

import time
from collections.abc import Sequence
from dataclasses import replace

from netlap_engine.backends.vulkan import memory, placement
from netlap_engine.backends.vulkan.commands import Stream
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.gpu import Limits
from netlap_engine.backends.vulkan.plan import schedule
from netlap_engine.backends.vulkan.plan.layout import Region
from netlap_engine.backends.vulkan.recorder import Recorder

_AIM_S = 0.06  # which leaves room for layers that are eight times slower for their work than the first
_PIECES = 8  # of which the first is made, so that it is well filled
_MOST_GROWTHS = 3  # a short submit's time is mostly waiting, so a larger one is then measured
_TRIES = 2  # a driver may finish compiling in the first


def measured_limits(
    device: Device,
    stream: Stream,
    recorder: Recorder,
    waves: Sequence[schedule.Wave],
    locations: placement.Locations,
) -> Limits:
    """The device's, with `submit_mflop` following from the time that the plan's first submit takes."""
    limits = device.limits
    for _ in range(_MOST_GROWTHS):
        if not limits.measures_submits or len(schedule.submits(waves, limits)) == 1:
            break
        pieces = schedule.submits(waves, replace(limits, submit_mflop=max(1, limits.submit_mflop // _PIECES)))
        first = [launch for piece in pieces[:_PIECES] for launch in piece]
        mflop = sum(len(launch.groups) * schedule.work_of(launch.dispatch) for launch in first) / 1e6
        seconds = _seconds(device, stream, recorder, first, locations)
        limits = replace(limits, submit_mflop=max(1, int(mflop * _AIM_S / seconds)))
        if seconds > _AIM_S / 4:
            break
    return limits


def _seconds(
    device: Device,
    stream: Stream,
    recorder: Recorder,
    launches: Sequence[schedule.Launch],
    locations: placement.Locations,
) -> float:
    recorded, times = recorder.record(stream, [launches]), []
    written = (each.block for each in launches[-1].dispatch.bindings if each.written)
    counters = {block: locations[block] for block in written if block.region is Region.TABLES}
    for _ in range(_TRIES):
        start = time.perf_counter()
        stream.start(recorded)
        stream.finish()
        times.append(time.perf_counter() - start)
        memory.upload(device, stream, counters)  # which a dispatch that was cut short leaves half way
    return min(times)
