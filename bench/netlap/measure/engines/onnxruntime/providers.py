"""ONNX Runtime's execution providers: those built into it, and those of plug-in packages."""

import functools
import importlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime

from netlap.measure.engines.base import Accelerator

_SUFFIX = "ExecutionProvider"
_NO_ACCELERATORS = ("CPU" + _SUFFIX, "Azure" + _SUFFIX)
_PLUG_INS = ("onnxruntime_qnn", "onnxruntime_ep_")
_OPTIONS = {"cuda": {"use_tf32": "0"}, "qnn": {"htp_performance_mode": "burst"}}


@dataclass(frozen=True)
class Provider:
    accelerator: Accelerator
    name: str = ""
    devices: tuple[Any, ...] = ()  # of a plug-in
    options: Mapping[str, str] = field(default_factory=dict)

    @property
    def compiles(self) -> bool:
        """Whether it turns its part of a model into a context, which can be saved and loaded again."""
        return self.accelerator.name in ("qnn", "openvino", "vitisai")

    def add_to(self, session_options: Any, given: Mapping[str, str]) -> None:
        options = {**_OPTIONS.get(self.accelerator.name, {}), **self.options, **given}
        if self.devices:
            session_options.add_provider_for_devices(list(self.devices), options)
            return
        if self.accelerator.name in ("cuda", "tensorrt"):
            onnxruntime.preload_dlls()  # NVIDIA's libraries, from their wheels
        session_options.add_provider(self.name, options)


@functools.cache
def find() -> dict[str, Provider]:
    built_in = [name for name in onnxruntime.get_available_providers() if name not in _NO_ACCELERATORS]
    found = [Provider(Accelerator(_short(name), name), name) for name in built_in]
    found += [_plug_in(module.name) for module in pkgutil.iter_modules() if module.name.startswith(_PLUG_INS)]
    return {provider.accelerator.name: provider for provider in found}


def _short(name: str) -> str:
    return name.removesuffix(_SUFFIX).lower()


def _plug_in(package: str) -> Provider:
    try:
        module = importlib.import_module(package)
        name = module.get_ep_name()
        onnxruntime.register_execution_provider_library(name, module.get_library_path())
    except Exception as error:  # one broken package must not hide the others
        problem = f"{package} cannot be loaded: {' '.join(str(error).split())}"
        return Provider(Accelerator(package.rpartition("_")[2], package, problem=problem))
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == name]
    if not devices:
        return Provider(Accelerator(_short(name), name, problem=f"{package} finds no device"))
    chosen = min(devices, key=lambda each: ["NPU", "GPU", "CPU"].index(each.device.type.name))
    kind = chosen.device.type.name
    if _short(name) != "qnn":
        return Provider(Accelerator(_short(name), f"{name} on the {kind}"), name, (chosen,))
    if kind == "CPU":
        accelerator = Accelerator("qnn", "Qualcomm's emulator of its NPU", software=True)
    else:
        accelerator = Accelerator("qnn", "Qualcomm's NPU", ("fp16",))
    return Provider(accelerator, name, (chosen,), {"backend_path": module.get_qnn_htp_path()})
