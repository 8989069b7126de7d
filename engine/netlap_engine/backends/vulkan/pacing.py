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
    if not limits.measures_submits or len(schedule.submits(waves, limits)) == 1:
        return limits
    pieces = schedule.submits(waves, replace(limits, submit_mflop=limits.submit_mflop // _PIECES))
    first = [launch for piece in pieces[:_PIECES] for launch in piece]
    recorded, times = recorder.record(stream, [first]), []
    last = first[-1].dispatch  # of which only a part may run, and leave its counters half way
    counters = {
        each.block: locations[each.block]
        for each in last.bindings
        if each.written and each.block.region is Region.TABLES
    }
    for _ in range(_TRIES):
        start = time.perf_counter()
        stream.start(recorded)
        stream.finish()
        times.append(time.perf_counter() - start)
        memory.upload(device, stream, counters)
    work = sum(len(launch.groups) * schedule.work_of(launch.dispatch) for launch in first)
    return replace(limits, submit_mflop=max(1, int(work / 1e6 * _AIM_S / min(times))))
