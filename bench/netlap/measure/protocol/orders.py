"""What a worker can be asked to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from netlap.inputs.constants import constants_among
from netlap.measure.check.expected import Expected
from netlap.shapes import Array, Shape
from netlap_engine.internal import formats, make_typed_input

FEWEST_LOOPS, MAX_LOOPS = 3, 1_000_000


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
    input_types: dict[str, str] = field(default_factory=dict)  # by NumPy's names; float32 if not listed
    only_int8: bool = False  # it has no float form that netlap knows, so no engine can quantise it better
    digest: str | None = None  # of its files
    declared: formats.ModelInfo = formats.ModelInfo((), ())  # noqa: RUF009 - it is frozen
    given: dict[str, Array] = field(default_factory=dict, compare=False)  # the inputs that are real data

    @property
    def constants(self) -> dict[str, Array]:
        """The inputs that are one given number, such as a sample rate. An engine may compile them in."""
        return constants_among(self.given, self.input_shapes)

    @property
    def format(self) -> formats.Format:
        return formats.format_of(self.path)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *filter(None, [self.weights]), *self.data_files)


def make_inputs(workload: Workload) -> dict[str, Array]:
    types, given = workload.input_types, workload.given
    return {
        name: given[name]
        if name in given
        else make_typed_input(name, shape, types.get(name, "float32"), workload.seed + index)
        for index, (name, shape) in enumerate(workload.input_shapes.items())
    }


@dataclass(frozen=True)
class Request:
    """What an engine is asked for."""

    device: str = "cpu"
    precision: str = "fp32"
    threads: int | None = None
    cpus: tuple[int, ...] | None = None  # one for each thread, fastest first; fewer if they must share
    options: Mapping[str, str] = field(default_factory=dict, hash=False)  # from --engine-option


@dataclass(frozen=True)
class Method:
    """How a round is measured. docs/commands.md describes these as options of `netlap run`."""

    loops: int | None = None
    seconds: float | None = None
    until: float | None = None  # per cent
    soak: float | None = None
    warmup: int | None = None
    cool: float | None = None
    cool_to: float | None = None
    cold: bool = False
    tune: bool = False
    tolerance: float | None = None


@dataclass(frozen=True)
class RoundOrder:
    """Load, compile, check and time."""

    engine: str
    workload: Workload
    request: Request
    method: Method = field(default_factory=Method)
    pace: float | None = None
    expected: Expected | None = None
    profile: bool = False
    folder: Path | None = None  # what the engine's `convert` left
    fewest_loops: int = FEWEST_LOOPS  # where a time says when to stop
    in_turns: bool = False  # the parent says when to run, and when to stop


@dataclass(frozen=True)
class ReferenceOrder:
    """Answer with the Expected outputs."""

    workload: Workload
    precision: str = "fp32"
    engine: str | None = None  # the judge, if it is not netlap's reference
    noise_of: str | None = None  # a precision: also find what rounding the input to it does


@dataclass(frozen=True)
class DescribeOrder:
    """Answer with the ModelInfo of a file in the engine's own format."""

    engine: str
    path: Path


@dataclass(frozen=True)
class SurveyOrder:
    """Answer with the engine's Accelerators."""

    engine: str


@dataclass(frozen=True)
class VersionsOrder:
    """Answer with the versions of what runs these engines."""

    engines: tuple[str, ...]


@dataclass(frozen=True)
class ConvertOrder:
    """Write the model in the engine's own format."""

    engine: str
    workload: Workload
    precision: str
    folder: Path


@dataclass(frozen=True)
class CompileOrder:
    """Compile with netlap's engine, so that a round finds its code and its calibration ready."""

    workload: Workload
    request: Request


@dataclass(frozen=True)
class PeaksOrder:
    """Answer with the device's Peaks."""

    request: Request


@dataclass(frozen=True)
class RehearsalOrder:
    """Answer whether ncnn is better with Winograd."""

    workload: Workload
    request: Request
    folder: Path
    expected: Expected | None


Order = (
    RoundOrder
    | RehearsalOrder
    | ReferenceOrder
    | DescribeOrder
    | SurveyOrder
    | VersionsOrder
    | ConvertOrder
    | CompileOrder
    | PeaksOrder
)
TASKS: dict[str, type[Order]] = {
    "round": RoundOrder,
    "rehearsal": RehearsalOrder,
    "reference": ReferenceOrder,
    "describe": DescribeOrder,
    "survey": SurveyOrder,
    "versions": VersionsOrder,
    "convert": ConvertOrder,
    "compile": CompileOrder,
    "peaks": PeaksOrder,
}
