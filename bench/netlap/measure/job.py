"""What a worker process is given, and what it sends back."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from netlap.measure.expected import Array, Expected
from netlap.measure.loop import Method
from netlap_engine.internal import make_input

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Workload:
    """A model at one input size. Every engine gets the same weights and the same input."""

    path: Path
    weights: Path | None
    fork: str | None
    seed: int
    input_shapes: dict[str, Shape]  # every input, in the model's order
    # The rest is for netlap's own adapters, and may change in any release.
    data_files: tuple[Path, ...] = ()  # an ONNX model's external data
    quantized: bool = False  # the file is an int8 model, to be run with its own scales
    outputs: tuple[str, ...] | None = None  # the tensors to compute, if they are not the model's outputs


def make_inputs(workload: Workload) -> dict[str, Array]:
    shapes = workload.input_shapes
    return {name: make_input(shape, workload.seed + i) for i, (name, shape) in enumerate(shapes.items())}


@dataclass(frozen=True)
class Request:
    """What an engine is asked for."""

    device: str = "cpu"
    precision: str = "fp32"
    threads: int | None = None
    cpus: tuple[int, ...] | None = None  # one for each thread, fastest first; fewer if they must share


@dataclass(frozen=True)
class Job:
    engine: str
    workload: Workload
    request: Request
    method: Method = field(default_factory=Method)
    pace: float | None = None
    expected: Expected | None = None
    profile: bool = False
    folder: Path | None = None  # what the engine's `convert` left


class Message(NamedTuple):
    """`fields` are those of the round's record, unless the kind says otherwise."""

    kind: str
    fields: dict[str, Any]


# The kinds of message, in the order a round sends them. Any message shows that the worker is alive.
STARTED = "started"
PROGRESS = "progress"
TUNING = "tuning"  # done, total
WARNING = "warning"  # message
READY = "ready"  # compiled and checked; the worker now waits for a word to go on
TIMED = "timed"  # and runs, own_cpu_s and warmup_s, for the monitor
FAILED = "failed"
DONE = "done"  # value: what the task returned


class RoundFailed(Exception):
    """Ends a round with a status other than ok."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(message)
        self.status = status
