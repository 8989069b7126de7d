"""ncnn on the CPU and on Vulkan. docs/peers.md gives the reason for each setting."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from netlap.devices import is_gpu
from netlap.measure.check.expected import Expected
from netlap.measure.engines import peer, x86
from netlap.measure.engines.ncnn.rehearsal import winograd_pays
from netlap.measure.engines.options import assign
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.orders import Request, Workload, make_inputs
from netlap.shapes import Array, Shape
from netlap_engine import DeviceError, Settings, UnsupportedError
from netlap_engine.internal import affinity, inspection, read_topology

_SOFTWARE = 3  # a value of GpuInfo.type()


class NcnnEngine(peer.Peer):
    title = "ncnn"
    distributions = ("ncnn",)
    modules: ClassVar = {"ncnn": "ncnn"}
    reads = ("ncnn",)
    uses_vulkan = True
    int8_formats = ("ncnn",)
    safer_options: ClassVar = {"use_winograd_convolution": "false"}

    def __init__(self, winograd: bool = True) -> None:
        self._winograd = winograd
        self._details: peer.Details = {}
        self._cpus = read_topology().fastest_first(affinity.current()) if affinity.available() else None
        if self._cpus:  # OpenMP reads these as it is loaded
            os.environ["OMP_PLACES"] = ",".join(f"{{{cpu}}}" for cpu in self._cpus)
            os.environ["OMP_PROC_BIND"] = "close"
        import ncnn

        if self._cpus:  # it has bound this thread already, and a GPU driver's threads would inherit that
            affinity.pin(self._cpus)
        self._ncnn = ncnn

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        if _is_complete(workload, precision):
            return
        network = load_network(workload)
        fixed: dict[str, Any] = {"input_shapes": workload.input_shapes, "constants": workload.constants}
        # Another format's int8 model gets scales that suit ncnn; `save` calibrates a float one by itself.
        wants_new_scales = precision == "int8" and not workload.quantized
        if wants_new_scales and inspection.own_precision(network.graph(**fixed)) == "int8":
            network = network.quantize(
                [peer.reshaped(make_inputs(workload), peer.variable_shapes(workload))], **fixed
            )
        peer.save(network, workload, folder / "model.param", "int8" if precision == "int8" else "fp32")
        peer.write_output_names(network, workload, folder)

    def rehearse(
        self, workload: Workload, request: Request, folder: Path | None, expected: Expected | None
    ) -> None:
        """Before this process opens the driver, which reads its cache then."""
        if is_gpu(request.device) and folder is not None:
            self._winograd, spent_ms = winograd_pays(workload, request, folder, expected)
            self._details["rehearsal_ms"] = round(spent_ms)

    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """Reading the weights also packs them and makes the pipelines, so that counts as compiling."""
        assert folder is not None
        self._gpu: int | None = None
        if is_gpu(request.device):
            self.require_precision(
                workload, request.precision, ["fp32", "fp16"], "on Vulkan it has fp32 and fp16"
            )
            self._gpu = self._find_gpu(request)
        else:
            self.require_cpu(request)
            self.require_precision(
                workload, request.precision, self._cpu_precisions(), "on this CPU it would use fp32"
            )
        self._net = net = self._ncnn.Net()
        self._configure(net, request)
        complete = _is_complete(workload, request.precision)
        param = workload.path if complete else folder / "model.param"
        self._weights = workload.weights if complete else folder / "model.bin"
        read = net.load_param_bin if param.suffix.lower() == ".bin" else net.load_param
        _require(read(str(param)), f"read {param.name}")
        shapes = [*workload.input_shapes.values()] if complete else _hinted_input_shapes(net)
        self._inputs = list(
            zip(
                workload.input_shapes if complete else peer.variable_shapes(workload),
                net.input_indexes(),
                shapes,
                strict=True,
            )
        )
        blobs = net.blobs()
        self._outputs = {blobs[index].name or str(index): index for index in net.output_indexes()}
        if not complete:
            self._outputs = _in_order(self._outputs, peer.read_output_names(folder))

    def compile(self, workload: Workload, request: Request) -> Settings:
        _require(self._net.load_model(str(self._weights)), "load the weights")
        title, options = f"{self.title} {self._ncnn.__version__}", self._net.opt
        if self._gpu is None:
            cpus = self._cpus if peer.own_cpus(request) else None
            if cpus:
                affinity.pin(cpus[:1])
            details = {**x86.unlimited_isa(), **peer.calibration(workload, request.precision)}
            if request.precision != "fp32":
                details["arithmetic"] = self._arithmetic(request.precision)
            return Settings("cpu", request.precision, title, options.num_threads, cpus, details=details)
        if not options.use_vulkan_compute:
            raise DeviceError(f"ncnn could not use vulkan:{self._gpu}")
        info = self._ncnn.get_gpu_info(self._gpu)
        on_cpu = (layer for layer in self._net.layers() if not layer.support_vulkan)
        return Settings(
            f"vulkan:{self._gpu}",
            "fp16" if options.use_fp16_storage or options.use_fp16_packed else "fp32",
            f"{title} on {info.device_name()}",
            fallbacks=tuple(f"ncnn runs {layer.name} ({layer.type}) on the CPU" for layer in on_cpu),
            details={
                "software": info.type() == _SOFTWARE,
                "fp16_arithmetic": options.use_fp16_arithmetic,
                "winograd": options.use_winograd_convolution,
                **self._details,
            },
        )

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        ncnn, outputs = self._ncnn, {}
        with self._net.create_extractor() as extractor:
            for name, index, shape in self._inputs:
                # A Mat only borrows an array: a layer could write to it, and its channels are not aligned.
                extractor.input(index, ncnn.Mat(inputs[name].reshape(shape)).clone(self._pool))
            for name, index in self._outputs.items():
                blob = ncnn.Mat()
                _require(extractor.extract(index, blob), f"compute {name}")
                outputs[name] = blob.numpy()
        return outputs

    def close(self) -> None:
        self._net.clear()

    def release_driver(self) -> None:
        """A worker is killed when it is done, and a driver may write its shader cache only now."""
        self._ncnn.destroy_gpu_instance()

    def _cpu_precisions(self) -> list[str]:
        layer = self._ncnn.create_layer("Convolution")
        return [
            "fp32",
            "int8",
            *["fp16"] * layer.support_fp16_storage,
            *["bf16"] * layer.support_bf16_storage,
        ]

    def _arithmetic(self, precision: str) -> str:
        """ncnn does not tell which instructions it takes, but they follow from the CPU's."""
        if precision == "bf16":
            return "bf16" if x86.cpu_has("avx512bf16") else "bf16 storage"
        if precision == "fp16":
            return "fp16" if self._ncnn.cpu_support_arm_asimdhp() else "fp16 storage"
        return precision

    def _find_gpu(self, request: Request) -> int:
        if not hasattr(self._ncnn, "get_gpu_count"):
            raise DeviceError("this build of ncnn has no Vulkan")
        count, (_, _, index) = self._ncnn.get_gpu_count(), request.device.partition(":")
        if index and int(index) < count:
            return int(index)
        hardware = [i for i in range(count) if self._ncnn.get_gpu_info(i).type() != _SOFTWARE]
        if index or not hardware:
            raise DeviceError(f"ncnn finds no {request.device if index else 'hardware GPU'}")
        return min(hardware, key=lambda i: self._ncnn.get_gpu_info(i).type())

    def _configure(self, net: Any, request: Request) -> None:
        options = net.opt
        options.num_threads = peer.thread_count(request)
        for use in ("packed", "storage", "arithmetic"):
            setattr(options, f"use_fp16_{use}", request.precision in ("fp16", "int8"))
        for use in ("inference", "packed", "storage", "arithmetic"):
            setattr(options, f"use_int8_{use}", True)
        options.use_bf16_storage = request.precision == "bf16"
        options.use_winograd_convolution = self._winograd
        self._pool, options.workspace_allocator = _pools(self._ncnn)
        options.blob_allocator = self._pool
        for key, text in request.options.items():
            assign(self.title, options, key, text)
        if self._gpu is not None:
            options.use_vulkan_compute = True  # each run borrows the device's own pooled allocators
            net.set_vulkan_device(self._gpu)


