"""The arguments that several commands take, and the network they stand for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netlap.cli.console import warn

if TYPE_CHECKING:
    from netlap.inputs.wishes import Wishes
    from netlap.measure.planning.subjects import Subject
    from netlap.measure.protocol.orders import Workload
    from netlap.vision.preparation import Preprocessing
    from netlap_engine import Graph, Network

DEVICE_NAMES = "cpu, vulkan, vulkan:N or reference"
MASK_FORMS = "4,5 or 0-3 or 0x30, or all, big, little, prime"
PRECISION_HELP = "fp32, fp16, bf16 or int8. Default: int8 for a quantised model, or else fp32."

ModelArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A zoo name or a model file.", show_default=False)
]
WeightsOption = Annotated[
    str | None,
    typer.Option(
        "--weights", metavar="FILE", help="Default: the file of the model's stem, or else synthetic weights."
    ),
]
ForkOption = Annotated[
    str | None,
    typer.Option("--fork", metavar="NAME", help="The rules to read a Darknet cfg by: pjreddie or AlexeyAB."),
]
SizeOption = Annotated[
    str | None,
    typer.Option("--size", metavar="SIZE", help="The input size: 416, WIDTHxHEIGHT, or CxHxW in full."),
]

DeviceOption = Annotated[
    str, typer.Option("--device", metavar="NAME", help=f"{DEVICE_NAMES}. Default: cpu.", show_default=False)
]
PrecisionOption = Annotated[str | None, typer.Option("--precision", metavar="NAME", help=PRECISION_HELP)]
ThreadsOption = Annotated[
    int | None, typer.Option("--threads", metavar="N", min=1, help="Default: one for each big core.")
]
TuneOption = Annotated[
    bool, typer.Option("--tune", help="On a GPU, find the fastest kernels first; they are cached.")
]

ShapeOption = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=1x128", help="An input's whole shape. Repeatable."),
]
InputOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="DATA",
        help="Real data: FILE.npz, PICTURE, NAME=FILE.npy or NAME=NUMBER. Repeatable.",
    ),
]
EngineOptionOption = Annotated[
    list[str] | None,
    typer.Option("--engine-option", metavar="KEY=VALUE", help="A setting of another engine. Repeatable."),
]


@dataclass(frozen=True)
class ModelOptions:
    weights: WeightsOption = None
    fork: ForkOption = None
    size: SizeOption = None

    def wishes(self) -> Wishes:
        from netlap.inputs.wishes import Wishes

        return Wishes()

    def subject(self, text: str) -> Subject:
        """What MODEL names, whether or not netlap's engine can run it."""
        from netlap import models
        from netlap.measure.planning.subjects import OpenModel

        opened, wishes = OpenModel(models.one(text, self.weights), self.fork), self.wishes()
        wishes.require_known(port.name for port in opened.info.inputs)
        return opened.subject(wishes, self.size)

    def open(self, text: str) -> Opened:
        """What MODEL names, loaded by netlap's engine."""
        from netlap.measure.engines.own import load_network

        subject = self.subject(text)
        if obstacle := subject.obstacle("netlap"):
            raise obstacle
        return Opened(subject.name, subject.workload, load_network(subject.workload))


@dataclass(frozen=True)
class InputOptions(ModelOptions):
    shape: ShapeOption = None
    input: InputOption = None

    def wishes(self) -> Wishes:
        from netlap.inputs.wishes import read_wishes

        return read_wishes(self.shape or (), self.input or ())


@dataclass(frozen=True)
class Opened:
    name: str
    workload: Workload
    network: Network

    @property
    def fixed(self) -> dict[str, Any]:
        """The arguments that make the network's methods work at the size that was asked for."""
        return {"input_shapes": self.workload.input_shapes, "constants": self.workload.constants}

    @property
    def graph(self) -> Graph:
        return self.network.graph(**self.fixed)

    def warn_if_synthetic(self, consequence: str) -> None:
        if self.network.metadata["weights"] == "synthetic":
            warn(f"{self.name} has no weights file, so {consequence}")


@dataclass(frozen=True)
class PictureOptions:
    """How a picture becomes the network's input."""

    fit: Annotated[
        str | None,
        typer.Option(
            "--fit", metavar="HOW", help="stretch, letterbox or crop. Default: as the model's program."
        ),
    ] = None
    mean: Annotated[
        str | None,
        typer.Option("--mean", metavar="A,B,C", help="Taken from pixels in 0..255: one number or three."),
    ] = None
    scale: Annotated[
        str | None,
        typer.Option(
            "--scale", metavar="A,B,C", help="Multiplies what is left, such as 1/255: one number or three."
        ),
    ] = None
    bgr: Annotated[bool, typer.Option("--bgr", help="The network takes blue, green, red.")] = False

    def preprocessing(self, graph: Graph, task: str, decoder: str | None = None) -> Preprocessing:
        from netlap.vision import preparation

        usual = preparation.usual(graph.metadata, task, decoder, graph.dtype(graph.inputs[0]))
        return preparation.adjusted(usual, self.fit, self.mean, self.scale, self.bgr)
