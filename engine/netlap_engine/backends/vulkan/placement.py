"""Gives each block of a plan its place in GPU memory, and its content."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack

import numpy as np

from netlap_engine.backends.vulkan import memory
from netlap_engine.backends.vulkan.commands import Stream
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.memory import Buffer, Location, Use
from netlap_engine.backends.vulkan.plan import schedule
from netlap_engine.backends.vulkan.plan.dispatch import Dispatch
from netlap_engine.backends.vulkan.plan.layout import Block, Region
from netlap_engine.weights import Shape, Values

Locations = dict[Block, Location]


def blocks_of(dispatches: Iterable[Dispatch], region: Region) -> list[Block]:
    blocks = (binding.block for each in dispatches for binding in each.bindings)
    return list(dict.fromkeys(block for block in blocks if block.region is region))


def place_weights(
    device: Device, stream: Stream, dispatches: Iterable[Dispatch], closer: ExitStack
) -> Locations:
    """Open runners with the same weights share them."""
    blocks = blocks_of(dispatches, Region.WEIGHTS)
    distinct = {block.key: block for block in blocks}

    def upload(own: ExitStack) -> dict[object, Location]:
        locations = place_filled(device, stream, list(distinct.values()), own)
        return {block.key: location for block, location in locations.items()}

    by_key = device.shared.use(frozenset(distinct), upload, closer)
    return {block: by_key[block.key] for block in blocks}


def place_own(
    device: Device,
    stream: Stream,
    waves: Sequence[schedule.Wave],
    closer: ExitStack,
    of_host: ExitStack | None = None,
) -> tuple[Locations, int]:
    """Everything but the weights, and the size of the arena. Inputs and outputs last as long as `of_host`."""
    dispatches = [each for wave in waves for each in wave]
    offsets, arena_bytes = schedule.arena(waves, memory.alignment(device))
    arena = Buffer(device, max(arena_bytes, 1), Use.GPU_ONLY, closer)
    locations = {block: Location(arena, offset) for block, offset in offsets.items()}
    locations |= place_filled(device, stream, blocks_of(dispatches, Region.TABLES), closer)
    for region, use in ((Region.INPUT, Use.HOST_WRITES), (Region.OUTPUT, Use.HOST_READS)):
        blocks = blocks_of(dispatches, region)
        locations.update(zip(blocks, memory.place(device, blocks, use, of_host or closer), strict=True))
    return locations, arena_bytes


def place_filled(device: Device, stream: Stream, blocks: Sequence[Block], closer: ExitStack) -> Locations:
    locations = dict(zip(blocks, memory.place(device, blocks, Use.GPU_ONLY, closer), strict=True))
    memory.upload(device, stream, locations)
    return locations


def mapped(location: Location, shape: Shape, dtype: str = "float32") -> Values:
    """An input or output, as the host sees it."""
    return np.ndarray(shape, dtype, location.buffer.mapped, location.offset)
