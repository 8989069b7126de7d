"""Compiles kernels into pipelines, in parallel, through a cache that persists."""

import contextlib
import hashlib
import struct
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np

from netlap_engine import affinity, cache
from netlap_engine.backends.vulkan import spirv
from netlap_engine.backends.vulkan.api import NULL, Handle, call, ffi, lib, vk
from netlap_engine.backends.vulkan.device import Device
from netlap_engine.backends.vulkan.plan.dispatch import Dispatch, Kernel
from netlap_engine.errors import DeviceError, UnsupportedError

PLACES = 8  # in common.glsl's push constants
PUSH_FORMAT = struct.Struct(f"{1 + 2 * PLACES}I")
_CACHE_SECTION = "vulkan"
_MOST_COMPILERS = 16  # threads

BUFFER, IMAGE = lib.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, lib.VK_DESCRIPTOR_TYPE_UNIFORM_TEXEL_BUFFER


def descriptor_types(dispatch: Dispatch) -> tuple[int, ...]:
    images = (1, 2) if dispatch.kernel.texel_bytes else ()
    return tuple(IMAGE if index in images else BUFFER for index in range(len(dispatch.bindings)))


class Pipelines:
    def __init__(self, device: Device, dispatches: Sequence[Dispatch], closer: ExitStack) -> None:
        self._device = device
        self._closer = closer
        self._first_users = {dispatch.kernel: dispatch for dispatch in reversed(dispatches)}
        self._layouts = {kinds: self._layout(kinds) for kinds in set(map(descriptor_types, dispatches))}
        self._compiled: dict[Kernel, Handle] = {}
        self.from_cache = False

    def set_layout(self, dispatch: Dispatch) -> Handle:
        return self._layouts[descriptor_types(dispatch)][0]

    def layout(self, dispatch: Dispatch) -> Handle:
        return self._layouts[descriptor_types(dispatch)][1]

    def pipeline(self, dispatch: Dispatch) -> Handle:
        return self._compiled[dispatch.kernel]

    @contextlib.contextmanager
    def compiling(self, each_done: Callable[[], None] = lambda: None, persist: bool = True) -> Iterator[None]:
        """Other threads compile while the body runs; when it is left, all pipelines are there."""
        device, key = self._device, self._cache_key()
        saved = cache.read(_CACHE_SECTION, key) or b""
        self.from_cache = bool(saved)
        with ExitStack() as scaffolding:
            data = ffi.from_buffer(saved)
            info = vk.VkPipelineCacheCreateInfo(
                initialDataSize=len(saved), pInitialData=data if saved else None
            )
            driver_cache = device.create("PipelineCache", info, scaffolding)
            names = {kernel.binary for kernel in self._first_users}
            modules = {name: self._module(name, scaffolding) for name in names}
            pool = ThreadPoolExecutor(min(len(affinity.current()), _MOST_COMPILERS))
            scaffolding.callback(pool.shutdown, cancel_futures=True)
            jobs = [
                pool.submit(self._compile, dispatch, modules[kernel.binary], driver_cache)
                for kernel, dispatch in self._first_users.items()
            ]
            yield
            for job in jobs:
                job.result()
                each_done()
            if persist and len(grown := self._cache_content(driver_cache)) > len(saved):
                cache.write(_CACHE_SECTION, key, grown)

    def _layout(self, kinds: tuple[int, ...]) -> tuple[Handle, Handle]:
        device, stage = self._device, lib.VK_SHADER_STAGE_COMPUTE_BIT
        if (bindings := kinds.count(BUFFER)) > device.physical.storage_buffers:
            raise UnsupportedError(
                f"{device.physical.gpu.name} gives a shader {device.physical.storage_buffers} buffers, "
                f"and this network needs {bindings}"
            )
        slots = [
            vk.VkDescriptorSetLayoutBinding(
                binding=index,
                descriptorType=kind,
                descriptorCount=1,
                stageFlags=stage,
            )
            for index, kind in enumerate(kinds)
        ]
        set_info = vk.VkDescriptorSetLayoutCreateInfo(pBindings=slots)
        set_layout = device.create("DescriptorSetLayout", set_info, self._closer)
        pushed = vk.VkPushConstantRange(stageFlags=stage, size=PUSH_FORMAT.size)
        info = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[set_layout], pPushConstantRanges=[pushed])
        return set_layout, device.create("PipelineLayout", info, self._closer)

    def _module(self, name: str, closer: ExitStack) -> Handle:
        code = spirv.load(name).code
        return self._device.create(
            "ShaderModule", vk.VkShaderModuleCreateInfo(codeSize=len(code), pCode=code), closer
        )

    def _compile(self, dispatch: Dispatch, module: Handle, driver_cache: Handle) -> None:
        kernel, handle = dispatch.kernel, self._device.handle
        specialisation = _specialisation(kernel)
        stage = vk.VkPipelineShaderStageCreateInfo(
            flags=kernel.full_subgroups * lib.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
            stage=lib.VK_SHADER_STAGE_COMPUTE_BIT,
            module=module,
            pName="main",
            pSpecializationInfo=specialisation,
        )
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self.layout(dispatch))
        created = ffi.new("VkPipeline*")
        try:
            call("vkCreateComputePipelines", handle, driver_cache, 1, ffi.addressof(info), NULL, created)
        except DeviceError as error:
            step = dispatch.step
            layers = ", ".join(step.sources) or step.name
            raise type(error)(f"cannot compile {step.kernel} for {layers}: {error}") from None
        self._closer.callback(lib.vkDestroyPipeline, handle, created[0], NULL)
        self._compiled[kernel] = created[0]

    def _cache_key(self) -> str:
        """An entry for each set of kernels: none grows for ever, and processes never undo each other."""
        digest = hashlib.sha256(repr(list(self._first_users)).encode())
        for name in sorted({kernel.binary for kernel in self._first_users}):
            digest.update(spirv.load(name).code)
        return f"{self._device.physical.cache_key} {digest.hexdigest()}"

    def _cache_content(self, driver_cache: Handle) -> bytes:
        size = ffi.new("size_t*")
        call("vkGetPipelineCacheData", self._device.handle, driver_cache, size, NULL)
        data = ffi.new("char[]", size[0])
        call("vkGetPipelineCacheData", self._device.handle, driver_cache, size, data)
        return bytes(ffi.buffer(data, size[0]))


def _specialisation(kernel: Kernel) -> Handle:
    declared = spirv.load(kernel.binary).constants
    entries = []
    words: list[int] = []
    for name, value in kernel.constants:
        number, form = declared[name]
        entries.append(vk.VkSpecializationMapEntry(constantID=number, offset=4 * len(words), size=4))
        with np.errstate(over="ignore"):  # a bound beyond fp32's range is infinite
            words.append(np.array(value, "f" if form == "f" else "q").astype(form).view(np.uint32).item())
    data = ffi.new("uint32_t[]", words)
    return vk.VkSpecializationInfo(pMapEntries=entries, dataSize=4 * len(words), pData=data)
