"""`netlap convert`."""

from typing import Annotated

import typer

from netlap.cli.console import plain, warn
from netlap.cli.options import ForkOption, ModelArgument, SizeOption, WeightsOption, open_model


def convert(
    model: ModelArgument,
    out: Annotated[
        str,
        typer.Argument(
            metavar="OUT", help="A new .onnx file, or a new .param and its .bin.", show_default=False
        ),
    ],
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

    found, network, shapes = open_model(model, weights, fork, size)
    path = user_path(out)
    known = network.graph(input_shapes=shapes).tensors  # an ONNX tensor's name may hold a comma
    ends = [name for text in outputs or () for name in ([text] if text in known else text.split(","))]
    network.save(path, input_shapes=shapes, outputs=ends or None, precision=precision)
    if network.metadata["weights"] == "synthetic":
        warn(f"{found.name} has no weights file, so the weights written are synthetic")
    print(plain(path))
    if path.suffix.lower() == ".param":
        print(plain(path.with_suffix(".bin")))
