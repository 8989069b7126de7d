"""Records launches into command buffers, with or without timestamps."""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack

from netlap_engine.backends.vulkan import commands
from netlap_engine.backends.vulkan.api import NULL, Handle, call, ffi, lib, vk
from netlap_engine.backends.vulkan.commands import Stream, Submit
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.memory import Location
from netlap_engine.backends.vulkan.pipelines import IMAGE, PLACES, PUSH_FORMAT, Pipelines, descriptor_types
from netlap_engine.backends.vulkan.plan.dispatch import Dispatch
from netlap_engine.backends.vulkan.plan.layout import Block
from netlap_engine.backends.vulkan.plan.schedule import Launch
from netlap_engine.backends.vulkan.timestamps import elapsed_ms
from netlap_engine.errors import DeviceError

Submits = Sequence[Sequence[Launch]]
_TEXELS = {4: lib.VK_FORMAT_R32_UINT, 8: lib.VK_FORMAT_R32G32_UINT, 16: lib.VK_FORMAT_R32G32B32A32_UINT}


class Stopwatch:
    """A timestamp at the start of each submit, and one after each launch."""

    def __init__(self, device: Device, submits: Submits, closer: ExitStack) -> None:
        self._device = device
        self._submits = submits
        self._count = sum(len(launches) + 1 for launches in submits)
        info = vk.VkQueryPoolCreateInfo(queryType=lib.VK_QUERY_TYPE_TIMESTAMP, queryCount=self._count)
        self._pool = device.create("QueryPool", info, closer)
        self._written = 0

    def mark(self, recorded: Handle) -> None:
        """Between a barrier and a launch, so that each launch is timed alone."""
        if not self._written:
            lib.vkCmdResetQueryPool(recorded, self._pool, 0, self._count)
        commands.barrier(recorded)
        lib.vkCmdWriteTimestamp(recorded, lib.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, self._pool, self._written)
        self._written += 1

    def read(self) -> Mapping[Dispatch, float]:
        """Milliseconds of the last run, which must have finished."""
        device, ticks = self._device, ffi.new("uint64_t[]", self._count)
        results = self._pool, 0, self._count, ffi.sizeof(ticks), ticks, 8, lib.VK_QUERY_RESULT_64_BIT
        if call("vkGetQueryPoolResults", device.handle, *results) != lib.VK_SUCCESS:
            raise DeviceError("the GPU finished its work, but its driver gave no timestamps")
        clock = device.limits.timestamp_bits, device.physical.gpu.timestamp_period_ns
        times: dict[Dispatch, float] = defaultdict(float)
        readings = iter(ticks)
        for launches in self._submits:
            start = next(readings)
            for launch in launches:
                end = next(readings)
                times[launch.dispatch] += elapsed_ms(start, end, *clock)
                start = end
        return times


class Recorder:
    def __init__(
        self,
        device: Device,
        pipelines: Pipelines,
        dispatches: Sequence[Dispatch],
        locations: Mapping[Block, Location],
        closer: ExitStack,
    ) -> None:
        self._device = device
        self._pipelines = pipelines
        self._closer = closer
        self._locations = locations
        self._sets = self._descriptor_sets(dispatches, locations)

    def writing_to(self, moved: Mapping[Block, Location]) -> "Recorder":
        """A recorder of the same dispatches, with some blocks elsewhere."""
        other = copy.copy(self)
        users = [each for each in self._sets if any(binding.block in moved for binding in each.bindings)]
        other._sets = self._sets | self._descriptor_sets(users, {**self._locations, **moved})
        return other

    def record(self, stream: Stream, submits: Submits, stopwatch: Stopwatch | None = None) -> list[Submit]:
        recorded_submits = [stream.new_submit() for _ in submits]
        for submit, launches in zip(recorded_submits, submits, strict=True):
            with commands.recording(submit) as recorded:
                for launch in launches:
                    if stopwatch:
                        stopwatch.mark(recorded)
                    elif launch.after_barrier:
                        commands.barrier(recorded)
                    self._launch(recorded, launch)
                if stopwatch:
                    stopwatch.mark(recorded)
                if launches is submits[-1]:
                    commands.barrier(recorded, after=commands.HOST)
        return recorded_submits

    def _launch(self, recorded: Handle, launch: Launch) -> None:
        dispatch, compute = launch.dispatch, lib.VK_PIPELINE_BIND_POINT_COMPUTE
        layout = self._pipelines.layout(dispatch)
        places = [number for binding in dispatch.bindings for number in (binding.offset, binding.pitch)]
        pushed = PUSH_FORMAT.pack(launch.groups.start, *places, *[0] * (2 * PLACES - len(places)))
        lib.vkCmdBindPipeline(recorded, compute, self._pipelines.pipeline(dispatch))
        lib.vkCmdBindDescriptorSets(recorded, compute, layout, 0, 1, self._sets[dispatch], 0, NULL)
        lib.vkCmdPushConstants(recorded, layout, lib.VK_SHADER_STAGE_COMPUTE_BIT, 0, len(pushed), pushed)
        lib.vkCmdDispatch(recorded, len(launch.groups), 1, 1)

    def _descriptor_sets(
        self, dispatches: Sequence[Dispatch], locations: Mapping[Block, Location]
    ) -> dict[Dispatch, Handle]:
        counts = Counter(kind for dispatch in dispatches for kind in descriptor_types(dispatch))
        sizes = [vk.VkDescriptorPoolSize(type=kind, descriptorCount=count) for kind, count in counts.items()]
        info = vk.VkDescriptorPoolCreateInfo(maxSets=len(dispatches), pPoolSizes=sizes)
        pool = self._device.create("DescriptorPool", info, self._closer)
        return {dispatch: self._descriptor_set(pool, dispatch, locations) for dispatch in dispatches}

    def _descriptor_set(
        self, pool: Handle, dispatch: Dispatch, locations: Mapping[Block, Location]
    ) -> Handle:
        handle, sets = self._device.handle, ffi.new("VkDescriptorSet[1]")
        layouts = [self._pipelines.set_layout(dispatch)]
        wanted = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=layouts)
        call("vkAllocateDescriptorSets", handle, ffi.addressof(wanted), sets)
        blocks = [binding.block for binding in dispatch.bindings]
        ranges = [(locations[block].buffer.handle, locations[block].offset, block.nbytes) for block in blocks]
        first = 0
        for kind, alike in itertools.groupby(descriptor_types(dispatch)):
            own = ranges[first : first + len(list(alike))]
            if kind == IMAGE:
                contents = {
                    "pTexelBufferView": [self._image(*each, dispatch.kernel.texel_bytes) for each in own]
                }
            else:
                contents = {"pBufferInfo": own}
            write = vk.VkWriteDescriptorSet(  # it runs on from the first binding into the others
                dstSet=sets[0], dstBinding=first, descriptorCount=len(own), descriptorType=kind, **contents
            )
            lib.vkUpdateDescriptorSets(handle, 1, ffi.addressof(write), 0, NULL)
            first += len(own)
        return sets

    def _image(self, buffer: Handle, offset: int, nbytes: int, texel_bytes: int) -> Handle:
        """A view of the same memory, so nothing is copied."""
        info = vk.VkBufferViewCreateInfo(
            buffer=buffer, format=_TEXELS[texel_bytes], offset=offset, range=nbytes
        )
        return self._device.create("BufferView", info, self._closer)
