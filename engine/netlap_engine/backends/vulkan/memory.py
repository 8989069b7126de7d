"""GPU buffers: which memory each kind gets, where blocks lie in them, and how weights get there."""

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.vulkan import commands
from netlap_engine.backends.vulkan.api import NULL, Handle, call, ffi, lib, vk
from netlap_engine.backends.vulkan.commands import Stream
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Block
from netlap_engine.errors import DeviceMemoryError
from netlap_engine.rounding import round_up

_LARGEST_BUFFER = 256 << 20  # unless one block is larger; Vulkan promises allocations of 1 GiB
_STAGING_BYTES = 8 << 20

_LOCAL = lib.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_MAPPED = lib.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | lib.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_CACHED = lib.VK_MEMORY_PROPERTY_HOST_CACHED_BIT


class Use(enum.Enum):
    """The memory properties to try, in order."""

    GPU_ONLY = (_LOCAL,)
    HOST_WRITES = (_MAPPED | _LOCAL, _MAPPED)  # the host must never read it: that is 300 times slower
    HOST_READS = (_MAPPED | _CACHED, _MAPPED)


class Buffer:
    def __init__(self, device: Device, nbytes: int, use: Use, closer: ExitStack) -> None:
        usage = (
            lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        self.handle = device.create("Buffer", vk.VkBufferCreateInfo(size=nbytes, usage=usage), closer)
        memory = _allocate(device, vk.vkGetBufferMemoryRequirements(device.handle, self.handle), use)
        closer.callback(lib.vkFreeMemory, device.handle, memory, NULL)
        call("vkBindBufferMemory", device.handle, self.handle, memory, 0)
        self.mapped: NDArray[np.uint8] = np.empty(0, np.uint8)  # not to be touched after closing
        if use is not Use.GPU_ONLY:
            address = ffi.new("void**")
            call("vkMapMemory", device.handle, memory, 0, nbytes, 0, address)
            self.mapped = np.frombuffer(ffi.buffer(address[0], nbytes), np.uint8)


@dataclass(frozen=True)
class Location:
    buffer: Buffer
    offset: int


def alignment(device: Device) -> int:
    """A cache line at least, so that rows of 64 halves never straddle two."""
    return max(device.physical.offset_alignment, 8 * VECTOR_BYTES)


def place(device: Device, blocks: Sequence[Block], use: Use, closer: ExitStack) -> list[Location]:
    """Room for each block, one after another in as few buffers as will do."""
    offsets: list[list[int]] = []
    sizes: list[int] = []
    for block in blocks:
        if not sizes or sizes[-1] + block.nbytes > _LARGEST_BUFFER:
            offsets.append([])
            sizes.append(0)
        offsets[-1].append(sizes[-1])
        sizes[-1] += round_up(block.nbytes, alignment(device))
    buffers = [Buffer(device, size, use, closer) for size in sizes]
    return [
        Location(buffer, offset) for buffer, starts in zip(buffers, offsets, strict=True) for offset in starts
    ]


def upload(device: Device, stream: Stream, blocks: Mapping[Block, Location]) -> None:
    """Copy the blocks' content to the GPU through one small buffer."""
    if not blocks:
        return
    capacity = min(_STAGING_BYTES, sum(block.nbytes for block in blocks))
    submit = stream.new_submit()
    with ExitStack() as closer:
        staging = Buffer(device, capacity, Use.HOST_READS, closer)
        try:
            for copies in _fill(staging.mapped, _pieces(blocks)):
                with commands.recording(submit) as recorded:
                    for target, region in copies:
                        lib.vkCmdCopyBuffer(recorded, staging.handle, target.handle, 1, ffi.addressof(region))
                    commands.barrier(recorded, commands.TRANSFER, commands.COMPUTE)
                stream.start([submit])
                stream.finish()
        finally:
            if not stream.is_idle():
                closer.pop_all()  # a GPU that hangs may still read it


def _pieces(blocks: Mapping[Block, Location]) -> Iterator[tuple[Buffer, int, NDArray[np.uint8]]]:
    for block, location in blocks.items():
        assert block.content
        offset = location.offset
        for array in block.content():
            yield location.buffer, offset, _bytes_of(array)
            offset += array.nbytes
        assert offset == location.offset + block.nbytes


def _fill(
    staging: NDArray[np.uint8], pieces: Iterable[tuple[Buffer, int, NDArray[np.uint8]]]
) -> Iterator[list[tuple[Buffer, Handle]]]:
    """Fill the staging memory again and again; each time, yield the copies that empty it."""
    copies: list[tuple[Buffer, Handle]] = []
    used = 0
    for target, offset, data in pieces:
        while len(data):
            count = min(len(data), len(staging) - used)
            staging[used : used + count] = data[:count]
            copies.append((target, vk.VkBufferCopy(srcOffset=used, dstOffset=offset, size=count)))
            used, offset, data = used + count, offset + count, data[count:]
            if used == len(staging):
                yield copies
                copies, used = [], 0
    if copies:
        yield copies


def _bytes_of(array: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _allocate(device: Device, needs: Handle, use: Use) -> Handle:
    """From the first memory type that suits and has room. The driver lists the plainest types first."""
    properties = vk.vkGetPhysicalDeviceMemoryProperties(device.physical.handle)
    failure = "it has no suitable memory"
    for wanted in use.value:
        for index in range(properties.memoryTypeCount):
            kind = properties.memoryTypes[index]
            if not needs.memoryTypeBits >> index & 1 or kind.propertyFlags & wanted != wanted:
                continue
            info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=index)
            memory = ffi.new("VkDeviceMemory*")
            try:
                if needs.size > (room := properties.memoryHeaps[kind.heapIndex].size):
                    raise DeviceMemoryError(f"it has {room >> 20:,} MiB; try fp16 or a smaller input")
                call("vkAllocateMemory", device.handle, ffi.addressof(info), NULL, memory)
            except DeviceMemoryError as error:
                failure = str(error)
                break
            return memory[0]
    raise DeviceMemoryError(f"cannot allocate {needs.size:,} bytes on {device.physical.gpu.name}: {failure}")
