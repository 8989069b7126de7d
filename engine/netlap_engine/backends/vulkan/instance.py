"""Asks the Vulkan loader which devices there are, and what each can do."""

import mmap
from dataclasses import dataclass, replace

from netlap_engine.backends.vulkan.api import NULL, Handle, call, chain, ffi, lib, listed, text, vk
from netlap_engine.backends.vulkan.gpu import Gpu, Limits, find_original

MATRIX_EXTENSION = "VK_KHR_cooperative_matrix"
DOT_EXTENSION = "VK_KHR_shader_integer_dot_product"
IMPORT_EXTENSION = "VK_EXT_external_memory_host"
PORTABILITY_EXTENSION = "VK_KHR_portability_subset"  # MoltenVK

Version = tuple[int, int]
_NEWEST: Version = (1, 3)
_TYPES = ("other", "integrated", "discrete", "virtual", "software")  # in VkPhysicalDeviceType's order
_QUEUE_ABILITIES = {1: "graphics", 2: "compute", 4: "transfer"}


@dataclass(frozen=True)
class PhysicalDevice:
    handle: Handle
    gpu: Gpu
    queue_family: int | None  # for compute
    extensions: frozenset[str]
    offset_alignment: int
    storage_buffers: int  # that one shader may bind
    cache_key: str  # changes whenever saved pipelines would be of no use


class Instance:
    def __init__(self) -> None:
        self._version = min(_loader_version(), _NEWEST)
        available = listed("vkEnumerateInstanceExtensionProperties", "VkExtensionProperties", NULL)
        extensions = list(_names(available) & {"VK_KHR_portability_enumeration"})
        major, minor = self._version
        application = vk.VkApplicationInfo(pApplicationName="netlap", apiVersion=major << 22 | minor << 12)
        info = vk.VkInstanceCreateInfo(
            flags=lib.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if extensions else 0,
            pApplicationInfo=application,
            ppEnabledExtensionNames=extensions,
        )
        created = ffi.new("VkInstance*")
        call("vkCreateInstance", ffi.addressof(info), NULL, created)
        self._handle = created[0]

    def physical_devices(self) -> list[PhysicalDevice]:
        devices: list[PhysicalDevice] = []
        for handle in listed("vkEnumeratePhysicalDevices", "VkPhysicalDevice", self._handle):
            device = _Inquiry(self._handle, handle, self._version).describe(len(devices))
            original = find_original(device.gpu, [earlier.gpu for earlier in devices])
            devices.append(replace(device, gpu=replace(device.gpu, duplicate_of=original)))
        return devices

    def close(self) -> None:
        lib.vkDestroyInstance(self._handle, NULL)


