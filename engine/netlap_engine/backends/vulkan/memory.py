"""GPU buffers: which memory each kind gets, where blocks lie in them, and how weights get there."""

import enum
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from netlap_engine.backends.vulkan import commands
from netlap_engine.backends.vulkan.api import NULL, Handle, call, chain, ffi, lib, vk
from netlap_engine.backends.vulkan.commands import Stream
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.plan.layout import VECTOR_BYTES, Block
from netlap_engine.errors import DeviceMemoryError
from netlap_engine.rounding import round_up

_LARGEST_BUFFER = 256 << 20  # unless one block is larger; Vulkan promises allocations of 1 GiB
_STAGING_BYTES = 8 << 20

_LOCAL = lib.VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT
_VISIBLE, _COHERENT = lib.VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT, lib.VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
_MAPPED, _CACHED = _VISIBLE | _COHERENT, lib.VK_MEMORY_PROPERTY_HOST_CACHED_BIT
_WHOLE_SIZE = 2**64 - 1
_HOST_ALLOCATION = lib.VK_EXTERNAL_MEMORY_HANDLE_TYPE_HOST_ALLOCATION_BIT_EXT
_USAGE = (
    lib.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
    | lib.VK_BUFFER_USAGE_UNIFORM_TEXEL_BUFFER_BIT
    | lib.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
    | lib.VK_BUFFER_USAGE_TRANSFER_DST_BIT
)


class Use(enum.Enum):
    """The memory properties to try, in order."""

    GPU_ONLY = (_LOCAL,)
    HOST_WRITES = (_MAPPED | _LOCAL, _MAPPED)  # the host must never read it: that is 300 times slower
    HOST_READS = (_MAPPED | _CACHED, _VISIBLE | _CACHED, _MAPPED)  # Mali's cached memory is not coherent


class Buffer:
    """The host calls `invalidate` before it reads what the GPU wrote, and `flush` after it has written.

    With `pages`, the buffer is those of the process.
    """

    def __init__(
        self, device: Device, nbytes: int, use: Use, closer: ExitStack, pages: mmap.mmap | None = None
    ) -> None:
        self._device = device
        self.mapped: NDArray[np.uint8] = np.empty(0, np.uint8)  # not to be touched after closing
        info = vk.VkBufferCreateInfo(size=nbytes, usage=_USAGE)
        external = vk.VkExternalMemoryBufferCreateInfo(handleTypes=_HOST_ALLOCATION)
        chain(info, *[external] * (pages is not None))
        self.handle = device.create("Buffer", info, closer)
        needs = vk.vkGetBufferMemoryRequirements(device.handle, self.handle)
        memory, properties = (
            _allocate(device, needs.size, needs.memoryTypeBits, use.value)
            if pages is None
            else _imported(device, needs, pages)
        )
        closer.callback(_free, device, memory, pages)
        call("vkBindBufferMemory", device.handle, self.handle, memory, 0)
        self._incoherent = None
        if use is not Use.GPU_ONLY and pages is None:
            address = ffi.new("void**")
            call("vkMapMemory", device.handle, memory, 0, _WHOLE_SIZE, 0, address)
            self.mapped = np.frombuffer(ffi.buffer(address[0], nbytes), np.uint8)
            if use is Use.HOST_READS and not (properties & _COHERENT and device.limits.coherent):
                # A range must be whole atoms of nonCoherentAtomSize, or end with an allocation of its own.
                self._incoherent = vk.VkMappedMemoryRange(memory=memory, offset=0, size=_WHOLE_SIZE)

    def invalidate(self) -> None:
        if self._incoherent is not None:
            call("vkInvalidateMappedMemoryRanges", self._device.handle, 1, ffi.addressof(self._incoherent))

    def flush(self) -> None:
        if self._incoherent is not None:
            call("vkFlushMappedMemoryRanges", self._device.handle, 1, ffi.addressof(self._incoherent))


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
                staging.flush()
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


def suitable_types(properties: Sequence[int], allowed: int, wishes: Sequence[int]) -> list[int]:
    """For each wish, the first allowed type that has it. The driver lists the plainest types first."""
    types = [index for index in range(len(properties)) if allowed >> index & 1]
    found = (next((index for index in types if properties[index] & wish == wish), None) for wish in wishes)
    return list(dict.fromkeys(index for index in found if index is not None))


def _allocate(
    device: Device, nbytes: int, allowed: int, wishes: Sequence[int], *extensions: Handle
) -> tuple[Handle, int]:
    """From the first memory type that suits and has room; with that type's properties."""
    offered = vk.vkGetPhysicalDeviceMemoryProperties(device.physical.handle)
    kinds, failure = offered.memoryTypes[0 : offered.memoryTypeCount], "it has no suitable memory"
    for index in suitable_types([kind.propertyFlags for kind in kinds], allowed, wishes):
        info = vk.VkMemoryAllocateInfo(allocationSize=nbytes, memoryTypeIndex=index)
        chain(info, *extensions)
        memory = ffi.new("VkDeviceMemory*")
        try:
            if nbytes > (room := offered.memoryHeaps[kinds[index].heapIndex].size):
                raise DeviceMemoryError(f"it has {room >> 20:,} MiB; try fp16 or a smaller input")
            call("vkAllocateMemory", device.handle, ffi.addressof(info), NULL, memory)
        except DeviceMemoryError as error:
            failure = str(error)
        else:
            return memory[0], kinds[index].propertyFlags
    raise DeviceMemoryError(f"cannot allocate {nbytes:,} bytes on {device.physical.gpu.name}: {failure}")


def _imported(device: Device, needs: Handle, pages: mmap.mmap) -> tuple[Handle, int]:
    address, name = (
        ffi.cast("void*", np.frombuffer(pages, np.uint8).ctypes.data),
        "vkGetMemoryHostPointerPropertiesEXT",
    )
    ask, answer = (
        ffi.cast(f"PFN_{name}", lib.vkGetDeviceProcAddr(device.handle, name.encode())),
        vk.VkMemoryHostPointerPropertiesEXT(),
    )
    ask(device.handle, _HOST_ALLOCATION, address, ffi.addressof(answer))  # a failure leaves no type allowed
    info = vk.VkImportMemoryHostPointerInfoEXT(handleType=_HOST_ALLOCATION)
    info.pHostPointer = address
    allowed = needs.memoryTypeBits & answer.memoryTypeBits if needs.size <= len(pages) else 0
    return _allocate(device, len(pages), allowed, [_MAPPED], info)


def _free(device: Device, memory: Handle, pages: mmap.mmap | None) -> None:
    """`pages` are only kept alive until then."""
    lib.vkFreeMemory(device.handle, memory, NULL)
