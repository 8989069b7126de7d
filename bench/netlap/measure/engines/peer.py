"""What the other projects' engines have in common: being optional, and needing the model in their format."""

import contextlib
import importlib.util
import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import ClassVar

from netlap.devices import engine_of
from netlap.measure.engines.base import Accelerator, Engine
from netlap.measure.engines.own import load_network
from netlap.measure.protocol.messages import RoundFailed
from netlap.measure.protocol.orders import Request, Workload
from netlap.results import records
from netlap.shapes import Array, Shape
from netlap_engine import DeviceError, NetlapError, Network, UnsupportedError
from netlap_engine.internal import affinity, inspection

Details = dict[str, str | int | float | bool]

_LEAST_IN_INT8 = 0.75
_SOURCE_LINES = re.compile(r"(Exception from |failed at )?\S+\.(cc|cpp|h|hpp):\d+:?")


class Peer(Engine):
    converts = True
    uses_vulkan = False

    title: ClassVar[str]
    """The name that its makers give it."""

    modules: ClassVar[dict[str, str]]
    """The modules it needs, and the package that holds each."""

    @classmethod
    def missing(cls) -> str | None:
        """Asks for modules, not for installed packages: a wheel unpacked onto PYTHONPATH will do."""
        absent = [package for module, package in cls.modules.items() if not importlib.util.find_spec(module)]
        return f"pip install {' '.join(absent)}" if absent else None

    def takes_file(self, workload: Workload) -> bool:
        """Whether it gets the user's own file."""
        return workload.format.name in (self.reads or ())

    def source(self, workload: Workload, folder: Path) -> Path:
        """The user's own file, or else the one that `write_onnx` made for all the peers."""
        return workload.path if self.takes_file(workload) else folder.parent / "model.onnx"

    def write_onnx(self, workload: Workload, folder: Path) -> Path:
        path = self.source(workload, folder)
        if not path.exists():
            save(load_network(workload), workload, folder / path.name, "fp32")
            (folder / path.name).replace(path)  # whole or not at all: another conversion may be looking
        return path

    def shapes(self, workload: Workload) -> dict[str, Shape]:
        """Of the `source`'s inputs. Saving as ONNX gives a model a batch axis, and fixes its constants."""
        if self.takes_file(workload):
            return workload.input_shapes
        batch = () if workload.format.has_batch else (1,)
        return {name: (*batch, *shape) for name, shape in variable_shapes(workload).items()}

    def require_cpu(self, request: Request) -> None:
        if request.device != "cpu":
            raise UnsupportedError(f"netlap does not run {self.title} on the device {request.device!r}")

    def accelerator_for(self, workload: Workload, request: Request) -> Accelerator | None:
        """None stands for the CPU."""
        if engine_of(request.device) is None:
            self.require_cpu(request)
            return None
        name = request.device.partition(":")[2]
        found = next((each for each in self.accelerators() if each.name == name), None)
        if found is None or found.problem:
            raise DeviceError(
                (found and found.problem) or f"{self.title} does not offer {request.device} here"
            )
        offered = [*found.precisions, "int8"]
        self.require_precision(workload, request.precision, offered, f"{name} has {' and '.join(offered)}")
        return found

    @contextlib.contextmanager
    def refusals(self) -> Iterator[None]:
        """Whatever the library raises about a model is its refusal, on one line."""
        try:
            yield
        except (NetlapError, RoundFailed, MemoryError):
            raise
        except Exception as error:
            if re.search("bad_alloc|failed to allocate", str(error), re.IGNORECASE):
                raise MemoryError(str(error)) from None
            said = " ".join(_SOURCE_LINES.sub("", str(error)).split())
            raise UnsupportedError(f"{self.title} cannot run the model: {said[:600]}") from None

    def require_precision(
        self, workload: Workload, precision: str, offered: Collection[str], why: str
    ) -> None:
        if workload.quantized and precision != "int8":
            raise UnsupportedError(f"{self.title} runs a quantised model in int8, not {precision}")
        if precision not in offered:
            raise UnsupportedError(f"{self.title} does not run in {precision}: {why}")


def variable_shapes(workload: Workload) -> dict[str, Shape]:
    return {name: shape for name, shape in workload.input_shapes.items() if name not in workload.constants}


def reshaped(inputs: Mapping[str, Array], shapes: Mapping[str, Shape]) -> dict[str, Array]:
    return {name: inputs[name].reshape(shape) for name, shape in shapes.items()}


def write_output_names(network: Network, workload: Workload, folder: Path) -> None:
    """Outputs are checked by position, and an ncnn or MNN file does not keep their order."""
    graph = network.graph(
        input_shapes=workload.input_shapes, outputs=workload.outputs, constants=workload.constants
    )
    (folder / "outputs.json").write_text(json.dumps(graph.outputs))


def read_output_names(folder: Path) -> list[str]:
    return list(json.loads((folder / "outputs.json").read_text()))


@inspection.without_timing_warning()
def save(network: Network, workload: Workload, path: Path, precision: str) -> None:
    network.save(
        path,
        input_shapes=workload.input_shapes,
        outputs=workload.outputs,
        precision=precision,
        constants=workload.constants,
    )


def calibration(workload: Workload, precision: str) -> Details:
    has_scales = workload.quantized and (workload.weights is not None or workload.format.has_batch)
    return {"calibration": "synthetic"} if precision == "int8" and not has_scales else {}


def int8_arithmetic(title: str, workload: Workload, in_int8: int, products: int) -> str:
    """An engine may keep an odd layer in float, where it expects that to be faster. More is a failure."""
    count = f"in {in_int8} of {products} convolutions and dense layers"
    if not workload.only_int8 and (in_int8 < _LEAST_IN_INT8 * products or not in_int8):
        raise RoundFailed(records.MISMATCH, f"asked for precision int8, but {title} uses it {count}")
    return "int8" if in_int8 == products else f"int8 {count}"


def thread_count(request: Request) -> int:
    return request.threads or len(request.cpus or affinity.current())


def own_cpus(request: Request) -> tuple[int, ...] | None:
    """A CPU for each thread, unless the threads must share."""
    return request.cpus if request.cpus and len(request.cpus) == request.threads else None
