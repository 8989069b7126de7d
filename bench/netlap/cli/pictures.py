"""`netlap classify` and `netlap detect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import print_table, say, warn
from netlap.cli.options import (
    BgrOption,
    DeviceOption,
    FitOption,
    ForkOption,
    MeanOption,
    ModelArgument,
    PrecisionOption,
    ScaleOption,
    SizeOption,
    WeightsOption,
    open_model,
)

if TYPE_CHECKING:
    from netlap.vision.preparation import Array, Preprocessing
    from netlap.zoo import Model
    from netlap_engine import Runner

Picture = Annotated[Path, typer.Argument(metavar="PICTURE", help="A picture file.", show_default=False)]
Labels = Annotated[
    Path | None, typer.Option("--labels", metavar="FILE", help="The classes' names, one a line.")
]


def classify(
    model: ModelArgument,
    picture: Picture,
    labels: Labels = None,
    top: Annotated[int, typer.Option("--top", min=1, metavar="K", help="How many classes to show.")] = 5,
    weights: WeightsOption = None,
    fork: ForkOption = None,
    size: SizeOption = None,
    fit: FitOption = None,
    mean: MeanOption = None,
    scale: ScaleOption = None,
    bgr: BgrOption = False,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
) -> None:
    """Show the most probable classes of a picture."""
    from netlap.text import user_path
    from netlap.vision import pictures, preparation, tasks
    from netlap.vision.labels import read_labels

    found, network, shapes = open_model(model, weights, fork, size)
    graph = network.graph(input_shapes=shapes)
    names = read_labels(labels and user_path(labels), tasks.class_count(graph))
    how = preparation.adjusted(preparation.usual(network.metadata, "classify"), fit, mean, scale, bgr)
    prepared = preparation.prepare(pictures.read(picture), tasks.picture_input(graph), how)
    _announce(found, network.metadata["weights"], how)
    runner = network.compile(device, precision=precision, input_shapes=shapes, outputs=graph.outputs[:1])
    (scores,) = _run_once(runner, prepared.tensor).values()
    rows = [(kind, f"{share:.4f}", names[kind]) for kind, share in tasks.best_classes(scores, top)]
    print_table(("class", "probability", "label"), rows, right=("class", "probability"))


def detect(
    model: ModelArgument,
    picture: Picture,
    labels: Labels = None,
    out: Annotated[
        Path | None, typer.Option("--out", metavar="PICTURE", help="Write the picture with its boxes drawn.")
    ] = None,
    threshold: Annotated[
        float | None,
        typer.Option("--threshold", metavar="SCORE", help="The least score. Default: the file's, or 0.25."),
    ] = None,
    overlap: Annotated[
        float | None,
        typer.Option(
            "--overlap", metavar="IOU", help="Suppress above this overlap. Default: the file's, or 0.45."
        ),
    ] = None,
    decoder: Annotated[
        str | None,
        typer.Option("--decoder", metavar="NAME", help="For exports that end in a table: yolov5 or yolov8."),
    ] = None,
    weights: WeightsOption = None,
    fork: ForkOption = None,
    size: SizeOption = None,
    fit: FitOption = None,
    mean: MeanOption = None,
    scale: ScaleOption = None,
    bgr: BgrOption = False,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
) -> None:
    """Find the objects in a picture."""
    from netlap.text import user_path
    from netlap.vision import pictures, preparation, tasks
    from netlap.vision.labels import read_labels
    from netlap_engine import BoxFinder

    out = out and user_path(out)
    out_format = pictures.check_destination(out, picture) if out else ""
    found, network, shapes = open_model(model, weights, fork, size)
    graph = network.graph(input_shapes=shapes)
    finder = BoxFinder(graph, decoder=decoder, threshold=threshold, overlap=overlap)
    names = read_labels(labels and user_path(labels), finder.classes)
    how = preparation.adjusted(preparation.usual(network.metadata, "detect", decoder), fit, mean, scale, bgr)
    original = pictures.read(picture)
    prepared = preparation.prepare(original, tasks.picture_input(graph), how)
    _announce(found, network.metadata["weights"], how)
    runner = network.compile(device, precision=precision, input_shapes=shapes, outputs=finder.tensors)
    boxes = tasks.placed_boxes(
        finder.find(_run_once(runner, prepared.tensor)), prepared, original.size, names
    )
    header = ("class", "score", "left", "top", "right", "bottom", "label")
    rows = [(box.kind, f"{box.score:.3f}", *box.corners, box.label) for box in boxes]
    print_table(header, rows, right=header[:-1])
    if out:
        pictures.write_with_boxes(original, boxes, out, out_format)


def _announce(model: Model, weights: object, how: Preprocessing) -> None:
    if weights == "synthetic":
        warn(f"{model.name} has no weights file, so its answers mean nothing; give --weights")
    say(f"input: {how.describe()}")


def _run_once(runner: Runner, tensor: Array) -> dict[str, Array]:
    from netlap.vision.tasks import require_finite

    with runner:
        outputs = runner.run(tensor)
    require_finite(outputs)
    return outputs
