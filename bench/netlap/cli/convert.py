"""`netlap convert`."""

from __future__ import annotations

from typing import Annotated

import typer

from netlap.cli.console import plain
from netlap.cli.options import InputOptions, ModelArgument

OutArgument = Annotated[
    str,
    typer.Argument(metavar="OUT", help="A new .onnx file, or a new .param and its .bin.", show_default=False),
]


def convert(
    model: ModelArgument,
    out: OutArgument,
    options: InputOptions,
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
    opened = options.open(model)
    known = opened.graph.tensors  # an ONNX tensor's name may hold a comma
    ends = [name for text in outputs or () for name in ([text] if text in known else text.split(","))]
    opened.network.save(written[0], outputs=ends or None, precision=precision, **opened.fixed)
    opened.warn_if_synthetic("the weights written are synthetic")
    print(*map(plain, written), sep="\n")
