"""An open GPU, which all runners on it share."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Hashable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

from netlap_engine.backends.vulkan.api import NULL, Handle, call, chain, create, lib, vk
from netlap_engine.backends.vulkan.gpu import choose
from netlap_engine.backends.vulkan.instance import (
    DOT_EXTENSION,
    IMPORT_EXTENSION,
    MATRIX_EXTENSION,
    PORTABILITY_EXTENSION,
    Instance,
    PhysicalDevice,
)
from netlap_engine.errors import DeviceError, DeviceLostError, UnsupportedError

Resource = TypeVar("Resource")


@dataclass
class _Entry:
    resource: Any
    closer: ExitStack = field(default_factory=ExitStack)
    users: int = 0


class Shared:
    """Resources that are made for their first user and released after their last."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._lock = threading.RLock()  # the garbage collector may close a runner at any moment

    def use(self, key: Hashable, make: Callable[[ExitStack], Resource], closer: ExitStack) -> Resource:
        """The resource, until `closer` is closed. `make` is given a stack of its own for clean-up."""
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                with ExitStack() as own:
                    entry = self._entries[key] = _Entry(make(own), own.pop_all())
            entry.users += 1
            closer.callback(self._release, key, entry)
        return cast(Resource, entry.resource)

    def _release(self, key: Hashable, entry: _Entry) -> None:
        with self._lock:
            entry.users -= 1
            if not entry.users:
                if self._entries.get(key) is entry:
                    del self._entries[key]
                entry.closer.close()

    def forget(self, key: Hashable) -> None:
        """The next user gets a new one."""
        with self._lock:
            self._entries.pop(key, None)


_devices = Shared()
_instance_lock = threading.RLock()


def open_device(index: int | None, closer: ExitStack) -> Device:
    """The GPU of that index, or else the best. It stays open until `closer` is closed."""
    with _instance_lock:
        devices = _instance(os.getpid()).physical_devices()
    physical = devices[choose([device.gpu for device in devices], index).index]
    return _devices.use(_key(physical), lambda own: Device(physical, own), closer)


@functools.cache
def _instance(process: int) -> Instance:
    """One for the life of a process. Destroying it unloads the drivers, and NVIDIA's loads only so often."""
    return Instance()


def _key(physical: PhysicalDevice) -> Hashable:
    return os.getpid(), physical.gpu


class Device:
    def __init__(self, physical: PhysicalDevice, closer: ExitStack) -> None:
        if physical.queue_family is None:
            raise DeviceError(f"{physical.gpu.name} has no queue that can compute")
        self.physical = physical
        self.limits = physical.gpu.limits
        self.shared = Shared()
        self.handle = _create_device(physical)
        closer.callback(lib.vkDestroyDevice, self.handle, NULL)
        self._queue = vk.vkGetDeviceQueue(self.handle, physical.queue_family, 0)
        self._queue_lock = threading.RLock()
        self._loss: str | None = None

    def create(self, kind: str, info: Handle, closer: ExitStack) -> Handle:
        """A Vulkan object, such as a "Fence", that lasts until `closer` is closed."""
        handle = create(kind, self.handle, info)
        closer.callback(getattr(lib, f"vkDestroy{kind}"), self.handle, handle, NULL)
        return handle

    def submit(self, info_pointer: Handle, fence: Handle) -> None:
        if self._loss:
            raise DeviceLostError(self._loss)
        with self._queue_lock:
            call("vkQueueSubmit", self._queue, 1, info_pointer, fence)

    def require_timestamps(self, consequence: str) -> None:
        if not self.limits.timestamp_bits:
            name = self.physical.gpu.name
            raise UnsupportedError(f"the compute queue of {name} has no timestamps, so {consequence}")

    def mark_lost(self, reason: str) -> None:
        """Its runners now fail at once, and new runners open the GPU afresh."""
        if self._loss is None:
            self._loss = reason
            _devices.forget(_key(self.physical))


def _create_device(physical: PhysicalDevice) -> Handle:
    extensions = list(physical.extensions & {PORTABILITY_EXTENSION})
    limits, features = physical.gpu.limits, []
    if limits.uses_matrices:
        extensions.append(MATRIX_EXTENSION)
        features = [
            vk.VkPhysicalDeviceVulkan12Features(shaderFloat16=True, vulkanMemoryModel=True),
            vk.VkPhysicalDeviceSubgroupSizeControlFeatures(computeFullSubgroups=True),
            vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=True),
        ]
    if limits.dot_product:
        extensions.append(DOT_EXTENSION)
        features.append(vk.VkPhysicalDeviceShaderIntegerDotProductFeatures(shaderIntegerDotProduct=True))
    if limits.imports_memory:
        extensions.append(IMPORT_EXTENSION)
    queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=physical.queue_family, pQueuePriorities=[1.0])
    info = vk.VkDeviceCreateInfo(pQueueCreateInfos=[queue], ppEnabledExtensionNames=extensions)
    chain(info, *features)
    return create("Device", physical.handle, info)
