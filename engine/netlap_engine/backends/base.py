"""What a back end is asked for, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from netlap_engine.graph import Graph, Node
from netlap_engine.weights import Shape, Values

Progress = Callable[[int, int], object]  # is given the work done and the total; raising cancels the work
Halving = Callable[[Values], Callable[[Values], None]]  # of an array of halves: what fills it from floats


@dataclass(frozen=True)
class BuildOptions:
    device: str = "cpu"
    precision: str = "fp32"
    threads: int | None = None
    cpus: tuple[int, ...] | None = None
    tune: Progress | None = None  # None: no tuning
    # For the programs of one runner, which take turns, to share such things as threads.
    common: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Settings:
    """What took effect."""

    device: str  # "cpu", "reference" or "vulkan:N"
    precision: str
    description: str  # for people: the instruction set, the GPU's name
    threads: int | None = None
    cpus: tuple[int, ...] | None = None  # the CPU of each thread, if they are pinned
    fallbacks: tuple[str, ...] = ()  # everything that does not run where it was asked to, and why
    details: Mapping[str, str | int | float | bool] = field(default_factory=dict)


def joined_settings(own: Settings, parts: Iterable[Settings], fallbacks: Iterable[str]) -> Settings:
    """Of a program made of several, which is described by one of them."""
    cold = {"code_cache": "cold"} if any(part.details.get("code_cache") == "cold" for part in parts) else {}
    return replace(own, fallbacks=tuple(dict.fromkeys(fallbacks)), details={**own.details, **cold})


@dataclass(frozen=True)
class Step:
    """One executed step, which may compute several of the model's layers."""

    name: str
    type: str
    sources: tuple[str, ...]
    kernel: str
    shape: Shape
    flops: int
    bytes: int

    @classmethod
    def of(cls, graph: Graph, node: Node, kernel: str) -> "Step":
        shape = graph.shape(node.name)
        cost = graph.flops(node), graph.bytes_moved(node)
        return cls(node.name, node.op.type, node.sources, kernel, shape, *cost)


@dataclass(frozen=True)
class Timing:
    """One profiled run, in milliseconds."""

    wall_ms: float
    steps_ms: tuple[float, ...]  # one for each of the program's steps
    upload_ms: float = 0.0
    download_ms: float = 0.0

    @property
    def unattributed_ms(self) -> float:
        return self.wall_ms - self.upload_ms - sum(self.steps_ms) - self.download_ms


class Buffers(NamedTuple):
    """A runner's own arrays, by name."""

    inputs: dict[str, Values]
    outputs: dict[str, Values]


class Program(ABC):
    """A graph made ready for one device.

    Its Runner checks the inputs (every one present, C-contiguous, of the graph's type and shape)
    and lets one call in at a time.
    """

    settings: Settings
    steps: tuple[Step, ...]
    packed: object = None  # while this lives, even after `close`, other programs reuse the packed weights

    @abstractmethod
    def run(self, inputs: Mapping[str, Values]) -> dict[str, Values]:
        """New arrays, in the order of the graph's outputs."""

    @abstractmethod
    def profile(self, inputs: Mapping[str, Values]) -> Timing:
        """Run once, timing every step."""

    def buffers(self) -> Buffers | None:
        """What `run_in_place` reads and writes, if a caller can reach all inputs and outputs there."""
        return None

    def run_in_place(self) -> None:
        raise NotImplementedError

    def wait(self) -> None:  # noqa: B027 - most programs are complete from the start
        """Block until any work in the background has ended. It may be called during another call."""

    def refresh(self) -> None:  # noqa: B027
        """Take up what has been finished in the background."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and device memory. Called once, at the latest when the interpreter exits."""
