"""LiteRT's GPU and NPUs: whether each is there, and the options that choose it."""

import os
import sys
from collections import defaultdict
from pathlib import Path

from netlap.measure.engines import peer
from netlap.measure.engines.base import Accelerator
from netlap.measure.engines.litert import library
from netlap.measure.engines.litert.compiled import CompiledModel
from netlap.measure.engines.litert.library import Folder, Hardware
from netlap.measure.protocol.orders import Request, Workload
from netlap_engine import UnsupportedError, find_gpus
from netlap_engine.internal import cache

_VENDORS = {"mediatek": "MediaTek", "qualcomm": "Qualcomm"}
_GPU_PRECISIONS = {"fp16": 1, "fp32": 2}  # LiteRtDelegatePrecision


def offered() -> tuple[Accelerator, ...]:
    return (_gpu(), *(_npu(name) for name in _VENDORS if _compiler(name).is_dir()))


def compiled_for(
    accelerator: Accelerator | None, workload: Workload, request: Request, profiled: bool = False
) -> tuple[CompiledModel, peer.Details]:
    """With the CPU for whatever the accelerator does not take."""
    tables: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for name in ("cpu_options", "xnnpack"):  # its versions differ
        tables[name]["num_threads"] = peer.thread_count(request)
    tables["runtime_options_string"]["enable_profiling"] = str(profiled).lower()
    hardware, folders, contexts = Hardware.CPU, {Folder.RUNTIME: library.folder()}, None
    if accelerator is not None and accelerator.name == "gpu":
        hardware = Hardware.GPU
        tables["gpu_options"]["precision"] = _GPU_PRECISIONS.get(request.precision, 0)
    elif accelerator is not None:
        hardware, contexts = Hardware.NPU, cache.cache_folder() / "litert"
        contexts.mkdir(parents=True, exist_ok=True)
        dispatch = _dispatcher(accelerator.name) or library.folder()
        folders |= {
            Folder.COMPILER: _compiler(accelerator.name),
            Folder.DISPATCH: dispatch,
            Folder.CACHE: contexts,
        }
    for key, text in request.options.items():
        table, dot, name = key.partition(".")
        if not dot:
            raise UnsupportedError(
                f"LiteRT's accelerators take options as TABLE.KEY, such as gpu_options.{key}"
            )
        tables[table][name] = text
    before = _files_in(contexts)
    model = CompiledModel(workload, hardware, folders, tables)
    return model, {} if contexts is None else {
        "code_cache": "warm" if _files_in(contexts) == before else "cold"
    }


def _files_in(folder: Path | None) -> set[Path]:
    return set(folder.rglob("*")) if folder else set()


def _gpu() -> Accelerator:
    """It is WebGPU, which on Linux lies on Vulkan and takes the best device."""
    if sys.platform != "linux":
        return Accelerator("gpu", "the GPU", tuple(reversed(_GPU_PRECISIONS)))
    survey = find_gpus()
    if not survey.gpus:
        return Accelerator("gpu", "WebGPU", problem="it needs a Vulkan device, and there is none")
    gpu = (survey.hardware or survey.gpus)[0]
    return Accelerator("gpu", f"{gpu.name}, through WebGPU", tuple(reversed(_GPU_PRECISIONS)), gpu.software)


def _npu(name: str) -> Accelerator:
    problem = f"the vendor's {_dispatch_library(name)} is not on LD_LIBRARY_PATH"
    return Accelerator(
        name, f"{_VENDORS[name]}'s NPU", ("fp16",), problem=None if _dispatcher(name) else problem
    )


def _compiler(name: str) -> Path:
    return library.folder() / "vendors" / name / "compiler"


def _dispatch_library(name: str) -> str:
    return f"libLiteRtDispatch_{_VENDORS[name]}.so"


def _dispatcher(name: str) -> Path | None:
    searched = map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    folders = (_compiler(name).with_name("dispatch"), *searched)
    return next((folder for folder in folders if (folder / _dispatch_library(name)).exists()), None)
