"""`netlap convert`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import plain, warn
from netlap.cli.options import ForkOption, ModelArgument, SizeOption, WeightsOption, open_model

if TYPE_CHECKING:
    from netlap.zoo import Model
    from netlap_engine import Network

OutArgument = Annotated[
    str,
    typer.Argument(metavar="OUT", help="A new .onnx file, or a new .param and its .bin.", show_default=False),
]


def convert(
    model: ModelArgument,
    out: OutArgument,
    weights: WeightsOption = None,
    fork: ForkOption = None,
    size: SizeOption = None,
    precision: Annotated[
        str | None,
        typer.Option(
            "--precision",
            metavar="NAME",
            help="fp32, fp16 or int8. Default: int8 for a quantised model, or else fp32.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option("--outputs", metavar="NAME,NAME", help="End the model at these tensors. Repeatable."),
    ] = None,
) -> None:
    """Write a model as ONNX or ncnn files that the stock runtimes load."""
    from netlap.text import user_path
    from netlap_engine.internal import formats

    written = formats.check_destination(user_path(out))
    found, network, shapes = open_model(model, weights, fork, size)
    known = network.graph(input_shapes=shapes).tensors  # an ONNX tensor's name may hold a comma
    ends = [name for text in outputs or () for name in ([text] if text in known else text.split(","))]
    network.save(written[0], input_shapes=shapes, outputs=ends or None, precision=precision)
    warn_if_synthetic(found, network)
    print(*map(plain, written), sep="\n")


def warn_if_synthetic(model: Model, network: Network) -> None:
    if network.metadata["weights"] == "synthetic":
        warn(f"{model.name} has no weights file, so the weights written are synthetic")
