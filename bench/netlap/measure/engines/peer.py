"""What the other projects' engines have in common: being optional, and needing the model in their format."""

import importlib.util
import json
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar

from netlap.measure.check.expected import Array
from netlap.measure.engines.base import Engine
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Request, Workload, make_inputs
from netlap.results import records
from netlap.shapes import Shape
from netlap_engine import Network, UnsupportedError
from netlap_engine.internal import affinity, inspection

Details = dict[str, str | int | float | bool]

_LEAST_IN_INT8 = 0.75


class Peer(Engine):
    converts = True

    title: ClassVar[str]
    """The name that its makers give it."""

    modules: ClassVar[dict[str, str]]
    """The modules it needs, and the package that holds each."""

    @classmethod
    def missing(cls) -> str | None:
        """Asks for modules, not for installed packages: a wheel unpacked onto PYTHONPATH will do."""
        absent = [package for module, package in cls.modules.items() if not importlib.util.find_spec(module)]
        return f"pip install {' '.join(absent)}" if absent else None

    def require_cpu(self, request: Request) -> None:
        if request.device != "cpu":
            raise UnsupportedError(f"netlap does not run {self.title} on the device {request.device!r}")

    def require_precision(
        self, workload: Workload, precision: str, offered: Collection[str], why: str
    ) -> None:
        if workload.quantized and precision != "int8":
            raise UnsupportedError(f"{self.title} runs a quantised model in int8, not {precision}")
        if precision not in offered:
            raise UnsupportedError(f"{self.title} does not run in {precision}: {why}")


def write_output_names(network: Network, workload: Workload, folder: Path) -> None:
    """Outputs are checked by position, and an ncnn or MNN file does not keep their order."""
    (folder / "outputs.json").write_text(
        json.dumps(network.graph(input_shapes=workload.input_shapes, outputs=workload.outputs).outputs)
    )


def read_output_names(folder: Path) -> list[str]:
    return list(json.loads((folder / "outputs.json").read_text()))


def is_onnx(workload: Workload) -> bool:
    return workload.path.suffix.lower() == ".onnx"


def onnx_file(workload: Workload, folder: Path) -> Path:
    """The user's own file if it is ONNX, or else the one that `write_onnx` made for all the peers."""
    return workload.path if is_onnx(workload) else folder.parent / "model.onnx"


def write_onnx(workload: Workload, folder: Path) -> Path:
    path = onnx_file(workload, folder)
    if not path.exists():
        save(load_network(workload), workload, folder / path.name, "fp32")
        (folder / path.name).replace(path)  # whole or not at all, since another conversion may be looking
    return path


@inspection.without_timing_warning()
def save(network: Network, workload: Workload, path: Path, precision: str) -> None:
    network.save(path, input_shapes=workload.input_shapes, outputs=workload.outputs, precision=precision)


def onnx_inputs(workload: Workload) -> dict[str, Array]:
    """To calibrate on."""
    inputs = make_inputs(workload)
    return {name: inputs[name].reshape(shape) for name, shape in onnx_shapes(workload).items()}


def calibration(workload: Workload, precision: str) -> Details:
    has_scales = workload.quantized and (workload.weights is not None or is_onnx(workload))
    return {"calibration": "synthetic"} if precision == "int8" and not has_scales else {}


def int8_arithmetic(title: str, in_int8: int, products: int) -> str:
    """An engine may keep an odd layer in float, where it expects that to be faster. More is a failure."""
    count = f"in {in_int8} of {products} convolutions and dense layers"
    if in_int8 < _LEAST_IN_INT8 * products or not in_int8:
        raise RoundFailed(records.MISMATCH, f"asked for precision int8, but {title} uses it {count}")
    return "int8" if in_int8 == products else f"int8 {count}"


def onnx_shapes(workload: Workload) -> dict[str, Shape]:
    """Saving as ONNX puts a batch axis in front."""
    batch = () if is_onnx(workload) else (1,)
    return {name: (*batch, *shape) for name, shape in workload.input_shapes.items()}


def thread_count(request: Request) -> int:
    return request.threads or len(request.cpus or affinity.current())


def own_cpus(request: Request) -> tuple[int, ...] | None:
    """A CPU for each thread, unless the threads must share."""
    return request.cpus if request.cpus and len(request.cpus) == request.threads else None
