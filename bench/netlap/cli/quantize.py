"""`netlap quantize`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from netlap.cli.console import plain, print_table, say, warn
from netlap.cli.convert import OutArgument
from netlap.cli.options import ModelArgument, ModelOptions, PictureOptions

if TYPE_CHECKING:
    from netlap.vision.calibration import Loss

_POOR_COSINE = 0.95


def quantize(
    model: ModelArgument,
    out: OutArgument,
    images: Annotated[
        Path,
        typer.Option(
            "--images", metavar="DIR", help="Pictures like those that the model will see.", show_default=False
        ),
    ],
    percentile: Annotated[
        float,
        typer.Option(
            "--percentile", metavar="P", help="The share of values that each range covers; 100 is min-max."
        ),
    ] = 100,
    *,
    options: ModelOptions,
    preparing: PictureOptions,
) -> None:
    """Calibrate a model on pictures, and write it in int8."""
    import netlap_engine
    from netlap.text import user_path
    from netlap.vision import calibration, pictures, preparation, tasks
    from netlap_engine.internal import formats

    written = formats.check_destination(user_path(out))
    opened = options.open(model)
    network, shapes, graph = opened.network, opened.workload.input_shapes, opened.graph
    shape = tasks.picture_input(graph)
    how = preparing.preprocessing(graph, tasks.task(graph))
    paths, others = pictures.in_folder(user_path(images))
    if others:
        warn(f"passed over {len(others)} of the files, whose names are not a picture's, such as {others[0]}")
    opened.warn_if_synthetic("the weights written are synthetic")
    say(f"input: {how.describe()}")

    def inputs(doing: str, chosen: Sequence[Path]) -> Iterator[preparation.Array]:
        return (
            preparation.prepare(pictures.read(path), shape, how).tensor
            for path in _with_progress(doing, chosen)
        )

    for path in _with_progress("reading", paths):  # so that a bad picture does not end a long calibration
        pictures.read(path)
    quantized = network.quantize(inputs("calibrating on", paths), input_shapes=shapes, percentile=percentile)
    quantized.save(written[0])
    print(*map(plain, written), sep="\n")
    compared = calibration.spread(paths)
    as_written = netlap_engine.load(*written)
    _print_losses(
        calibration.losses(network, shapes, as_written, inputs("comparing on", compared)), len(compared)
    )


def _with_progress(doing: str, paths: Sequence[Path]) -> Iterator[Path]:
    """One line, which counts up at a terminal."""
    from netlap.text import counted

    text = f"{doing} {counted(len(paths), 'picture')}"
    if not sys.stderr.isatty():
        say(text)
        yield from paths
        return
    for done, path in enumerate(paths):
        print(f"{text}: {done}", end="\r", file=sys.stderr, flush=True)
        yield path
    say(f"{text}: done".ljust(len(f"{text}: {len(paths)}")))


def _print_losses(losses: Sequence[Loss], count: int) -> None:
    header = ("tensor", "mean cosine", "least cosine", "largest error")
    rows = [
        (loss.tensor, f"{loss.mean_cosine:.4f}", f"{loss.least_cosine:.4f}", f"{loss.largest_error:.2g}")
        for loss in losses
    ]
    print(f"\nthe written model against fp32, on {count} of the pictures:")
    print_table(header, rows, right=header[1:])
    if not all(loss.mean_cosine >= _POOR_COSINE for loss in losses):
        warn("int8 changes this model's answers much; check --mean and --scale, or try another --percentile")