@functools.cache
def _pools(ncnn: Any) -> tuple[Any, Any]:
    """For blobs and for scratch space. They last as long as the process, since outputs lie in them."""
    pools = ncnn.UnlockedPoolAllocator(), ncnn.PoolAllocator()
    for pool in pools:
        pool.set_size_compare_ratio(0.0)
    return pools


def _is_complete(workload: Workload, precision: str) -> bool:
    """Whether the user's own files are all that ncnn needs."""
    if precision == "int8" and not workload.quantized:
        return False
    return workload.format.name == "ncnn" and workload.weights is not None


def _hinted_input_shapes(net: Any) -> list[Shape]:
    """Those of a file that netlap wrote, which has no batch axis."""
    blobs = net.blobs()
    hints = (blobs[index].shape for index in net.input_indexes())
    return [
        (mat.c, mat.d, mat.h, mat.w) if mat.dims == 4 else (mat.c, mat.h, mat.w)[-mat.dims :] for mat in hints
    ]


def _in_order(blobs: Mapping[str, int], names: Sequence[str]) -> dict[str, int]:
    """Names that had to be respelt for ncnn take the blobs that are left."""
    respelt = (index for name, index in blobs.items() if name not in names)
    return {name: blobs[name] if name in blobs else next(respelt) for name in names}


def _require(status: int, what: str) -> None:
    if status != 0:
        raise UnsupportedError(f"ncnn could not {what}: its error code is {status}")
