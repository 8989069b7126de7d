"""The arguments that several commands take, and the network they stand for."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from netlap.zoo import Model
    from netlap_engine import Network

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

# How a picture becomes the network's input.
FitOption = Annotated[
    str | None,
    typer.Option("--fit", metavar="HOW", help="stretch, letterbox or crop. Default: as the model's program."),
]
MeanOption = Annotated[
    str | None,
    typer.Option("--mean", metavar="A,B,C", help="Taken from pixels in 0..255: one number or three."),
]
ScaleOption = Annotated[
    str | None,
    typer.Option(
        "--scale", metavar="A,B,C", help="Multiplies what is left, such as 1/255: one number or three."
    ),
]
BgrOption = Annotated[bool, typer.Option("--bgr", help="The network takes blue, green, red.")]


def open_model(
    text: str, weights: str | None = None, fork: str | None = None, size: str | None = None
) -> tuple[Model, Network, dict[str, tuple[int, ...]]]:
    """The model that MODEL names, loaded, and the `input_shapes` that --size stands for."""
    import netlap_engine
    from netlap import models

    model = models.one(text, weights)
    network = netlap_engine.load(model.path, model.weights, fork=fork)
    return model, network, models.input_shapes(network, size)
