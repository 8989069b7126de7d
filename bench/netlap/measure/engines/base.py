"""The interface through which the harness drives every engine, netlap's own included."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from netlap.measure.check.expected import Expected
from netlap.measure.protocol.orders import Request, Workload
from netlap.shapes import Array
from netlap_engine import Settings, Step, Timing, UnsupportedError
from netlap_engine.internal import formats


@dataclass(frozen=True)
class Accelerator:
    """A device beside the CPU that an engine offers."""

    name: str  # what follows `ENGINE:` in --device
    description: str
    precisions: tuple[str, ...] = ("fp32",)  # of a float model; the first is the default
    software: bool = False  # it is emulated on the CPU
    problem: str | None = None  # why it cannot be used here


class Engine(ABC):
    """One object serves one round, in a worker that is already confined to the cell's CPUs.

    The harness imports the class in its own process too, so import the library in `__init__`, which is
    not timed. Raise UnsupportedError for what the engine cannot do, and DeviceError for a missing device.
    """

    distributions: ClassVar[tuple[str, ...]] = ()
    """The packages whose versions are recorded."""

    converts: ClassVar[bool] = False
    """Whether `convert` must run before the first round."""

    @classmethod
    def missing(cls) -> str | None:
        """If the engine is not installed, the command that installs it."""
        return None

    def convert(self, workload: Workload, precision: str, folder: Path) -> None:
        """Write the model in the engine's own format: once a sweep, untimed, in a process of its own.

        The conversions of one workload have the same `folder.parent`, and may run at the same time.
        """
        raise NotImplementedError

    @abstractmethod
    def load(self, workload: Workload, request: Request, folder: Path | None) -> None:
        """Read the model, or what `convert` wrote in `folder`."""

    @abstractmethod
    def compile(self, workload: Workload, request: Request) -> Settings:
        """Make it ready to run, and say what took effect. docs/python.md lists the `details` that count."""

    @abstractmethod
    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Host arrays in, host arrays out, in the model's order. This call is the timed region."""

    def profile(self, inputs: Mapping[str, Array]) -> tuple[Sequence[Step], Timing]:
        """Run once, timing each step."""
        raise UnsupportedError("this engine does not give the times of its layers")

    def close(self) -> None:  # noqa: B027 - most engines have nothing that outlives their process
        """Release what the end of the process would not."""

    # The rest is for netlap's own adapters, and may change in any release.

    reads: ClassVar[tuple[str, ...] | None] = None
    """The Formats, by name, that it takes as the user's file, with no help from our reader. None: any."""

    takes_converted: ClassVar[bool] = True
    """Whether other formats reach it through our reader and writers."""

    judge_name: ClassVar[str | None] = None
    """What `judge` computes with, if it has a way of running that is plain enough to hold others to."""

    uses_vulkan: ClassVar[bool] = True
    """Whether a sweep that names no device gives it a cell on each GPU."""

    detects: ClassVar[bool] = True
    """Whether it has ncnn's detection layers. If not, `Workload.outputs` names the tensors that they read."""

    int8_formats: ClassVar[tuple[str, ...]] = ()
    """Those of "ncnn" and "onnx" whose quantised files it runs with their own scales. For any other,
    `Workload.quantized` is false: it is to take the model's float form, and quantise that in its own way."""

    safer_options: ClassVar[Mapping[str, str]] = {}
    """The --engine-option that it is tried again with, if its fastest settings give a wrong output."""

    def accelerators(self) -> tuple[Accelerator, ...]:
        return ()

    def arranged(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Untimed, after `compile`: the inputs as a program written for this engine would hold them."""
        return inputs

    def after_first_run(self) -> None:  # noqa: B027 - most engines start their threads in `compile`
        """Untimed: pin the threads that the run has started."""

    def confirmed(self, settings: Settings, inputs: Mapping[str, Array]) -> Settings:
        """After the timing: `compile`'s settings, with what only a profiled run can tell."""
        return settings

    def steps(self) -> Sequence[Step]:
        """If it can tell them without timing them."""
        return ()

    def profiles(self, inputs: Mapping[str, Array], count: int) -> tuple[Sequence[Step], list[Timing]]:
        """Several runs of `profile`. Some engines' profilers report only when they end."""
        runs = [self.profile(inputs) for _ in range(count)]
        return runs[0][0], [timing for _, timing in runs]

    def describe(self, path: Path) -> formats.ModelInfo:
        """For a format that only this engine can read."""
        raise NotImplementedError

    def judge(self, workload: Workload) -> Mapping[str, Array]:
        """The outputs for `make_inputs(workload)`, of a file that it `reads`."""
        raise NotImplementedError

    def rehearse(  # noqa: B027 - most engines need none
        self, workload: Workload, request: Request, folder: Path | None, expected: Expected | None
    ) -> None:
        """Untimed, before `load`, and not with --cold: fill a driver's cache, or choose among settings."""

    def tune(self, progress: Callable[[int, int], None]) -> None:  # noqa: B027 - most engines have no tuner
        """For --tune on a GPU: `compile` is to tune, and to tell `progress` the work done and the total."""