class _Inquiry:
    """The questions to one physical device. Each is asked only if its version or extensions allow."""

    def __init__(self, instance: Handle, handle: Handle, loader_version: Version) -> None:
        self._instance = instance
        self._handle = handle
        self._basics = ffi.new("VkPhysicalDeviceProperties*")
        lib.vkGetPhysicalDeviceProperties(handle, self._basics)
        self._version = min(_unpack(self._basics.apiVersion)[:2], loader_version)
        extensions = listed("vkEnumerateDeviceExtensionProperties", "VkExtensionProperties", handle, NULL)
        self._extensions = _names(extensions)
        self._families = vk.vkGetPhysicalDeviceQueueFamilyProperties(handle)
        self._type = _TYPES[self._basics.deviceType]

    def describe(self, index: int) -> PhysicalDevice:
        basics, family = self._basics, self._compute_family()
        small_types = self._features("ShaderFloat16Int8Features", (1, 2), "VK_KHR_shader_float16_int8")
        gpu = Gpu(
            index=index,
            name=text(basics.deviceName),
            type=self._type,
            driver=self._driver(),
            api_version=".".join(map(str, _unpack(basics.apiVersion))),
            uuid=bytes(self._properties("IDProperties", (1, 1)).deviceUUID).hex(),
            pci_address=self._pci_address(),
            memory_bytes=self._memory_bytes(),
            queues=tuple(filter(None, map(_describe_family, self._families))),
            fp16_storage=bool(self._features("16BitStorageFeatures", (1, 1)).storageBuffer16BitAccess),
            int8=bool(small_types.shaderInt8),
            timestamp_period_ns=basics.limits.timestampPeriod,
            limits=self._limits(family, bool(small_types.shaderFloat16)).overridden(),
        )
        return PhysicalDevice(
            self._handle,
            gpu,
            family,
            self._extensions,
            max(basics.limits.minStorageBufferOffsetAlignment, basics.limits.minTexelBufferOffsetAlignment),
            basics.limits.maxPerStageDescriptorStorageBuffers,
            f"{basics.vendorID} {basics.deviceID} {gpu.driver} {bytes(basics.pipelineCacheUUID).hex()}",
        )

    def _limits(self, family: int | None, fp16: bool) -> Limits:
        limits = self._basics.limits
        subgroups = self._properties("SubgroupProperties", (1, 1))
        has_subgroups = subgroups.supportedStages & lib.VK_SHADER_STAGE_COMPUTE_BIT
        has_timestamps = family is not None and limits.timestampPeriod > 0
        return Limits(
            invocations=min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]),
            shared_bytes=limits.maxComputeSharedMemorySize,
            binding_bytes=limits.maxStorageBufferRange,
            groups=limits.maxComputeWorkGroupCount[0],
            cores=self._cores(),
            fp16=fp16,
            subgroup_size=subgroups.subgroupSize if has_subgroups else 0,
            matrix=self._matrix(),
            timestamp_bits=self._families[family].timestampValidBits if has_timestamps else 0,
            timeout_ms=600_000 if self._type == "software" else Limits().timeout_ms,
            measures_submits=True,
            dot_product=self._has_dot_product(),
            texels=limits.maxTexelBufferElements,
            winograd_mib=self._memory_bytes() >> 24,  # a sixteenth
            imports_memory=self._imports_memory(),
            half_inputs=int(self._type == "discrete"),
            coherent=True,
        )

    def _has_dot_product(self) -> bool:
        """Drivers also offer it where they only emulate it."""
        feature = self._features("ShaderIntegerDotProductFeatures", (1, 3), DOT_EXTENSION)
        speeds = self._properties("ShaderIntegerDotProductProperties", (1, 3), DOT_EXTENSION)
        is_fast = speeds.integerDotProduct4x8BitPackedSignedAccelerated or self._type == "software"
        return bool(feature.shaderIntegerDotProduct and is_fast and DOT_EXTENSION in self._extensions)

    def _imports_memory(self) -> bool:
        host = self._properties("ExternalMemoryHostPropertiesEXT", None, IMPORT_EXTENSION)
        return bool(0 < host.minImportedHostPointerAlignment <= mmap.PAGESIZE)

    def _cores(self) -> int:
        if count := self._properties(
            "ShaderSMBuiltinsPropertiesNV", None, "VK_NV_shader_sm_builtins"
        ).shaderSMCount:
            return int(count)
        amd = self._properties("ShaderCoreProperties2AMD", None, "VK_AMD_shader_core_properties2")
        return int(amd.activeComputeUnitCount) or (32 if self._type == "discrete" else 4)

    def _matrix(self) -> tuple[int, int, int] | None:
        """The largest shape that the matrix shader can use, if the device has all else that it needs."""
        if self._version < (1, 3) or MATRIX_EXTENSION not in self._extensions:
            return None
        sizes = self._features("SubgroupSizeControlFeatures", (1, 3))
        memory_model = self._features("VulkanMemoryModelFeatures", (1, 2))
        matrices = self._features("CooperativeMatrixFeaturesKHR", (1, 3))
        if not (sizes.computeFullSubgroups and memory_model.vulkanMemoryModel and matrices.cooperativeMatrix):
            return None
        if (
            not self._properties("SubgroupProperties", (1, 1)).supportedOperations
            & lib.VK_SUBGROUP_FEATURE_SHUFFLE_BIT
        ):
            return None
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self._instance, name.encode()))
        count = ffi.new("uint32_t*")
        query(self._handle, count, NULL)
        offers = ffi.new(
            "VkCooperativeMatrixPropertiesKHR[]", [vk.VkCooperativeMatrixPropertiesKHR()] * count[0]
        )
        query(self._handle, count, offers)
        shapes = [
            (offer.MSize, offer.NSize, offer.KSize)
            for offer in offers
            if offer.AType == offer.BType == lib.VK_COMPONENT_TYPE_FLOAT16_KHR
            and offer.CType == offer.ResultType == lib.VK_COMPONENT_TYPE_FLOAT32_KHR
            and offer.scope == lib.VK_SCOPE_SUBGROUP_KHR
        ]
        return max((shape for shape in shapes if set(shape) <= {8, 16}), default=None)

    def _compute_family(self) -> int | None:
        """One with timestamps if possible; then one without graphics, whose submits cost less."""
        able = [i for i, family in enumerate(self._families) if family.queueFlags & lib.VK_QUEUE_COMPUTE_BIT]

        def drawbacks(index: int) -> tuple[bool, bool]:
            family = self._families[index]
            return not family.timestampValidBits, bool(family.queueFlags & lib.VK_QUEUE_GRAPHICS_BIT)

        return min(able, key=drawbacks, default=None)

    def _driver(self) -> str:
        driver = self._properties("DriverProperties", (1, 2), "VK_KHR_driver_properties")
        named = f"{text(driver.driverName)} {text(driver.driverInfo)}".strip()
        return named or f"version {self._basics.driverVersion:#x}"

    def _pci_address(self) -> str | None:
        extension = "VK_EXT_pci_bus_info"
        if extension not in self._extensions or self._version < (1, 1):
            return None
        bus = self._properties("PCIBusInfoPropertiesEXT", None, extension)
        return f"{bus.pciDomain:04x}:{bus.pciBus:02x}:{bus.pciDevice:02x}.{bus.pciFunction:x}"

    def _memory_bytes(self) -> int:
        memory = vk.vkGetPhysicalDeviceMemoryProperties(self._handle)
        heaps = memory.memoryHeaps[0 : memory.memoryHeapCount]
        return max(
            (heap.size for heap in heaps if heap.flags & lib.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT), default=0
        )

    def _properties(self, name: str, core_since: Version | None, extension: str = "") -> Handle:
        return self._ask("Properties2", name, core_since, extension)

    def _features(self, name: str, core_since: Version, extension: str = "") -> Handle:
        return self._ask("Features2", name, core_since, extension)

    def _ask(self, family: str, name: str, core_since: Version | None, extension: str) -> Handle:
        """The structure VkPhysicalDevice<name>; all zeros if the device does not know it."""
        answer = getattr(vk, f"VkPhysicalDevice{name}")()
        is_core = core_since is not None and self._version >= core_since
        if self._version >= (1, 1) and (is_core or extension in self._extensions):
            head = getattr(vk, f"VkPhysicalDevice{family}")()
            chain(head, answer)
            getattr(lib, f"vkGetPhysicalDevice{family}")(self._handle, ffi.addressof(head))
        return answer


def _loader_version() -> Version:
    if not hasattr(lib, "vkEnumerateInstanceVersion"):
        return 1, 0
    packed = ffi.new("uint32_t*")
    call("vkEnumerateInstanceVersion", packed)
    return _unpack(packed[0])[:2]


def _unpack(version: int) -> tuple[int, int, int]:
    return version >> 22 & 0x7F, version >> 12 & 0x3FF, version & 0xFFF


def _names(extensions: Handle) -> frozenset[str]:
    return frozenset(text(extension.extensionName) for extension in extensions)


def _describe_family(family: Handle) -> str:
    abilities = "+".join(name for bit, name in _QUEUE_ABILITIES.items() if family.queueFlags & bit)
    return abilities and f"{family.queueCount} x {abilities}"
