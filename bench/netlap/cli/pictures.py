"""`netlap classify` and `netlap detect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import print_table, say
from netlap.cli.options import (
    DeviceOption,
    ModelArgument,
    ModelOptions,
    Opened,
    PictureOptions,
    PrecisionOption,
)

if TYPE_CHECKING:
    from netlap.vision.preparation import Array, Preprocessing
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
    *,
    options: ModelOptions,
    preparing: PictureOptions,
    device: DeviceOption = "cpu",
    precision: PrecisionOption = None,
) -> None:
    """Show the most probable classes of a picture."""
    from netlap.text import user_path
    from netlap.vision import pictures, preparation, tasks
    from netlap.vision.labels import read_labels
    from netlap_engine.internal import inspection

    opened = options.open(model)
    graph = opened.graph
    names = read_labels(labels and user_path(labels), tasks.class_count(graph))
    how = preparing.preprocessing(graph, "classify")
    prepared = preparation.prepare(pictures.read(picture), tasks.picture_input(graph), how)
    _announce(opened, how)
    runner = opened.network.compile(
        device, precision=precision, **opened.fixed, outputs=[inspection.real_valued(graph, graph.outputs[0])]
    )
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
    *,
    options: ModelOptions,
    preparing: PictureOptions,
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
    opened = options.open(model)
    graph = opened.graph
    finder = BoxFinder(graph, decoder=decoder, threshold=threshold, overlap=overlap)
    names = read_labels(labels and user_path(labels), finder.classes)
    how = preparing.preprocessing(graph, "detect", decoder)
    original = pictures.read(picture)
    prepared = preparation.prepare(original, tasks.picture_input(graph), how)
    _announce(opened, how)
    runner = opened.network.compile(device, precision=precision, **opened.fixed, outputs=finder.tensors)
    boxes = tasks.placed_boxes(
        finder.find(_run_once(runner, prepared.tensor)), prepared, original.size, names
    )
    header = ("class", "score", "left", "top", "right", "bottom", "label")
    rows = [(box.kind, f"{box.score:.3f}", *box.corners, box.label) for box in boxes]
    print_table(header, rows, right=header[:-1])
    if out:
        pictures.write_with_boxes(original, boxes, out, out_format)


def _announce(opened: Opened, how: Preprocessing) -> None:
    opened.warn_if_synthetic("its answers mean nothing; give --weights")
    say(f"input: {how.describe()}")


def _run_once(runner: Runner, tensor: Array) -> dict[str, Array]:
    from netlap.vision.tasks import as_type, require_finite

    with runner:
        outputs = runner.run(as_type(tensor, *runner.input_types.values()))
    require_finite(outputs)
    return outputs
